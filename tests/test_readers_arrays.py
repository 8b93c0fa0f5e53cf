import gzip
import struct

import numpy as np
import pytest
import torch
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe_standard.readers import arrays, idx, npz

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 5), dtype=np.uint8)
GREY = PIXELS[:, 0]
LABELS = np.array([2, 0, 1, 2])


def model(module=None, **fields):
    return Model(module or nn.Identity(), **fields)


def stacked(split):
    return torch.stack([split.read(i) for i in range(split.size)])


@pytest.fixture
def read(tmp_path):
    def read(model, **content):
        np.savez_compressed(tmp_path / "a.npz", **content)
        return npz.read(tmp_path / "a.npz", model)

    return read


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    content += array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize("shape", [None, (3, 6, 5)])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("x", [PIXELS, PIXELS / 255, PIXELS.astype(">f4"), PIXELS.astype(int)])
def test_storage_does_not_change_images(read, shape, axes, x):
    split = read(model(input_shape=shape), x=x.transpose(axes)).analysed
    assert torch.equal(stacked(split), torch.tensor(PIXELS) / 255)


@pytest.mark.parametrize("x", [GREY, GREY / 255, GREY[..., None], GREY.reshape(4, 30)])
def test_grey_images_get_a_channel_and_the_models_preparation(read, x):
    inverting = model(input_shape=(1, 6, 5), prepare_array=lambda item: 1 - item)
    assert torch.equal(
        stacked(read(inverting, x=x).analysed), 1 - torch.tensor(GREY)[:, None] / 255
    )


def test_images_of_another_size_are_converted_with_a_note(read):
    data = read(model(input_shape=(3, 8, 8)), x=np.full((2, 5, 5), 51, np.uint8))
    assert torch.equal(stacked(data.analysed), torch.full((2, 3, 8, 8), 0.2))
    assert "converted" in data.notes[0]


@pytest.mark.parametrize(
    ("x", "taker"),
    [
        (GREY[:, 0], model()),
        (GREY[:, 0] * -1.5, model(input_shape=(5,))),
        (GREY[..., :3] * 1.0, model()),
        (GREY, model(nn.Conv1d(6, 2, 1))),
        (GREY, model(input_shape=(6, 5))),
    ],
)
def test_tables_and_signals_pass_through(read, x, taker):
    assert torch.equal(stacked(read(taker, x=x).analysed), torch.tensor(x).float())


@pytest.mark.parametrize(
    "y",
    [
        LABELS[:, None],
        LABELS * 1.0,
        np.eye(3)[LABELS],
        np.array(["C", "a", "b", "c"]),
        np.array([b"c", b"a", b"b", b"c"]),
    ],
)
def test_forms_of_labels(read, y):
    split = read(model(class_names=["a", "b", "c"]), x=PIXELS, y=y).analysed
    assert split.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "keys", ["x_test y_test x_train y_train", "val_images val_labels train_images train_labels"]
)
def test_the_held_out_arrays_are_analysed(read, keys):
    parts = (PIXELS[:1], LABELS[:1], PIXELS[1:], LABELS[1:])
    data = read(model(), **dict(zip(keys.split(), parts, strict=True)))
    assert (data.analysed.labels.tolist(), data.training.labels.tolist()) == ([2], [0, 1, 2])
    assert data.analysed.fingerprint != data.training.fingerprint


@pytest.mark.parametrize(
    ("content", "shape", "message"),
    [
        ({"x": PIXELS[..., :3]}, None, "first or last"),
        ({"x": PIXELS * 0.7}, None, "scale is ambiguous"),
        ({"x": GREY}, (5, 6), r"takes inputs of shape \(5, 6\)"),
        ({"x": PIXELS[0]}, (3, 6, 5), "3 inputs of shape"),
        ({"x": PIXELS[:0]}, None, r"shape \(0, 3"),
        ({"x": PIXELS, "y": LABELS[:3]}, None, "4 inputs, but its labels"),
        ({"x": PIXELS, "y": LABELS / 4}, None, "whole numbers"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, None, "never loaded"),
        ({"a": PIXELS, "b": PIXELS}, None, "it has a, b"),
    ],
)
def test_faulty_arrays_name_the_cause(read, content, shape, message):
    with pytest.raises(RayprobeError, match=message):
        read(model(input_shape=shape), **content)


def test_npz_has_a_size_limit_and_npy_is_streamed(read, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BYTES", 100)
    with pytest.raises(RayprobeError, match="limit"):
        read(model(), x=PIXELS)
    np.save(tmp_path / "a.npy", PIXELS)
    split = npz.read(tmp_path / "a.npy", model()).analysed
    assert torch.equal(stacked(split), torch.tensor(PIXELS) / 255)


@pytest.mark.parametrize("end", ["", ".gz"])
def test_idx_folders_and_files(tmp_path, end):
    for prefix, part in (("train", slice(1, 4)), ("t10k", slice(1))):
        write_idx(tmp_path / f"{prefix}-images-idx3-ubyte{end}", GREY[part])
        write_idx(tmp_path / f"{prefix}-images-idx3-ubyte.gz", GREY[part])
        write_idx(tmp_path / f"{prefix}-labels-idx1-ubyte{end}", LABELS[part])
    data = idx.read(tmp_path, model())
    assert torch.equal(stacked(data.analysed), torch.tensor(GREY[:1, None]) / 255)
    assert (data.analysed.labels.tolist(), data.training.labels.tolist()) == ([2], [0, 1, 2])
    alone = idx.read(tmp_path / f"train-images-idx3-ubyte{end}", model())
    assert alone.analysed.labels.tolist() == [0, 1, 2] and alone.training is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.idx", b"", "truncated"),
        ("a.idx", struct.pack(">HBB2I", 0, 8, 2, 5, 5), "truncated"),
        ("a.idx", struct.pack(">HBB2I", 0, 8, 2, 2**31, 2**31), "limit"),
        ("a.idx", gzip.compress(b"data", mtime=0), "gzipped"),
        ("a.idx.gz", gzip.compress(bytes(9), mtime=0)[:11], "truncated"),
        ("a-labels-idx1-ubyte", b"", "only labels"),
        ("a.npz", b"PK\x03\x04cut", "Cannot read"),
        ("a.npy", b"", "Cannot read"),
    ],
)
def test_damaged_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        idx.read(tmp_path / name, model()) or npz.read(tmp_path / name, model())


def test_mnist(test_data):
    data = idx.read(test_data / "mnist", model())
    assert (data.analysed.size, data.training.size) == (10_000, 60_000)
    assert data.analysed.labels[:4].tolist() == [7, 2, 1, 0]
