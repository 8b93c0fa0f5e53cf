import gc
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch


def pytest_collection_finish():
    gc.freeze()  # Each collection would otherwise search all the libraries that the tests import.


@pytest.fixture(scope="session")
def test_data():
    """The folder with `mnist/`, `lenet-wolfram/` and `imagenette/`."""
    folder = os.environ.get("RAYPROBE_TEST_DATA")
    if not folder:
        pytest.skip("set RAYPROBE_TEST_DATA to the folder of data that may not be redistributed")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_probe_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["float64", "float32"])
def margin(request):
    """`rayprobe.margin`, proving in each of its two precisions."""
    from tuned import PRECISIONS, margin_with

    return partial(margin_with, PRECISIONS[request.param])


@pytest.fixture
def rayprobe_command(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit status, output and errors."""
    from rayprobe.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rayprobe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def brief_checks(monkeypatch):
    """Cuts a small model's fixed costs, for tests that are about something else."""
    from rayprobe.schema import defaults

    fewer = {"held_out_inputs": 300, "masking_inputs": 2, "range_inputs": 3, "planes": 0}
    monkeypatch.setattr(defaults, "SMALL", replace(defaults.SMALL, **fewer))


@pytest.fixture
def without_pages(monkeypatch):
    """Drawing each run's report would take most of a small run's time."""
    monkeypatch.setattr("rayprobe.report.page.run_page", lambda *_: b"")


@pytest.fixture
def without_torchs_unpickler(monkeypatch):
    """No file may reach `torch.load`. The tests that compare with it use `torch_load`."""
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("torch.load was called"))
