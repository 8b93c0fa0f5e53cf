import errno

import numpy as np
import pytest
import torch
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data

MODEL = Model(nn.Identity(), input_shape=(3, 32, 32))
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 32), dtype=np.uint8)


def write(file, labels, pixels):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"".join(bytes(y) + x.tobytes() for y, x in zip(labels, pixels, strict=True)))


@pytest.fixture
def ten(tmp_path):
    write(tmp_path / "ten/test_batch.bin", [[1], [0]], PIXELS[:2])
    write(tmp_path / "ten/data_batch_1.bin", [[0], [0]], PIXELS[2:4])
    write(tmp_path / "ten/data_batch_2.bin", [[1]], PIXELS[4:])
    return tmp_path / "ten"


def test_cifar_10(ten):
    data = as_data(ten, MODEL)
    inputs = [split.read(i) for split in (data.analysed, data.training) for i in range(split.size)]
    assert torch.equal(torch.stack(inputs), torch.tensor(PIXELS) / 255)
    assert (data.analysed.labels.tolist(), data.training.labels.tolist()) == ([1, 0], [0, 0, 1])
    assert data.training.paths[2] == "data_batch_2.bin row 0" and not data.notes
    assert as_data(ten / "data_batch_2.bin", MODEL).analysed.size == 1


def test_its_class_names_are_matched_to_the_models(ten):
    (ten / "batches.meta.txt").write_text("airplane\nautomobile\n\n")
    model = Model(nn.Identity(), class_names=["automobile", "bird", "airplane"])
    assert as_data(ten, model).analysed.labels.tolist() == [0, 2]


def test_cifar_100_has_two_labels(tmp_path):
    write(tmp_path / "test.bin", [[19, 99]], PIXELS[:1])
    fine = as_data(tmp_path, MODEL).analysed
    assert torch.equal(fine.read(0), torch.tensor(PIXELS[0]) / 255) and fine.labels.tolist() == [99]
    assert as_data(f"{tmp_path}:label=coarse", MODEL).analysed.labels.tolist() == [19]


@pytest.mark.parametrize(
    ("names", "target", "content", "message"),
    [
        ("test_batch data_batch_1", "", b"\x80\x02.", "never loaded.*binary version"),
        ("train test meta", "test", b"\x80\x02.", "never loaded.*binary version"),
        ("cifar-10-python.tar.gz", "cifar-10-python.tar.gz", b"", "archive. Unpack"),
        ("test_batch.bin", "", bytes(3000), "truncated"),
        ("test_batch.bin", "", b"\xff" * 3073, "labels above 9"),
        ("train.bin", "train.bin", bytes(100), "No reader"),
    ],
    ids=range(6),
)
def test_other_forms_name_the_remedy(tmp_path, names, target, content, message):
    for name in names.split():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        as_data(tmp_path / target, MODEL)


def test_a_folder_that_vanishes_is_a_passing_fault(ten):
    split = as_data(ten, MODEL).analysed
    away = ten.rename(ten.with_name("away"))
    with pytest.raises(OSError) as failure:
        split.read(1)
    away.rename(ten)
    assert failure.value.errno == errno.ENOENT
    assert torch.equal(split.read(1), torch.tensor(PIXELS[1]) / 255)
    assert as_data(ten, MODEL).analysed.fingerprint == split.fingerprint
