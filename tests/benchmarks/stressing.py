"""What `stress` costs, how often it misses a first flip, and what several models cost together."""

import tempfile
import time
from unittest import mock

import torch
from commands import command_cost
from measuring import Row, counting_passes, test_data

import rayprobe
from published import published
from rayprobe.curves.corrupter import Corrupter

_SCAN_POINTS = 1000
_STOCK = (
    *("gaussian_noise", "gaussian_blur", "jpeg", "brightness", "contrast", "gamma"),
    *("rotate", "shift_x", "shift_y", "zoom", "occlusion"),
)
_ZOO = (
    *("resnet18.a1_in1k", "convnext_atto.d2_in1k", "vit_tiny_patch16_224"),
    *("mobilenetv3_small_100.lamb_in1k", "efficientnet_b0.ra_in1k"),
)


def stress_passes():
    """A curve that goes both ways counts once."""
    model = rayprobe.load_model("timm", "resnet18.a1_in1k")
    making = 0
    apply = Corrupter.apply

    def timed(*arguments):
        nonlocal making
        start = time.perf_counter()
        pictures = apply(*arguments)
        making += time.perf_counter() - start
        return pictures

    start = time.perf_counter()
    with counting_passes() as passes, mock.patch.object(Corrupter, "apply", timed):
        run = rayprobe.stress(model, test_data() / "imagenette", samples=20, progress=False)
    share = making / (time.perf_counter() - start)
    each = passes.forward / len(run.table("inputs")) / len(run.table("by_corruption"))
    work = "A bare `stress` of ResNet-18"
    yield Row(f"{work}: passes for a picture and curve", "", f"{each:.1f}", "", "25", each <= 25)
    yield Row(f"{work}: making pictures", "", f"{share:.0%} of the time", "", "20%", share < 0.2)


@torch.no_grad()
def _scanned(module, x, plan):
    """How far from its start each input first flips, on a grid of the whole curve."""
    reach = plan["end"] - plan["start"]
    if plan["corruption"] == "jpeg":
        changes = -torch.arange(1.0, abs(reach) + 1)
    elif plan["both_ways"]:
        changes = torch.linspace(0, reach, _SCAN_POINTS // 2 + 1)[1:]
        changes = torch.stack([changes, -changes], 1).flatten()
    else:
        changes = torch.linspace(0, reach, _SCAN_POINTS + 1)[1:]
    classes = module(x).argmax(1)
    first = torch.full((len(x),), torch.inf)
    for change in changes.tolist():
        if first.isfinite().all():
            break
        changed = rayprobe.corrupt(x, plan["corruption"], strength=plan["start"] + change)
        rows = first.isinf().nonzero()[:, 0]
        first[rows[module(changed[rows]).argmax(1) != classes[rows]]] = abs(change)
    return first


def first_flips():
    """The last 60 pictures. The search's effort was chosen on the first."""
    module, x, _ = published(test_data(), "resnet20")
    x = x[-60:]
    for name in _STOCK:
        with counting_passes() as passes:
            run = rayprobe.stress(
                module, x, corruptions=name, samples="all", growth=False, progress=False
            )
        (plan,) = run.info["plan"]["curves"]
        table = run.table("breaking_points").sort_values("sample")
        ours = torch.tensor((table.strength - plan["start"]).abs().fillna(torch.inf).to_numpy())
        one_step = abs(plan["end"] - plan["start"]) / _SCAN_POINTS
        late = int((ours > _scanned(module, x, plan) + one_step).sum())
        each = passes.forward / len(x)
        yield Row(
            f"First flips of `resnet20` under {name}",
            f"A scan of {_SCAN_POINTS:,} points",
            f"{late} of {len(x)} later, in {each:.0f} passes each",
            "",
            "3%, in 100 passes",
            late <= 0.03 * len(x) and each < _SCAN_POINTS / 10,
        )


def several_models():
    options = "--plugin", "timm", "--data", test_data() / "imagenette", "--samples", 4
    with tempfile.TemporaryDirectory() as cache:
        alone = [command_cost("stress", *options, "--model", name, cache=cache) for name in _ZOO]
        models = [part for name in _ZOO for part in ("--model", name)]
        together = command_cost("stress", *options, *models, cache=cache)
    seconds = sum(cost.seconds for cost in alone)
    gigabytes = max(cost.gigabytes for cost in alone)
    yield Row(
        "Five models in one command: time",
        f"Their own runs: {seconds:.0f} s",
        f"{together.seconds:.0f} s",
        f"{together.seconds / seconds:.2f}×",
        "At most 1.1×",
        together.seconds <= 1.1 * seconds,
    )
    yield Row(
        "Five models in one command: peak memory",
        f"The largest: {gigabytes:.2f} GB",
        f"{together.gigabytes:.2f} GB",
        f"{together.gigabytes / gigabytes:.2f}×",
        "At most 1.2×",
        together.gigabytes <= 1.2 * gigabytes,
    )
