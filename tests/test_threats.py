"""Every threat option against a linear model's closed form, alone and combined."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import optimize
from torch import nn

import rayprobe
from networks import Apply, linear
from rayprobe import RayprobeError
from studies import analyze

INPUTS, WIDTH, CLASSES = 8, 12, 4
OPTIONS = ("clip", "scale", "mask", "target")
COMBINATIONS = [names for size in range(5) for names in itertools.combinations(OPTIONS, size)]


def drawn(names):
    layer, x = (
        linear(torch.randn(CLASSES, WIDTH), torch.zeros(CLASSES)).requires_grad_(False),
        torch.rand(INPUTS, WIDTH) - 0.5,
    )
    options = {
        "clip": (-0.5 - 0.3 * torch.rand(WIDTH), 0.5 + 0.3 * torch.rand(WIDTH)),
        "scale": 10 ** (torch.rand(WIDTH) - 0.5),
        "mask": torch.rand(INPUTS, WIDTH) < 0.8,
        "target": (layer(x).argmax(1) + torch.randint(1, CLASSES, (INPUTS,))) % CLASSES,
    }
    return layer, x, {name: options[name] for name in names}


def optimum(layer, x, norm, clip=None, scale=None, mask=None, target=None):
    """Each input's distance, by SciPy's solvers for linear and quadratic programs."""
    scale = np.ones(WIDTH) if scale is None else scale.double().numpy()
    weight, distances = layer.weight.double().numpy() * scale, []
    for row, (point, logits) in enumerate(
        zip(x.double().numpy(), layer(x).double().numpy(), strict=True)
    ):
        room = np.array(
            [(bound.numpy() - point) / scale for bound in clip]
            if clip
            else [[-1e6] * WIDTH, [1e6] * WIDTH]
        ).T
        room[[] if mask is None else ~mask[row].numpy()] = 0
        leader, classes = logits.argmax(), range(CLASSES)
        goals = (
            [(k, [leader]) for k in classes if k != leader]
            if target is None
            else [(int(target[row]), [k for k in classes if k != target[row]])]
        )
        distances.append(
            min(
                shortest(weight[k] - weight[others], logits[others] - logits[k], room, norm)
                for k, others in goals
            )
        )
    return torch.tensor(distances).float()


def shortest(rises, gaps, room, norm):
    eye, column = np.eye(WIDTH), -np.ones((WIDTH, 1))
    limits = np.block([[-rises, 0 * gaps[:, None]], [eye, column], [-eye, column]])
    solved = optimize.linprog(
        [0] * WIDTH + [1], limits, [*-gaps, *[0] * 2 * WIDTH], bounds=[*room, (0, None)]
    )
    if not solved.success or norm == "linf":
        return solved.fun if solved.success else np.inf
    rule = {"type": "ineq", "fun": lambda z: rises @ z - gaps, "jac": lambda z: rises}
    return (
        optimize.minimize(
            lambda z: z @ z,
            solved.x[:-1],
            jac=lambda z: 2 * z,
            bounds=room,
            constraints=rule,
            tol=1e-12,
        ).fun
        ** 0.5
    )


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(
    ("method", "names"),
    [
        *(("best", names) for names in COMBINATIONS),
        ("strong", OPTIONS),
        ("strong", ()),
        ("deepfool", OPTIONS[:3]),
    ],
    ids=str,
)
def test_the_nearest_point_meets_its_closed_form(method, names, norm):
    layer, x, options = drawn(names)
    expected, found = (
        optimum(layer, x, norm, **options),
        rayprobe.nearest(layer, x, method, norm=norm, **options),
    )
    torch.testing.assert_close(found.distance.nan_to_num(torch.inf), expected, rtol=0.01, atol=1e-4)
    rows = expected.isfinite()
    change, classes = (found.point - x)[rows], layer(found.point[rows]).argmax(1)
    torch.testing.assert_close(
        (change / options.get("scale", 1)).norm(2 if norm == "l2" else torch.inf, 1),
        found.distance[rows],
    )
    assert (
        classes.equal(options["target"][rows])
        if "target" in options
        else (classes != layer(x[rows]).argmax(1)).all()
    )
    assert "mask" not in options or not change[~options["mask"][rows]].any()
    assert "clip" not in options or found.point[rows].clamp(*options["clip"]).equal(
        found.point[rows]
    )


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("budget", [500, 0])
def test_a_rays_margin_under_every_option_is_the_first_arrival_on_a_dense_grid(norm, budget):
    layer, x, options = drawn(OPTIONS)
    u, ends = layer.weight[options["target"]] + 0.5 * torch.randn_like(x), 2 + torch.rand(INPUTS)
    found = rayprobe.margin(layer, x, u, ends, norm=norm, budget=budget, **options)
    step = (
        u
        * options["mask"]
        / (u * options["mask"] / options["scale"]).norm(2 if norm == "l2" else torch.inf, 1, True)
    )
    eps = ends * torch.linspace(0, 1, 30_001)[:, None]
    arrived = (
        layer((x + eps[..., None] * step).clamp(*options["clip"])).argmax(2) == options["target"]
    )
    assert arrived.any(0).sum() > 4 and set(found.guarantee) == {"proved" if budget else "located"}
    torch.testing.assert_close(
        found.distance, eps.where(arrived, torch.inf).amin(0), atol=2e-4, rtol=0
    )


def test_a_target_is_reached_past_other_classes_or_is_there_already():
    layer, x = linear([[0], [1], [2]], [0, -1, -3]), torch.tensor([[0.0], [5]])
    found = rayprobe.margin(layer, x, torch.ones(2, 1), target=2)
    assert found.distance.tolist() == pytest.approx([2, 0], abs=1e-4)
    assert found.status == ["crossed", "at_target"] and [k for _, k in found.crossings[0]] == [1, 2]


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_mfgm_is_the_steepest_way_in_each_norm(norm):
    layer, x, options = drawn(["scale", "mask"])
    two = linear(layer.weight[:2], [0, 0])
    normal = (two.weight[0] - two.weight[1]).detach() * options["scale"] * options["mask"]
    expected = (two(x)[:, 0] - two(x)[:, 1]).abs().detach() / normal.norm(
        2 if norm == "l2" else 1, 1
    )
    run = analyze(two, x, directions=["mfgm", "fgsm"], norm=norm, **options)
    mfgm, fgsm = (run.rays[run.rays.direction == name] for name in ("mfgm", "fgsm"))
    np.testing.assert_allclose(mfgm.margin, expected, atol=1e-4)
    assert np.allclose(fgsm.margin, expected, atol=1e-4) == (norm == "linf")
    assert (
        set(run.table("by_class").norm) == set(run.rays.norm) == {norm}
        and "mask" in run.rays.domain[0]
    )


def test_margins_in_l_infinity_are_finer_than_a_large_inputs_tiny_ones():
    layer, x = nn.Linear(40_000, 2), torch.rand(3, 40_000)
    normal = (layer.weight[0] - layer.weight[1]).detach().double()
    with torch.no_grad():
        leads = layer.double()(x.double()).diff().flatten()
    found = rayprobe.margin(layer.float(), x, leads.sign()[:, None] * normal.sign(), 1, norm="linf")
    torch.testing.assert_close(
        found.distance.double(), leads.abs() / normal.abs().sum(), rtol=0, atol=1e-6
    )


def test_a_table_is_held_to_its_own_ranges_scales_and_columns():
    sizes = torch.tensor([1000, 1, 0.001, 0])
    frame = pd.DataFrame(
        (sizes * torch.rand(40, 4)).numpy(), columns=["area", "radius", "texture", "fixed"]
    )
    layer = linear([[0, 0, 0, 0], [0.001, 1, 1000, 1]], [1.5, 0])
    run = rayprobe.evaluate(
        layer,
        frame,
        bounds="data",
        scale="std",
        mask="texture",
        invert_mask=True,
        attack="best",
        progress=False,
    )
    samples, points = run.adversarial(1e6)
    x = torch.tensor(frame.to_numpy())
    change = (points - x[samples]).abs() / x.std(0).clamp(min=1e-9)
    assert (
        len(samples) > 30
        and not change[:, 2:].any()
        and 0.5 < (change[:, 0] / change[:, 1]).nanmedian() < 2
    )
    assert points.clamp(x.amin(0), x.amax(0)).equal(points)
    assert "standard deviations" in run.summary()


def test_a_folder_of_masks_sets_object_against_background(tmp_path):
    for folder in ("pictures", "masks"):
        (tmp_path / folder).mkdir()
    for side in range(2, 10):
        Image.new("L", (16, 16), 100).save(tmp_path / "pictures" / f"{side}.jpg")
        Image.fromarray(np.pad(np.ones((side, side), np.uint8), (0, 16 - side))).save(
            tmp_path / "masks" / f"{side}.png"
        )
    module = nn.Sequential(nn.Flatten(), linear([[0] * 256, [1] * 256], [256 * 100 / 255 + 1, 0]))
    model = rayprobe.Model(module, input_shape=(1, 16, 16))
    inside, outside = (
        analyze(
            model,
            tmp_path / "pictures",
            directions=["mfgm"],
            mask=tmp_path / "masks",
            invert_mask=invert,
        )
        for invert in (False, True)
    )
    sides = np.arange(2, 10)
    np.testing.assert_allclose(inside.rays.margin, 1 / sides, atol=2e-4)
    np.testing.assert_allclose(outside.rays.margin, (256 - sides**2) ** -0.5, atol=2e-4)
    assert "masks differ" in rayprobe.compare(inside, outside).caveats[0]
    (tmp_path / "masks" / "5.png").unlink()
    with pytest.raises(RayprobeError, match=r"no mask for 5\.jpg"):
        analyze(model, tmp_path / "pictures", mask=tmp_path / "masks")


@pytest.mark.parametrize(
    "option", [{"norm": "linf"}, {"scale": 2.0}, {"target": 1}, {"mask": torch.arange(WIDTH) > 0}]
)
def test_compare_refuses_to_mix_threats(option):
    layer, x, _ = drawn(())
    with pytest.raises(RayprobeError, match=f"not the same distance.*{next(iter(option))}"):
        rayprobe.compare(analyze(layer, x), analyze(layer, x, **option))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"norm": "l0"}, "no norm"),
        ({"scale": -torch.ones(WIDTH)}, "positive"),
        ({"scale": torch.ones(5)}, "broadcast"),
        ({"mask": torch.ones(3, WIDTH).bool()}, "broadcast"),
        ({"mask": torch.rand(WIDTH)}, "true and false"),
        ({"target": CLASSES}, "model's classes"),
        ({"target": [0, 1]}, "one for each"),
        ({"clip": (torch.linspace(-1, 0.4, WIDTH), 1)}, "at feature"),
        ({"clip": (torch.ones(WIDTH), 0)}, "low, high"),
    ],
)
def test_a_wrong_threat_is_refused(option, message):
    layer, x, _ = drawn(())
    for call in (
        lambda: rayprobe.margin(layer, x, x, **option),
        lambda: analyze(layer, x, **option),
    ):
        with pytest.raises(RayprobeError, match=message):
            call()


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_strong_needs_no_gradient(norm):
    layer, x, options = drawn(["scale", "mask"])
    blind = Apply(lambda x: torch.from_numpy(x.numpy() @ layer.weight.numpy().T))
    found = rayprobe.nearest(blind, x, "strong", norm=norm, **options)
    torch.testing.assert_close(
        found.distance, optimum(layer, x, norm, **options), rtol=0.01, atol=1e-4
    )
