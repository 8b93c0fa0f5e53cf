"""The reader of `torch.save`'s files gives what torch gives, and refuses a file that lies."""

import zipfile
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.serialization import load as torch_load

from checkpoints import Calls, assert_same, both_formats, network, save
from rayprobe import RayprobeError, load_weights
from rayprobe.zoo import downloading
from rayprobe.zoo.checkpoints import files

pytestmark = pytest.mark.usefixtures("without_torchs_unpickler")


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
