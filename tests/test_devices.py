"""The engine on a stand-in for an accelerator, and on real ones where there are any."""

import contextlib
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rayprobe
from networks import Apply, with_statistics
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.turns import follow_boundary
from rayprobe.graph import batch_sizes, devices
from stand_in import DEVICE, Remote, stand_in
from studies import analyze
from tuned import FOLLOWING, PRECISIONS, margin_with

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


WITH_FLOAT64 = pytest.param("stand-in with float64", marks=pytest.mark.slow)


@pytest.fixture(params=["stand-in", WITH_FLOAT64, "cuda", "mps"])
def device(request, monkeypatch):
    """Gives a context in which the device exists."""
    devices.has_float64.cache_clear()
    request.addfinalizer(devices.has_float64.cache_clear)
    if request.param.startswith("stand-in"):
        monkeypatch.setattr(Remote, "has_float64", request.param != "stand-in")
        return stand_in
    if not (torch.cuda if request.param == "cuda" else torch.backends.mps).is_available():
        pytest.skip(f"there is no {request.param} device")
    return lambda: contextlib.nullcontext(request.param)


class Net(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.mean = torch.full((3, 1, 1), 0.5)  # Neither a parameter nor a buffer.
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3), with_statistics(nn.BatchNorm2d(4)), activation, nn.MaxPool2d(2)
        )
        self.head = nn.Linear(4 * 7 * 7, 3)

    def forward(self, x):
        return self.head(self.body(x - self.mean).flatten(1))


def test_the_stand_in_refuses_what_accelerators_refuse():
    with stand_in():
        there = torch.ones(3).to(DEVICE)
        assert (there + 1).cpu().tolist() == [2, 2, 2]
        for refused in (
            lambda: there + torch.ones(3),
            there.numpy,
            there.double,
            lambda: torch.ones(3)[there > 0],
        ):
            with pytest.raises((RuntimeError, TypeError)):
                refused()


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        (
            nn.ReLU(),
            {"probe": "logistic", "features": "pool:max_features=1", "clip": True, "planes": 1},
        ),
        (
            nn.GELU(),
            {
                "probe": "knn",
                "norm": "linf",
                "attack": "strong:steps=6,queries=16",
                "directions": ["fgsm", "toward", "blur"],
            },
        ),
        (
            nn.Mish(),
            {
                "probe": "logit",
                "attack": "ddn:steps=9",
                "directions": ["frequency", "contrast", "brightness"],
                "target": 1,
            },
        ),
        (
            nn.ReLU(),
            {
                "probe": None,
                "scale": "std",
                "bounds": "data",
                "mask": torch.arange(16) > 2,
                "attack": "deepfool",
            },
        ),
    ],
)
def test_a_run_gives_the_cpus_results(device, activation, settings, brief_checks):
    module, x = Net(activation).eval(), torch.rand(42, 3, 16, 16)
    with torch.no_grad():
        module.head.bias -= module(x).mean(0)
    data, more = ((part, module(part).argmax(1)) for part in (x[:2], x[2:]))
    settings = {"planes": 0, "taps": ["body"], "eps_max": 5} | settings
    here = analyze(module, data, more, **settings).rays
    with device() as name:
        there = analyze(module, data, more, device=name, **settings).rays
    assert "failed" not in set(there.status) and there.reason.isna().all() and module.mean.is_cpu
    columns = ["status", "margin", "guarantee", "new_class"]
    pd.testing.assert_frame_equal(there[columns], here[columns], atol=2e-4)
    pd.testing.assert_series_equal(there.witness_distance, here.witness_distance, rtol=0.1)


@pytest.mark.parametrize("tuning", [PRECISIONS["float32"], replace(FOLLOWING, precision="mixed")])
@pytest.mark.parametrize("clip", [False, True])
def test_each_prover_gives_the_cpus_margins(device, tuning, clip):
    module, x, u = Net(nn.ReLU()).eval(), torch.rand(3, 3, 16, 16), torch.randn(3, 3, 16, 16)
    with torch.no_grad():
        module.head.bias -= module(x).mean(0)
    here = margin_with(tuning, module, x, u, 40, clip=clip)
    with device() as name:
        there = margin_with(tuning, module, x, u, 40, clip=clip, device=name)
    assert set(there.guarantee) == {"proved"} and here.distance.isfinite().any()
    torch.testing.assert_close(there.distance, here.distance, atol=2e-4, rtol=0)


def test_single_questions_answer_on_the_device_of_their_inputs(device):
    module, x, u = Net(nn.ReLU()).eval(), torch.rand(2, 3, 16, 16), torch.randn(2, 3, 16, 16)

    def answers(module, x, u):
        return (
            rayprobe.margin(module, x, u).distance,
            rayprobe.nearest(module, x).distance,
            rayprobe.jacobian(module, x),
        )

    expected = answers(module, x, u)
    with device() as name:
        for part in module.modules():
            for table in (part._parameters, part._buffers):
                table |= {key: value.detach().to(name) for key, value in table.items()}
        found = answers(module, x.to(name), u.to(name))
        assert not any(answer.is_cpu for answer in found)
        found = tuple(answer.cpu() for answer in found)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


def test_cudnn_is_off_for_recurrent_layers_and_all_is_put_back():
    def switches():
        cudnn = torch.backends.cudnn
        return cudnn.enabled, cudnn.deterministic, torch.are_deterministic_algorithms_enabled()

    before = switches()
    for module, enabled in ((Apply(None, nn.GRU(2, 2)), False), (nn.Linear(2, 2), True)):
        with contextlib.ExitStack() as undo:
            devices.make_cuda_repeatable(module, undo)
            assert switches() == (enabled, True, True)
        assert switches() == before


def test_cudnn_flags_can_be_used_in_a_model_on_cuda():
    code = """
import contextlib, torch
from rayprobe.graph.devices import use_full_precision
with contextlib.ExitStack() as undo:
    use_full_precision(torch.device("cuda"), undo)
    assert not torch.backends.cudnn.allow_tf32
    with torch.backends.cudnn.flags(enabled=False):
        pass
assert torch.backends.cudnn.allow_tf32
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("error:.*CPU:rayprobe.RayprobeWarning")
def test_another_default_device_changes_no_result(device):
    module = Apply(lambda x, inner: inner(x - torch.full((1,), 0.5)), Net(nn.ReLU())).eval()
    x = torch.rand(3, 3, 16, 16)
    here = analyze(module, x, attack="deepfool").rays
    with device() as name, torch.device(name):
        there = analyze(module, x, attack="deepfool", device=name).rays
    columns = ["status", "margin", "guarantee"]
    pd.testing.assert_frame_equal(there[columns], here[columns], atol=2e-4)


def test_a_device_that_computes_something_else_is_caught_on_the_cpu():
    def forward(x, inner):
        return inner(x.tanh()) * (1.01 if isinstance(x, Remote) else 1)

    module, x = Apply(forward, Net(nn.ReLU())).eval(), torch.rand(3, 3, 16, 16)
    with stand_in() as name:
        run = analyze(module, x, attack=None, device=name)
    assert "disagrees with the CPU" in " ".join(run.summary().split())


def test_data_parallel_runs_on_one_device_and_keeps_its_own():
    module, x, u = Net(nn.ReLU()).eval(), torch.rand(2, 3, 16, 16), torch.randn(2, 3, 16, 16)
    wrapped = nn.DataParallel(module)
    wrapped.device_ids = [0, 1]
    expected = rayprobe.margin(module, x, u).distance
    torch.testing.assert_close(rayprobe.margin(wrapped, x, u).distance, expected)
    assert wrapped.device_ids == [0, 1]


def test_padding_as_deterministic_cuda_writes_it_is_provable():
    places = torch.tensor([0, 0, 1, 2, 2])
    padded = Apply(lambda x: torch.ops.aten._unsafe_index(x, [None, places]))
    module = nn.Sequential(padded, nn.Linear(5, 2))
    found = rayprobe.margin(module, torch.randn(4, 3), torch.randn(4, 3))
    assert set(found.guarantee) == {"proved"}


def test_batches_fit_the_free_memory(monkeypatch):
    monkeypatch.setattr(batch_sizes, "free_memory", lambda _: 8 * 10**9)
    picture = torch.zeros(3, 224, 224)
    # Half of the memory holds 16 inputs, at 240 MB for each one's gradient.
    assert batch_sizes.batch_that_fits(30_000_000, picture) == 16
    assert batch_sizes.batch_that_fits(10**10, picture) == 1


def test_a_gpu_that_is_not_used_is_mentioned(monkeypatch, capsys):
    monkeypatch.setattr("rayprobe.runs.study.unused_accelerator", lambda _: "cuda")
    for name, is_mentioned in ((None, True), ("cpu", False)):
        analyze(nn.Linear(2, 2), torch.randn(2, 2), attack=None, progress=True, device=name)
        assert ("--device cuda" in capsys.readouterr().err) == is_mentioned


def test_following_the_boundary_never_waits_for_the_device():
    waits = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            has_mask = op._opname.startswith("index") and any(
                getattr(leaf, "dtype", None) == torch.bool for leaf in tree_leaves(args[1])
            )
            if has_mask or op._opname == "nonzero":
                waits.append(op)
            return op(*args, **(kwargs or {}))

    def attack(x, context):
        problem = Problem(x, context)
        shortest = Shortest(problem)
        with torch.no_grad(), Watching():
            follow_boundary(problem, shortest, problem.inside(problem.noise()), None, [0.5] * 4)
        waits.append("done")
        return torch.ones_like(x)

    rayprobe.nearest(Net(nn.ReLU()).eval(), torch.rand(3, 3, 16, 16), attack, clip=True)
    assert waits == ["done"]
