"""A device that runs out of memory above some batch size loses no input."""

import pandas as pd
import pytest
import torch
from torch import nn

import rayprobe
from rayprobe.graph.memory import BatchSize
from stand_in import Cramped
from studies import analyze

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


@pytest.fixture
def pictures():
    module = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 3)).eval()
    x = torch.rand(60, 1, 6, 6)
    with torch.no_grad():
        module[-1].bias -= module(x).mean(0)
    return module, x


def sizes_used(limits):
    """The sizes of the batches that get through, under each of these limits in turn."""
    size = BatchSize(64)
    used = []
    failures = []
    for limit in limits:

        def work(batch, limit=limit):
            if batch.stop - batch.start > limit:
                failures.append(batch)
                raise MemoryError
            return range(2000)[batch]

        batches = size.over(2000, work)
        assert [place for batch in batches for place in batch] == list(range(2000))
        used.append(list(map(len, batches)))
    return used, len(failures)


def test_a_batch_grows_again_once_memory_is_back():
    (cramped, free), failures = sizes_used([10, 64])
    assert max(cramped) == 8 and failures < 12
    assert max(sizes_used([40, 64])[0][1]) == 64 and min(free[:-1]) >= 8


def test_no_room_for_one_input_is_an_error():
    with pytest.raises(MemoryError):
        sizes_used([0])


def test_no_stage_of_a_run_loses_an_input(pictures):
    module, x = pictures
    settings = {"eps_max": "auto", "planes": 1, "clip": True, "attack": "best:steps=4"}
    settings["directions"] = ["mfgm", "nearest"]
    # The cramped run goes first, so that it fits the probes itself.
    with Cramped(6) as memory:
        cramped = analyze(module, x[:9], x[9:], **settings)
    whole = analyze(module, x[:9], x[9:], **settings)
    assert memory.refused and cramped.complete and cramped.rays.reason.isna().all()
    columns = ["status", "margin", "guarantee", "witness_distance", "clean_depth"]
    pd.testing.assert_frame_equal(cramped.rays[columns], whole.rays[columns], rtol=1e-2)
    assert cramped.info["masking"] == whole.info["masking"]
    assert cramped.info["probes"]["fitted_on"] == 51


@pytest.mark.parametrize(
    "ask",
    [
        lambda module, x, u: rayprobe.margin(module, x, u).distance,
        lambda module, x, u: rayprobe.nearest(module, x).distance,
        lambda module, x, u: rayprobe.jacobian(module, x),
        lambda module, x, u: rayprobe.pieces(module, x[:1], u[:1], 5)[0].eps,
        lambda module, x, u: rayprobe.plane(module, x[0], u[0]).extent,
    ],
    ids=["margin", "nearest", "jacobian", "pieces", "plane"],
)
def test_a_public_function_gives_the_same_answer(pictures, ask):
    module, x = pictures
    x, u = x[:12], torch.randn(12, 1, 6, 6)
    with Cramped(6):
        cramped = ask(module, x, u)
    torch.testing.assert_close(cramped, ask(module, x, u), atol=2e-4, rtol=1e-3)
