"""The monitor, in a training loop that must not notice it."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import rayprobe
from networks import linear
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.attacks.descent import Descent

DISTANCES = torch.linspace(0.05, 1, 20)


class Jittered(Dataset):
    """It draws from all three global generators, as augmentations do."""

    def __init__(self, count):
        self.x = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, place):
        factor = 1 - 0.01 * (random.random() + np.random.rand() + float(torch.rand(())))
        return factor * self.x[place], int(self.x[place, 0, :4].mean() > 0.5)


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.3)),
        *(nn.Flatten(), nn.Linear(144, 2)),
    )


def trained(monitor):
    """The monitor is called at the worst moment: under autocast, between backward and the step."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    module = network()
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for step, (x, labels) in enumerate(DataLoader(Jittered(48), 16, shuffle=True)):
        with torch.autocast("cpu", torch.bfloat16):
            nn.functional.cross_entropy(module(x), labels).backward()
            monitor(module, step)
            assert torch.is_autocast_enabled("cpu") and module.training
        optimiser.step()
        optimiser.zero_grad()
    return module.state_dict(), (random.random(), np.random.rand(), float(torch.rand(())))


def test_training_is_the_same_with_it_bit_for_bit():
    loader = DataLoader(Jittered(12), 4, shuffle=True)
    monitor = rayprobe.Monitor(loader, norm="linf", at="8/255", corruptions="gaussian_noise")
    weights, draws = trained(lambda module, step: None)
    watched_weights, watched_draws = trained(monitor)
    assert all(torch.equal(weights[name], watched_weights[name]) for name in weights)
    assert draws == watched_draws
    columns = ["clean_accuracy", "robust_accuracy@8/255", "accuracy@gaussian_noise"]
    assert list(monitor.history) == columns and len(monitor.history) == 3


def boundary_at(place):
    return linear([[1, 0], [0, 0]], [0, place])


def watching(**options):
    """Half the inputs lie on each side of zero."""
    x = torch.stack([torch.cat([DISTANCES, -DISTANCES]), torch.zeros(40)], 1)
    return rayprobe.Monitor((x, (x[:, 0] < 0).long()), clip=False, **{"at": 0.32} | options)


def test_it_gives_the_true_figures_and_says_when_they_collapse(tmp_path):
    monitor = watching(at=[0.32, 0.72], out=tmp_path)
    assert monitor(boundary_at(0.51), step=100)["collapsed"] == 0
    assert monitor(boundary_at(0), step=200) == {
        "clean_accuracy": 1,
        "robust_accuracy@0.32": 0.7,
        "robust_accuracy@0.72": 0.3,
        "best_step": 100,
        "collapsed": 0,
    }
    with pytest.warns(RayprobeWarning, match="collapsed by step 300"):
        fragile = linear([[1, 9], [0, 0]], [0, 0])
        assert monitor(fragile, step=300)["collapsed"] == 1

    comparison = rayprobe.compare(tmp_path)
    assert comparison.is_series
    assert comparison.table("leaderboard")["robust_accuracy@0.32"].tolist() == pytest.approx(
        monitor.history["robust_accuracy@0.32"].tolist()
    )
    assert list(comparison.figures()["accuracy_by_step"].data[0].x) == [100, 200, 300]


def test_a_new_monitor_carries_the_history_on_and_loses_no_run(tmp_path):
    first = watching(out=tmp_path)
    first(boundary_at(0), step=1)
    first(boundary_at(0.21), step=2)
    second = watching(out=tmp_path)
    second(boundary_at(0.11), step=2)
    assert second.history.clean_accuracy.tolist() == [1, 0.95]
    assert len(list(tmp_path.glob("replaced/step2-*/run.json"))) == 1


def test_it_starts_from_each_inputs_last_point(monkeypatch):
    starts = []
    run = Descent.run
    monkeypatch.setattr(
        Descent, "run", lambda self, rows, z, *a: starts.append(z) or run(self, rows, z, *a)
    )
    monitor = watching(at=0.01)
    monitor(boundary_at(0))
    assert not starts[0].any()
    starts.clear()
    monitor(boundary_at(0))
    assert starts[0][:, 0].abs().tolist() == pytest.approx([0.01] * 40, rel=1e-3)


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.usefixtures("process_group")
def test_wrappers_and_inference_mode_change_nothing():
    compiled = []

    def backend(graph, _inputs):
        compiled.append(graph)
        return graph.forward

    plain = nn.Sequential(boundary_at(0.11))
    in_place = copy.deepcopy(plain)
    in_place.compile(backend=backend)
    wrappers = [
        torch.compile(nn.parallel.DistributedDataParallel(plain), backend=backend),
        nn.Sequential(torch.compile(plain, backend=backend)),
        in_place,
    ]
    expected = watching()(plain)
    with torch.inference_mode():
        assert all(watching()(wrapper) == expected for wrapper in wrappers)
    assert not compiled
    wrappers[1](torch.zeros(1, 2))
    assert compiled


def test_it_needs_something_to_measure():
    with pytest.raises(RayprobeError, match="needs a budget"):
        rayprobe.Monitor(TensorDataset(torch.zeros(2, 2)), at=0)
