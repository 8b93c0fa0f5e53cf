import argparse
import copy
import gzip
import json
import os
import pickle
import runpy
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.serialization import load as torch_load

from rayprobe import RayprobeError, RayprobeWarning, load_model, load_weights
from rayprobe.zoo import downloading
from rayprobe.zoo.checkpoints import files

both_formats = pytest.mark.parametrize("zipped", [True, False])


@pytest.fixture(autouse=True)
def without_torchs_unpickler(monkeypatch):
    """No file may reach `torch.load`. The tests that compare with it use `torch_load`."""
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("torch.load was called"))


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


def save(content, path, zipped, **options):
    torch.save(content, path, _use_new_zipfile_serialization=zipped, **options)


class Calls:
    """Pickles as a call of a function, given as `__reduce__` returns it."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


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


def assert_identical(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert ours.layout == theirs.layout
        torch.testing.assert_close(ours, theirs.data, rtol=0, atol=0, equal_nan=True)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert getattr(ours, "_metadata", None) == getattr(theirs, "_metadata", None)
        assert_identical(list(ours.values()), list(theirs.values()))
    elif type(theirs) in (list, tuple):
        assert type(ours) is type(theirs)
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_identical(our_item, their_item)
    else:
        assert type(ours) is type(theirs) and ours == theirs


@both_formats
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_ordinary_content_reads_as_torch_reads_it(tmp_path, zipped):
    matrix = torch.randn(4, 6)
    marked = nn.Parameter(torch.randn(2))
    marked.decays = False
    annotated = torch.randn(2)
    annotated.unit = "metres"
    content = {
        "model": network().state_dict(),
        "views": [matrix, matrix.T, matrix[1:, ::2], matrix[2, 3], matrix[0].expand(9, 6)],
        "empty": [torch.empty(0, 3, dtype=torch.int64), matrix[4:]],
        "attributes": (nn.Parameter(torch.randn(2)), marked, annotated),
        "flags": [torch.randn(3, dtype=torch.cfloat).conj(), torch._neg_view(torch.randn(3))],
        "sparse": [matrix.relu().to_sparse(), matrix.relu().to_sparse_csr()],
        "quantised": [
            torch.quantize_per_tensor(matrix, 0.1, 3, torch.quint8),
            torch.quantize_per_channel(matrix, torch.rand(4), torch.arange(4), 0, torch.qint8),
        ],
        "plain": [None, 1.5, "é", b"\xff", bytearray(b"a"), bytearray(), 2j, {1}, Counter("aab")],
        "torch": [matrix.shape, torch.device("cuda", 1), torch.float16, torch.strided],
    }
    save(content, tmp_path / "w.pt", zipped)
    expected = torch_load(tmp_path / "w.pt", weights_only=False)
    assert_identical(files.read(tmp_path / "w.pt"), expected)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@both_formats
def test_every_dtype_keeps_its_bits(tmp_path, zipped):
    dtypes = {*torch.storage._dtype_to_storage_type_map(), *torch.storage._new_dtypes()}
    bits = torch.randint(0, 256, (64,), dtype=torch.uint8)
    content = {
        dtype: bits.clone().view(dtype)[1:]
        for dtype in dtypes
        if not str(dtype).startswith("torch.q")
    }
    save(content, tmp_path / "w.pt", zipped)
    read = files.read(tmp_path / "w.pt")
    assert read.keys() == content.keys()
    for dtype, tensor in read.items():
        assert tensor.dtype == dtype
        assert torch.equal(tensor.view(torch.uint8), bits[dtype.itemsize :])


@both_formats
def test_what_the_file_shares_stays_shared(tmp_path, zipped):
    whole = torch.zeros(6)
    content = [whole, whole[2:4]]
    content.append(content)
    save(content, tmp_path / "w.pt", zipped)
    read = files.read(tmp_path / "w.pt")
    read[1].fill_(1)
    assert read[0].tolist() == [0, 0, 1, 1, 0, 0]
    assert read[2] is read


def test_a_parameter_from_before_torch_0_4_has_its_data_as_state(tmp_path):
    data = torch.randn(3)
    old = Calls(nn.Parameter, (), (data, None, None, True, False))
    save({"bias": old}, tmp_path / "w.pth", zipped=False)
    assert torch.equal(files.read(tmp_path / "w.pth")["bias"], data)


def repack(path, changes, compression=zipfile.ZIP_STORED):
    """Writes the archive again, with other bytes for some members, or without those set to None."""
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (members | changes).items():
            if data is not None:
                archive.writestr(f"archive/{name}", data)


@pytest.mark.parametrize("kind", ["f2", "f8", "i4", "c8", "u1"])
@pytest.mark.parametrize(("order", "sign"), [(b"big", ">"), (b"little", "<"), (None, "<")])
def test_either_byte_order_is_read(tmp_path, kind, order, sign):
    values = np.arange(1, 7).astype(kind)
    torch.save([torch.from_numpy(values)], tmp_path / "w.pt")
    repack(tmp_path / "w.pt", {"byteorder": order, "data/0": values.astype(sign + kind).tobytes()})
    assert files.read(tmp_path / "w.pt")[0].tolist() == values.tolist()


def test_an_archive_that_was_zipped_again_loads(tmp_path):
    saved, fresh = network(), network()
    torch.save(saved.state_dict(), tmp_path / "w.pt")
    repack(tmp_path / "w.pt", {}, zipfile.ZIP_DEFLATED)
    load_weights(fresh, tmp_path / "w.pt")
    assert_same(fresh, saved)


@pytest.mark.skipif(torch.__version__ < (2, 6), reason="older versions always write checksums")
def test_an_archive_without_checksums_loads(tmp_path):
    saved, fresh = network(), network()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(saved.state_dict(), tmp_path / "w.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    load_weights(fresh, tmp_path / "w.pt")
    assert_same(fresh, saved)


def test_a_changed_byte_is_noticed(tmp_path):
    path = tmp_path / "w.pt"
    torch.save({"weight": torch.tensor(list(b"weights"), dtype=torch.uint8)}, path)
    path.write_bytes(path.read_bytes().replace(b"weights", b"weighty"))
    with pytest.raises(RayprobeError, match=r"damaged.*CRC"):
        files.read(path)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"data/0": None}, "damaged.*data/0"),
        ({"data/0": bytes(15)}, "outside its storage"),
        ({"byteorder": b"middle"}, "byte order"),
        ({"data.pkl": b"\x80\x02Nr\x00\x00\x00\x01."}, "numbers more objects"),
        ({"data.pkl": b"\x80\x05\x96" + (2**30).to_bytes(8, "little") + b"."}, "only 1 remain"),
        ({"data.pkl": b"\x80\x02\x82\x01."}, "never run"),
    ],
)
def test_an_archive_that_misstates_its_content_is_refused(tmp_path, changes, reason):
    torch.save({"weight": torch.ones(4)}, tmp_path / "w.pt")
    repack(tmp_path / "w.pt", changes)
    with pytest.raises(RayprobeError, match=reason):
        files.read(tmp_path / "w.pt")


@pytest.mark.parametrize("member", ["data.pkl", "data/0"])
def test_a_zip_bomb_is_not_unpacked(tmp_path, member):
    torch.save({"weight": torch.ones(4)}, tmp_path / "w.pt")
    repack(tmp_path / "w.pt", {member: bytes(65 * 2**20)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(RayprobeError, match="times its size in memory"):
        files.read(tmp_path / "w.pt")


@both_formats
@pytest.mark.parametrize(
    ("offset", "shape", "strides", "reason"),
    [
        (1, (4,), (1,), "outside its storage"),
        (0, (5,), (2**62,), "outside its storage"),
        (3, (2,), (-1,), "whole numbers"),
        (0, (2**20, 2**20), (0, 0), "times its size in memory"),
    ],
)
def test_a_tensor_cannot_claim_more_than_its_storage(
    tmp_path, zipped, offset, shape, strides, reason
):
    storage = torch.ones(4)._typed_storage()
    tensor = Calls(torch._utils._rebuild_tensor, (storage, offset, shape, strides))
    save({"weight": tensor}, tmp_path / "w.pt", zipped)
    with pytest.raises(RayprobeError, match=reason):
        files.read(tmp_path / "w.pt")


def test_a_sparse_tensors_indices_are_checked(tmp_path):
    parts = (torch.tensor([[99]]), torch.ones(1), (3,))
    tensor = Calls(torch._utils._rebuild_sparse_tensor, (torch.sparse_coo, parts))
    torch.save({"weight": tensor}, tmp_path / "w.pt")
    with pytest.raises(RayprobeError, match=r"damaged.*99"):
        files.read(tmp_path / "w.pt")


@both_formats
def test_a_pickle_cannot_write_into_a_tensor(tmp_path, zipped):
    function, arguments = torch.zeros(4).__reduce_ex__(2)
    tensor = Calls(function, arguments, None, None, iter([(0, 1.0)]))
    save({"weight": tensor}, tmp_path / "w.pt", zipped)
    with pytest.raises(RayprobeError, match="item assignment"):
        files.read(tmp_path / "w.pt")


def test_a_zoo_may_give_torch_load_a_path_or_an_open_file(tmp_path):
    saved = network().state_dict()
    torch.save(saved, tmp_path / "w.pt")
    with downloading("net"), (tmp_path / "w.pt").open("rb") as file:
        assert_identical(torch.load(str(tmp_path / "w.pt"), "cpu", weights_only=False), saved)
        assert_identical(torch.load(file), saved)


@pytest.mark.parametrize(
    "name",
    [
        "MadryCNN_no_maxpool_tiny.pt",
        "cifar_conv_small_sigmoid.pth",
        "kw_mnist.pth",
        "mnist_9_200_nat.pth",
        "mnist_cnn_a_adv.model",
        "resnet2b.pth",
        "resnet4b.pth",
    ],
)
def test_published_checkpoints_read_as_torch_reads_them(test_data, name):
    path = test_data / "published" / name
    expected = torch_load(path, "cpu", weights_only=False, encoding="latin1")
    assert_identical(files.read(path), expected)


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
