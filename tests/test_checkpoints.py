"""`load_weights`: finding the weights that fit a module, in files as trainers save them."""

import argparse
import copy
import gzip
import json
import os
import pickle
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from checkpoints import Calls, assert_same, both_formats, network, save
from rayprobe import RayprobeError, RayprobeWarning, load_model, load_weights

pytestmark = pytest.mark.usefixtures("without_torchs_unpickler")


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


@both_formats
def test_pickled_code_is_not_run(tmp_path, zipped):
    content = {"state_dict": Calls(os.mkdir, (str(tmp_path / "ran"),))}
    save(content, tmp_path / "w.pt", zipped)
    with pytest.raises(RayprobeError, match="never run"):
        load_weights(network(), tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt", "w.onnx"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>", b"PK\x03\x04cut"])
def test_missing_and_damaged_files_are_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RayprobeError, match=name):
        load_weights(network(), tmp_path / name)


def prefixed(prefix, module):
    return {prefix + name: value for name, value in module.state_dict().items()}


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


SETTINGS = {
    "args": argparse.Namespace(lr=0.1, out=Path("runs"), sizes=range(3)),
    "best": np.float64(0.9),
    "history": np.arange(3),
    "meters": defaultdict(list, loss=[0.5]),
    "hyper_parameters": AttributeDict(width=4),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
}
LAYOUTS = {
    "net": lambda m: {"net": prefixed("module.", m), "acc": torch.tensor(0.9)},
    "state_dict.0": lambda m: {"state_dict": [m.state_dict()]},
    "0": lambda m: (m.state_dict(), 7),
    "state_dict.model": lambda m: {"state_dict": prefixed("model.", m)},
    "a.b.net.body": lambda m: {"a": {"b": prefixed("net.module.body.", m)}},
    "state_dict": lambda m: {"state_dict": m.state_dict(), **SETTINGS},
}


@both_formats
@pytest.mark.parametrize("key", LAYOUTS)
def test_weights_are_found_by_what_fits(tmp_path, key, zipped):
    saved, fresh = network(), network()
    torch.save(LAYOUTS[key](saved), tmp_path / "w.model", _use_new_zipfile_serialization=zipped)
    notes = load_weights(fresh, tmp_path / "w.model")
    assert notes == [f"The weights are those under {key!r} in w.model."]
    assert_same(fresh, saved)


def test_the_old_format_keeps_views_types_and_parameters(tmp_path):
    whole = torch.randn(40, dtype=torch.float64)
    weight, bias = whole[5:17].view(3, 4).T, nn.Parameter(torch.randn(4).half())
    path = tmp_path / "w.pth"
    torch.save({"weight": weight, "bias": bias}, path, _use_new_zipfile_serialization=False)
    fresh = nn.Linear(3, 4).double()
    assert load_weights(fresh, path) == []
    assert torch.equal(fresh.weight, weight) and torch.equal(fresh.bias, bias.double())
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(RayprobeError, match="cut short"):
        load_weights(fresh, path)


def test_a_wrapper_takes_the_weights_of_the_network_inside(tmp_path):
    saved, wrapper = network(), nn.Sequential(nn.Flatten(), network())
    save_model(saved, str(tmp_path / "w.safetensors"))
    load_weights(wrapper, tmp_path / "w.safetensors")
    assert_same(wrapper[1], saved)


def test_an_averaged_model_loads_without_its_counter(tmp_path):
    averaged, fresh = torch.optim.swa_utils.AveragedModel(network()), network()
    save_model(averaged, str(tmp_path / "w.safetensors"))
    assert "Left out: n_averaged" in load_weights(fresh, tmp_path / "w.safetensors")[0]
    assert_same(fresh, averaged.module)


@pytest.mark.parametrize(
    ("layout", "key"),
    [
        (lambda raw, ema: {"model_ema": ema.state_dict(), "model": raw.state_dict()}, "model_ema"),
        (
            lambda raw, ema: {"net": raw.state_dict(), "net_ema": prefixed("module.", ema)},
            "net_ema",
        ),
        (lambda raw, ema: {"state_dict": prefixed("ema.", ema) | prefixed("net.", raw)}, "ema"),
    ],
)
def test_averaged_weights_are_offered_beside_the_raw_ones(tmp_path, layout, key):
    raw, ema, fresh = network(), network(), network()
    torch.save(layout(raw, ema), tmp_path / "w.pt")
    with pytest.warns(RayprobeWarning, match=f"Others fit too: .*{key}.*weights_key"):
        (note,) = load_weights(fresh, tmp_path / "w.pt")
    assert key in note
    assert_same(fresh, raw)
    load_weights(fresh, tmp_path / "w.pt", key=key)
    assert_same(fresh, ema)


def test_two_readings_are_asked_about_unless_they_are_equal(tmp_path):
    path, student, teacher, fresh = tmp_path / "w.safetensors", network(), network(), network()
    before = copy.deepcopy(fresh)
    save_file(prefixed("student.", student) | prefixed("teacher.", teacher), path)
    with pytest.raises(RayprobeError, match=r"student; teacher.*weights_key"):
        load_weights(fresh, path)
    with pytest.raises(RayprobeError, match=r"no weights under 'pupil'. Choose from: student"):
        load_weights(fresh, path, key="pupil")
    assert_same(fresh, before)
    load_weights(fresh, path, key="teacher")
    assert_same(fresh, teacher)
    save_file(prefixed("a.", student) | prefixed("b.", copy.deepcopy(student)), path)
    load_weights(fresh, path)
    assert_same(fresh, student)


def test_a_part_of_a_network_is_taken_only_by_name(tmp_path):
    path, saved, fresh = tmp_path / "w.safetensors", network(), network()
    save_file(prefixed("model.", saved) | {"normalise.mean": torch.ones(3)}, path)
    with pytest.raises(RayprobeError, match=r"normalise.mean.*name 'model'"):
        load_weights(fresh, path)
    assert "Left out: normalise.mean" in load_weights(fresh, path, key="model")[0]
    save_file(prefixed("model.", saved) | {"criterion.weight": torch.ones(2)}, path)
    assert "Left out: criterion.weight" in load_weights(fresh, path)[0]
    assert_same(fresh, saved)


@pytest.mark.parametrize("given", ["", "model.safetensors.index.json"])
def test_shards_load_by_their_index_or_folder(tmp_path, given):
    saved, fresh = network(), network()
    shards = {name: f"model-{name[0]}.safetensors" for name in saved.state_dict()}
    for shard in set(shards.values()):
        part = {name: value for name, value in saved.state_dict().items() if shards[name] == shard}
        save_file(part, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    load_weights(fresh, tmp_path / given)
    assert_same(fresh, saved)
    for absent in ("model-9.safetensors", f"../{tmp_path.name}/model-0.safetensors"):
        index.write_text(json.dumps({"weight_map": {"0.weight": absent}}))
        with pytest.raises(RayprobeError, match="not in its folder"):
            load_weights(fresh, tmp_path / given)
    index.unlink()
    with pytest.raises(RayprobeError, match="3 checkpoints"):
        load_weights(fresh, tmp_path)


def export(path):
    torch.export.save(torch.export.export(nn.Linear(3, 2), (torch.ones(2, 3),)), path)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda p: p.write_text("\n<!DOCTYPE html>"), "web page"),
        (lambda p: p.write_bytes(pickle.dumps({"a": 1})), "plain pickle"),
        (lambda p: p.write_bytes(gzip.compress(b"weights")), "gzip"),
        (export, r"torch.export.load can run code.*factory"),
        (lambda p: torch.save(network(), p, _use_new_zipfile_serialization=False), "never run"),
        (lambda p: torch.save(network(), p), "whole model"),
        (lambda p: torch.save({"epoch": 1}, p), "epoch"),
    ],
)
def test_other_files_get_their_true_reason(tmp_path, write, reason):
    write(tmp_path / "w.pt2")
    with pytest.raises(RayprobeError, match=reason):
        load_weights(network(), tmp_path / "w.pt2")


@both_formats
def test_a_function_from_a_package_of_settings_is_not_run_either(tmp_path, zipped):
    class SavesArray:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), [1])

    saved, fresh = network(), network()
    content = {"model": saved.state_dict(), "extra": SavesArray()}
    torch.save(content, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    load_weights(fresh, tmp_path / "w.pt")
    assert_same(fresh, saved)
    assert not (tmp_path / "ran.npy").exists()


@both_formats
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_of_any_protocol_loads_without_a_warning(tmp_path, protocol, zipped):
    saved, fresh = network(), network()
    content = {"model": saved.state_dict(), **SETTINGS}
    save(content, tmp_path / "w.pt", zipped, pickle_protocol=protocol)
    load_weights(fresh, tmp_path / "w.pt")
    assert_same(fresh, saved)


@pytest.mark.parametrize(
    ("name", "factory", "accuracy"),
    [
        ("MadryCNN_no_maxpool_tiny.pt", "madry_tiny", 0.9794),
        ("mnist_cnn_a_adv.model", "mnist_cnn_a", 0.9633),
        ("mnist_9_200_nat.pth", "mnist_9_200", 0.9495),
    ],
)
def test_published_checkpoints_keep_their_accuracy(test_data, name, factory, accuracy):
    folder = test_data / "published"
    module = load_model("torch", f"{folder}/networks.py:{factory}", folder / name).module
    assert mnist_accuracy(module) == pytest.approx(accuracy, abs=2e-4)


def test_a_published_checkpoint_from_python_2_loads(test_data):
    module = runpy.run_path(str(test_data / "published" / "networks.py"))["mnist_cnn_a"]()
    load_weights(module, test_data / "published" / "kw_mnist.pth")
    assert mnist_accuracy(module) > 0.95


def mnist_accuracy(module):
    digits = load_model("lenet_mnist").data().analysed
    light_on_dark = 1 - torch.stack([digits.read(row) for row in range(digits.size)])
    with torch.no_grad():
        return (module(light_on_dark).argmax(1) == digits.labels).double().mean().item()
