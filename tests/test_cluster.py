import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pandas as pd
import pytest
import torch

import rayprobe
from rayprobe import RayprobeError
from studies import analyze, tabular

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("brief_checks")

NETWORK = """
import torch

class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(6, 24), torch.nn.Linear(24, 3)

    def forward(self, x):
        return self.last(self.first(x).relu())
"""


def assert_same(run, expected):
    columns = ["sample", "direction", "status", "margin", "guarantee", "new_class", "clean_depth"]
    columns += ["crossings", "isotropic_margin"]
    pd.testing.assert_frame_equal(run.rays[columns], expected.rays[columns], atol=2e-4)


def test_local_workers_give_the_results_of_one_process():
    study = tabular(150)
    here = analyze(*study)  # It imports scikit-learn, which sets variables of its own.
    environment = dict(os.environ)
    there = analyze(*study, workers=2)
    assert_same(there, here)
    torch.testing.assert_close(there.adversarial(1), here.adversarial(1), atol=1e-3, rtol=0)
    assert dict(os.environ) == environment


def test_numbered_workers_take_the_gpus_in_turn():
    from rayprobe.runs.execution.cluster import own_device

    assert [own_device("cuda", worker, 2) for worker in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert (
        own_device("cuda:1", 0, 2) == "cuda:1"
        and own_device("cuda", "tcp://127.0.0.1:81", 2) == "cuda"
    )


def test_chunks_suit_the_workers_device_and_not_the_clients(tmp_path, monkeypatch):
    module = torch.nn.Sequential(
        torch.nn.Linear(2, 400_000), torch.nn.ReLU(), torch.nn.Linear(400_000, 2)
    )
    monkeypatch.setattr("rayprobe.runs.study.executor_for", lambda _: ExitStack())
    monkeypatch.setattr("rayprobe.runs.pipeline.Pipeline.__init__", lambda *_: None)
    monkeypatch.setattr("rayprobe.runs.pipeline.Pipeline.run", lambda *_: None)
    settings = {"directions": ["gaussian"], "attack": None, "scheduler": "elsewhere"}
    sizes = [
        analyze(module, torch.rand(1, 2), device=name, **settings).info["plan"]["chunk_size"]
        for name in ("cpu", "cuda")
    ]
    assert sizes == [4, 128]


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, in a folder that holds none of the user's code."""
    home = tmp_path / "cluster"
    home.mkdir()
    file = home / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            line = [sys.executable, "-m", "dask", *arguments, *common, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(line, cwd=home))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


@pytest.mark.slow
def test_a_run_survives_the_death_of_a_worker(tmp_path, cluster):
    client, workers = cluster
    (tmp_path / "own_network.py").write_text(NETWORK)
    model = rayprobe.load_model("torch", f"{tmp_path / 'own_network.py'}:Own")
    _, (x, _), (more, _) = tabular(640)
    out, done_at_death = tmp_path / "run", []

    def kill_midway():
        deadline = time.monotonic() + 120
        while len(list(out.glob("stages/margins/*.npz"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        workers[0].kill()
        done_at_death.append(len(list(out.glob("stages/margins/*.npz"))))

    killer = threading.Thread(target=kill_midway, daemon=True)
    killer.start()
    run = analyze(model, x, more, attack="deepfool", scheduler=client.scheduler.address, out=out)
    killer.join()
    assert 2 <= done_at_death[0] < run.info["plan"]["chunks"]
    assert_same(run, analyze(model, x, more, attack="deepfool"))
    left = client.run(
        lambda dask_worker: [name for name in dask_worker.plugins if "rayprobe" in name]
    )
    assert list(left.values()) == [[]]


def test_a_scheduler_that_does_not_answer_is_a_message(monkeypatch):
    monkeypatch.setattr("rayprobe.runs.execution.cluster.CONNECT_SECONDS", 0.5)
    with socket.socket() as unused, pytest.raises(RayprobeError, match="No Dask scheduler"):
        unused.bind(("127.0.0.1", 0))
        analyze(*tabular(), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
