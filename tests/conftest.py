import os
from pathlib import Path

import pytest
import torch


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
