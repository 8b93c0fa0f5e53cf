"""Each rule's bounds, Jacobian and breakpoints, against truths that do not use the rule."""

import pytest
import torch

import rayprobe
from networks import Apply, unit
from operations import OPERATIONS, SHAPE, around
from rayprobe.graph.network import open_network
from rayprobe.graph.rules import RULES
from rayprobe.graph.rules.base import Band
from rayprobe.graph.rules.curved import CURVES
from rayprobe.rays.jacobian import jacobian_errors
from tuned import PRECISIONS, margin_with

every_operation = pytest.mark.parametrize("operation", OPERATIONS)


def rays(count):
    return torch.rand(count, *SHAPE).double(), unit(torch.randn(count, *SHAPE).double())


def along(start, end, fractions):
    """Of shape (fractions, *start.shape)."""
    return start.lerp(end, fractions.reshape(-1, *[1] * start.ndim))


def test_the_operations_cover_every_rule():
    used = set()
    for operation in OPERATIONS:
        with open_network(around(operation), torch.rand(SHAPE)) as network:
            for step in network.program().steps:
                if step.node.live:
                    used |= {step.node.op.__name__, step.node.op.__name__.partition(".")[0]}
    # `dot` gives one number, so a model can only use it one input at a time.
    # Torch mostly turns the scalars of `where` into tensors before they are recorded.
    spared = {"dot", "where.Scalar", "where.ScalarSelf", "where.ScalarOther"}
    assert set(RULES) - set(CURVES) - used <= spared


@every_operation
def test_bounds_contain_dense_samples(operation):
    # Without the head, errors in different units cannot hide behind each other.
    body = around(operation).double()[:-1]
    padded = Apply(lambda x, body: torch.nn.functional.pad(body(x), (1, 0)), body)
    x, u = rays(12)
    end = x + torch.logspace(-1.5, 1.3, 12).double().reshape(-1, 1, 1, 1) * u
    fractions = torch.linspace(0, 1, 101).double()
    cases = (padded, torch.zeros(12).long()), (around(operation).double(), torch.arange(12) % 4)
    for model, leaders in cases:
        with open_network(model, x[0]) as network:
            band = network.program().leads(Band(x, end), leaders)
        logits = model(along(x, end, fractions).flatten(0, 1)).detach().unflatten(0, (101, 12))
        leads = logits[:, torch.arange(12), leaders, None] - logits
        assert ((leads - along(band.start, band.end, fractions)).abs() <= band.radius + 1e-10).all()


@every_operation
def test_jacobian_equals_autograd_and_finite_differences(operation):
    model, (x, u) = around(operation).double(), rays(3)
    jacobian = rayprobe.jacobian(model, x)
    differences = (model(x + 1e-7 * u) - model(x - 1e-7 * u)) / 2e-7
    torch.testing.assert_close((jacobian * u[:, None]).sum((2, 3, 4)), differences)
    try:
        automatic = torch.autograd.functional.jacobian(lambda x: model(x).sum(0), x)
    except RuntimeError as error:
        if "is not implemented" not in str(error):
            raise
        pytest.skip(f"finite differences agree, but in this torch the {error}")
    torch.testing.assert_close(jacobian, automatic.transpose(0, 1))


def assert_proof_matches_pieces(model, x, u, eps_max, clip, precision="float64"):
    # With logits of nearly opposite signs at its ends, the first ray has to cross.
    ends = torch.stack([x[0], x[0] + eps_max * u[0]]).float()
    with torch.no_grad():
        first, last = model(ends.clamp(0, 1) if clip else ends)
        model[-1].bias -= first.lerp(last, 0.45 + 0.1 * torch.rand(4))
    found = margin_with(PRECISIONS[precision], model, x, u, eps_max, clip=clip, all_crossings=True)
    listed = [ray.crossings for ray in rayprobe.pieces(model, x, u, eps_max, clip=clip)]
    assert any(listed)
    assert found.guarantee == ["proved"] * len(x)
    assert (found.proved_to == eps_max).all()
    for proved, truth in zip(found.crossings, listed, strict=True):
        assert [k for _, k in proved] == [k for _, k in truth]
        assert [eps for eps, _ in proved] == pytest.approx([eps for eps, _ in truth], abs=1e-4)


@every_operation
def test_proved_crossings_equal_those_of_the_pieces(operation):
    x, u = rays(3)
    clip = OPERATIONS.index(operation) % 2 == 0
    assert_proof_matches_pieces(around(operation), x.float(), u, 6, clip)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(
    "operation", ["MaxPool2d", "BatchNorm2d", "activations", "hardtanh", "maximum", "abs", "sums"]
)
def test_proofs_in_float32_find_the_same_crossings(operation, clip):
    x, u = rays(8)
    assert_proof_matches_pieces(around(operation), x.float(), u, 20, clip, "float32")


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("operation", ["MaxPool2d", "hardtanh", "amax", "prelu", "softshrink"])
def test_the_model_is_linear_between_the_ends_of_its_pieces(operation, clip):
    model, (x, u) = around(operation).double(), rays(1)
    (ray,) = rayprobe.pieces(model, x, u, 10, clip=clip)
    fractions = torch.tensor([0, 0.03, 0.4, 0.97]).double()
    points = x + along(ray.eps[:-1], ray.eps[1:], fractions).reshape(-1, 1, 1, 1) * u
    expected = along(ray.logits[:-1], ray.logits[1:], fractions).flatten(0, 1)
    assert ray.count > 5
    torch.testing.assert_close(model(points.clamp(0, 1) if clip else points), expected)


def test_the_jacobian_check_passes_on_a_pooling_tie_and_notices_a_wrong_rule(monkeypatch):
    model, x = around("MaxPool2d"), torch.ones(4, *SHAPE)
    with open_network(model, x[0]) as network:
        assert max(jacobian_errors(network, x).model_dump().values()) < 1e-5

    def ungated(_rule, call):
        return call.args[0].value.relu(), lambda gradient: [gradient]

    monkeypatch.setattr(type(RULES["relu"]), "linearise", ungated)
    with open_network(model, x[0]) as network:
        assert min(jacobian_errors(network, x).model_dump().values()) > 0.01
