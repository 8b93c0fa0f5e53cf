import copy
import os

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from rayprobe import RayprobeError, load_weights

needs_safe_pickles = pytest.mark.skipif(torch.__version__ < (2, 6), reason="needs torch 2.6")


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


def assert_same(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
def test_prefixes_are_removed(tmp_path, prefix):
    saved, fresh = network(), network()
    save_file({prefix + k: v for k, v in saved.state_dict().items()}, tmp_path / "w.safetensors")
    load_weights(fresh, str(tmp_path / "w.safetensors"))
    assert_same(fresh, saved)


def test_a_wrapped_module_takes_plain_weights(tmp_path):
    saved, wrapper = network(), nn.ModuleDict({"module": network()})
    save_model(saved, str(tmp_path / "w.safetensors"))
    load_weights(wrapper, tmp_path / "w.safetensors")
    assert_same(wrapper["module"], saved)


@needs_safe_pickles
@pytest.mark.parametrize(
    ("key", "name"),
    [(None, "w.pt"), ("state_dict", "w.ckpt"), ("model", "w.PTH"), ("model_state_dict", "w.bin")],
)
def test_wrapped_pickles_load(tmp_path, key, name):
    saved, fresh = network(), network()
    state = nn.ModuleDict({"module": saved}).state_dict()
    torch.save({key: state, "epoch": 3} if key else state, tmp_path / name)
    load_weights(fresh, tmp_path / name)
    assert_same(fresh, saved)


def test_tied_and_lazy_weights_load(tmp_path):
    def tied(last):
        shared = nn.Linear(3, 3)
        return nn.Sequential(shared, shared, last)

    saved, fresh = tied(nn.Linear(3, 2)), tied(nn.LazyLinear(2))
    save_model(saved, str(tmp_path / "w.safetensors"))
    load_weights(fresh, tmp_path / "w.safetensors")
    assert_same(fresh, saved)


def test_another_architecture_is_listed_and_changes_nothing(tmp_path):
    state = network(5).state_dict() | {f"extra{i}": torch.zeros(1) for i in range(500)}
    del state["0.bias"]
    save_file(state, tmp_path / "w.safetensors")
    module = network()
    before = copy.deepcopy(module)
    with pytest.raises(RayprobeError) as caught:
        load_weights(module, tmp_path / "w.safetensors")
    message = str(caught.value)
    assert "1 missing from the file: 0.bias" in message
    assert "500 unexpected" in message
    assert "0.weight is (5, 3) in the file and (4, 3) in the model" in message
    assert len(message) < 1000
    assert_same(module, before)


@needs_safe_pickles
def test_pickled_code_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesFolder()}, tmp_path / "w.pt")
    with pytest.raises(RayprobeError, match="never run"):
        load_weights(network(), tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_old_torch_asks_for_safetensors(tmp_path, monkeypatch):
    torch.save(network().state_dict(), tmp_path / "w.pt")
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(RayprobeError, match="as safetensors"):
        load_weights(network(), tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt", "w.onnx"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>", b"PK\x03\x04cut"])
def test_missing_and_damaged_files_are_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RayprobeError, match=name):
        load_weights(network(), tmp_path / name)
