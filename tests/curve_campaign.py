"""Sets proved breaking points against the module in float64: `python tests/curve_campaign.py N`.

It stresses the published networks until N curves are proved, and scans each up to its breaking
point, both ways. It needs RAYPROBE_TEST_DATA.
"""

import copy
import math
import os
import sys
import warnings
from pathlib import Path

import torch

import rayprobe
from published import published

NETWORKS = ("mnist_cnn_a", "madry_tiny", "kw_mnist_small_0_3", "cifar_cnn_a_mix4", "resnet2b")
STRAIGHT = ["gaussian_noise", "brightness", "contrast", "shift_x", "shift_y"]
POINTS = 24
JUST = 2e-3  # Of the way to a breaking point, as far as it may be off.


@torch.no_grad()
def contradictions(module, x, run):
    """The proved rows with an earlier flip, or with none just past their breaking point."""
    exact = copy.deepcopy(module).double()
    x = x.double()
    classes = exact(x).argmax(1)
    found = []
    for plan in run.info["plan"]["curves"]:
        name, start = plan["corruption"], plan["start"]
        table = run.table("breaking_points").query("corruption == @name and guarantee == 'proved'")
        rows = table["sample"].tolist()
        breaks = torch.full((len(x),), math.nan, dtype=torch.float64)
        breaks[rows] = torch.tensor(table.strength.to_numpy()) - start
        reach = breaks.nan_to_num(nan=plan["end"] - start)

        def has_flipped(changes, name=name, start=start):
            return exact(rayprobe.corrupt(x, name, strength=start + changes)).argmax(1) != classes

        is_wrong = ~has_flipped((1 + JUST) * reach) & breaks.isfinite()
        for sign in (1, -1) if plan["both_ways"] else (1,):
            for share in torch.linspace(0, 1 - JUST, POINTS + 1)[1:]:
                is_wrong |= has_flipped(sign * share * reach)
        found += [(name, row) for row in rows if is_wrong[row]]
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    inputs = math.ceil(int(sys.argv[1]) / len(NETWORKS) / len(STRAIGHT))
    proved = wrong = 0
    for network in NETWORKS:
        module, x, _ = published(Path(os.environ["RAYPROBE_TEST_DATA"]), network, inputs)
        options = {"samples": "all", "growth": False, "progress": False}
        run = rayprobe.stress(module, x, corruptions=STRAIGHT, **options)
        own = (run.table("breaking_points").guarantee == "proved").sum()
        faults = contradictions(module, x, run)
        print(f"{network}: {own} of {len(x) * len(STRAIGHT)} proved, wrong: {faults}", flush=True)
        proved += own
        wrong += len(faults)
    print(f"{proved:,} proved curves, {wrong} contradicted")
    sys.exit(bool(wrong))
