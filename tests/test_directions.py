"""Paths, bands of frequency, given vectors, and the plane."""

import math

import numpy as np
import pytest
import torch
from scipy import fft, ndimage
from torch import nn

import rayprobe
from networks import linear, unit
from rayprobe import RayprobeError
from rayprobe.graph.program import Program
from rayprobe_lenet_mnist.mnist import read_split
from studies import analyze, tabular


@pytest.fixture
def flat():
    """Two classes on 8 × 8 pictures, the normal of their boundary, inputs, and the
    inputs' leads."""
    normal, x = torch.randn(64), 0.2 + 0.6 * torch.rand(30, 1, 8, 8)
    bias = -float((x.flatten(1) @ normal).mean()) - 0.5
    module = nn.Sequential(nn.Flatten(), linear(torch.stack([normal, 0 * normal]), [bias, 0]))
    return module, normal, x, x.flatten(1) @ normal + bias


@pytest.mark.parametrize(
    ("direction", "end"),
    [
        (
            "blur:sigma=1",
            lambda x: torch.tensor(
                ndimage.gaussian_filter(x, (0, 0, 1, 1), mode="nearest", truncate=3)
            ),
        ),
        ("brightness:shift=-0.4", lambda x: (x - 0.4).clamp(0, 1)),
        ("contrast:factor=0.2", lambda x: x.mean((2, 3), keepdim=True).lerp(x, 0.2)),
        ("toward:sample=4", lambda x: x[4].expand_as(x)),
    ],
)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_path_ends_at_its_picture_and_gives_the_fraction_of_the_way(flat, direction, end, norm):
    module, normal, x, leads = flat
    way, run = (
        (end(x) - x).flatten(1),
        analyze(module, x, directions=[direction], norm=norm, attack=None, planes=0),
    )
    rows, fraction = way.norm(dim=1) > 0, -leads / (way @ normal)
    expected = fraction.where((fraction > 0) & (fraction <= 1), torch.inf)
    assert (
        expected.isinf().any()
        and expected.isfinite().any()
        and "survive the whole path" in run.report().read_text()
    )
    np.testing.assert_allclose(run.rays.fraction[rows.numpy()], expected[rows], atol=1e-3)
    np.testing.assert_allclose(
        run.rays.eps_max[rows.numpy()],
        way.norm(2 if norm == "l2" else torch.inf, 1)[rows],
        rtol=1e-4,
    )


def test_toward_goes_to_the_nearest_input_of_another_class_whatever_is_analysed(flat):
    module, _, x, leads = flat
    distances = torch.cdist(x.flatten(1), x.flatten(1)).where(leads[:, None] * leads < 0, torch.inf)
    rays = analyze(module, x, directions=["toward"], samples=None, indices=[3, 9]).rays
    np.testing.assert_allclose(rays.eps_max, distances.amin(1)[[3, 9]], rtol=1e-4)
    assert (rays.fraction < 1).all()


@pytest.mark.parametrize(("low", "high"), [(0, 0.25), (0.5, 1)])
def test_margins_within_a_band_equal_their_closed_forms(flat, low, high):
    module, normal, x, leads = flat
    level = np.maximum(*np.indices((8, 8))) / 8
    in_band = np.linalg.norm(
        fft.dctn(normal.view(8, 8).numpy(), norm="ortho")[(level >= low) & (level < high)]
    )
    band = f"frequency:low={low},high={high}"
    run = analyze(
        module,
        x,
        directions={"aimed": f"{band},attack=best", "random": band},
        draws=2,
        eps_max=1000,
        planes=0,
    )
    aimed, random = (run.rays[run.rays.direction == name] for name in ("aimed", "random"))
    np.testing.assert_allclose(aimed.margin, leads.abs() / in_band, rtol=1e-3, atol=1e-4)
    assert (
        random.margin.to_numpy().reshape(30, 2) >= aimed.margin.to_numpy()[:, None] - 1e-4
    ).all()


def test_directions_may_be_tensors_and_two_are_compared_in_pairs():
    layer, x = linear([[1, 0], [0, 0]], [0, 0]), 1 + torch.rand(20, 2)
    own = torch.stack([-torch.ones(20), torch.full((20,), 3**0.5)], 1)
    run = analyze(
        layer, x, directions={"straight": torch.tensor([-1.0, 0]), "slanted": own.numpy()}
    )
    (pair,) = run.table("direction_pairs").itertuples()
    assert (pair.direction, pair.against, pair.inputs) == ("slanted", "straight", 20)
    assert (pair.ratio_low, pair.ratio, pair.ratio_high) == pytest.approx((2, 2, 2), abs=1e-3)
    np.testing.assert_allclose(
        analyze(layer, x, directions=-x, samples=None, indices=[7]).rays.margin,
        x[7].norm(),
        atol=1e-4,
    )
    with pytest.raises(RayprobeError, match=r"shape \(3, 2\)"):
        analyze(layer, x, directions=own[:3])
    with pytest.raises(RayprobeError, match="needs pictures"):
        analyze(layer, x, directions=["blur"])


def on_plane(x, u, v, a, b):
    first = unit(u[None])[0]
    second = unit((v - (v * first).sum() * first)[None])[0]
    return x + torch.tensordot(torch.stack([a, b], 1), torch.stack([first, second]), 1)


def test_a_linear_models_edges_are_its_closed_form():
    layer, (x, u, v) = nn.Linear(6, 2), torch.randn(3, 6)
    with torch.no_grad():
        plane, (a, b) = rayprobe.plane(layer, x, u, v, extent=8), 16 * torch.rand(2, 20_000) - 8
        lead = layer(on_plane(x, u, v, a, b)).diff()[:, 0]
    assert {ray.guarantee for ray in plane.rays} == {"proved"} and 0.1 < (
        lead > 0
    ).float().mean() < 0.9
    assert plane.class_at(a, b)[lead.abs() > 1e-3].equal((lead > 0).long()[lead.abs() > 1e-3])
    assert (
        plane.class_at(torch.tensor(9.0), torch.tensor(0.0)) == -1
        and "interpolated" in plane.figure().to_json()
    )


def test_lenets_plane_agrees_with_the_network_for_a_tenth_of_a_grids_passes(monkeypatch):
    module, x, passes, walk = (
        rayprobe.load_model("lenet_mnist").module,
        read_split("t10k")[0][8],
        [],
        Program.walk,
    )
    u, v = rayprobe.nearest(module, x[None]).direction[0], torch.randn_like(x)

    def counted(program, values, batch, *rest):
        passes.append(batch * (1 if isinstance(values.get(0, x), torch.Tensor) else 3))
        return walk(program, values, batch, *rest)

    monkeypatch.setattr(Program, "walk", counted)
    plane, (a, b) = rayprobe.plane(module, x, u, v, extent=15), 30 * torch.rand(2, 3000) - 15
    with torch.no_grad():
        truth = module(on_plane(x, u, v, a, b)).argmax(1)
    assert len(truth.unique()) > 2 and (plane.class_at(a, b) == truth).float().mean() >= 0.99
    assert sum(passes) <= 256**2 / 10


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
def test_a_plane_works_on_any_model_and_holds_the_nearest_boundary_by_default():
    layer, (x, u) = nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 3)), torch.randn(2, 6)
    plane = rayprobe.plane(layer, x, u)
    assert {ray.guarantee for ray in plane.rays} == {"bracketed"}
    (ray,) = [ray for ray in plane.rays if abs(ray.angle - plane.marks["nearest boundary"]) < 1e-6]
    assert ray.crossings[0][0] == pytest.approx(plane.extent / 5, rel=0.01)
    with pytest.raises(RayprobeError, match="span no plane"):
        rayprobe.plane(layer, x, u, -2 * u, 1)


def test_a_runs_plane_holds_its_ray_and_the_nearest_boundary(tmp_path):
    analyze(*tabular(), directions=["gaussian"], eps_max=200, planes=4, out=tmp_path / "run")
    run = rayprobe.load(rayprobe.load(tmp_path / "run").save(tmp_path / "copy"))
    ray = run.rays.loc[run.rays.margin.idxmin()]
    plane = run.plane(ray["sample"])
    for name, distance in (("gaussian", ray.margin), ("nearest boundary", ray.isotropic_margin)):
        along = distance * torch.tensor([0.99, 1.01])
        short, past = plane.class_at(
            along * math.cos(plane.marks[name]), along * math.sin(plane.marks[name])
        )
        assert short == ray.prediction != past


def test_toward_names_a_class_by_the_models_index_when_classes_are_restricted():
    module = nn.Linear(6, 6, bias=False)
    module.weight.data = torch.eye(6)
    labels = torch.tensor([1, 3, 5])
    data = torch.eye(6)[labels], labels
    rays = analyze(module, data, directions=["toward:label=5"], restrict_classes=True).rays
    assert rays.fraction[rays["sample"] < 2].tolist() == pytest.approx([0.5, 0.5], abs=1e-3)
    assert rays.margin[rays["sample"] == 2].isna().all()
