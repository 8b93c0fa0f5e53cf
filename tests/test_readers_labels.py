"""Labels under an unknown name are never ignored."""

import io
import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch import nn

from rayprobe import Doubt, Model, RayprobeError
from rayprobe.data.sources import as_data

MODEL = Model(nn.Identity(), class_names=["cat", "dog"])
CLASSES = [0, 1, 1] * 10
X = np.random.default_rng(0).random((30, 2))
PICTURE = Image.new("L", (2, 2), 200)
NONE = Doubt(
    "no-labels",
    "The inputs have no labels, so the model's own class counts as correct.",
    may_flatter=False,
)


def npz(root, **more):
    np.savez(root / "d.npz", x=X, **more)
    return root / "d.npz"


def npz_of_other_names(root, **more):
    np.savez(root / "d.npz", embeddings=X, **more)
    return root / "d.npz"


def csv(root, **more):
    pd.DataFrame({"id": range(30), "a": X[:, 0], **more}).to_csv(root / "t.csv", index=False)
    return root / "t.csv"


def parquet(root, inputs=X[:, 0], **more):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"a": inputs, **more}).to_parquet(root / "t.parquet")
    return root / "t.parquet"


def parquet_pictures(root, **more):
    PICTURE.save(content := io.BytesIO(), "PNG")
    return parquet(root, [content.getvalue()] * 30, **more)


def labels_table(root, **more):
    names = [f"{row:02}.png" for row in range(30)]
    for name in names:
        PICTURE.save(root / name)
    pd.DataFrame({"file": names, **more}).to_csv(root / "labels.csv", index=False)
    return root


TABLES = [csv, parquet, parquet_pictures, labels_table]


@pytest.mark.parametrize("write", [npz, npz_of_other_names, *TABLES])
@pytest.mark.parametrize("values", [CLASSES, [MODEL.class_names[i] for i in CLASSES]])
def test_what_could_be_labels_is_refused_with_the_choices(tmp_path, write, values):
    path = write(tmp_path, outcome=values)
    with pytest.raises(RayprobeError, match=r"but 'outcome' could.*:label=NAME.*:label=none"):
        as_data(path, MODEL)
    named = as_data(f"{path}:label=outcome", MODEL)
    assert named.analysed.labels.tolist() == CLASSES and not named.doubts
    without = as_data(f"{path}:label=none", MODEL)
    assert without.analysed.labels is None and without.doubts == [NONE]


@pytest.mark.parametrize("write", [npz, *TABLES])
def test_a_file_with_nothing_like_labels_is_just_read(tmp_path, write):
    data = as_data(write(tmp_path, weight=X[:, 1]), MODEL)
    assert data.analysed.labels is None and not data.doubts


@pytest.mark.parametrize("write", TABLES)
def test_ids_splits_dates_and_counts_are_no_labels(tmp_path, write):
    more = {"site_id": CLASSES, "split": "test", "seen": "2024-01-05", "n": np.arange(30) * 7}
    assert not as_data(write(tmp_path, **more), MODEL).doubts


def test_a_column_that_the_model_needs_or_that_is_dropped_is_no_label(tmp_path):
    path = csv(tmp_path, smoker=CLASSES)
    assert as_data(path, Model(nn.Identity(), input_shape=(2,))).analysed.labels is None
    assert as_data(f"{path}:drop=smoker", MODEL).analysed.labels is None


@pytest.mark.parametrize("y", [np.eye(2)[CLASSES], np.array(["cat"] * 30, object)])
def test_one_hot_and_pickled_arrays_could_be_labels(tmp_path, y):
    with pytest.raises(RayprobeError, match="but 'y_true' could"):
        as_data(npz(tmp_path, y_true=y, classes=["cat", "dog"]), MODEL)


@pytest.mark.parametrize("name", ["truth", "truth_test"])
def test_one_name_gives_the_labels_of_both_splits(tmp_path, name):
    np.savez(tmp_path / "d.npz", x_test=X[:1], truth_test=[1], x_train=X[:2], truth_train=[0, 1])
    data = as_data(f"{tmp_path}/d.npz:label={name}", MODEL)
    assert (data.analysed.labels.tolist(), data.training.labels.tolist()) == ([1], [0, 1])
    with pytest.raises(RayprobeError, match="no array 'other'"):
        as_data(f"{tmp_path}/d.npz:label=other", MODEL)


def test_a_stray_idx_file_of_labels(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I1B", 0x803, 1, 1, 1, 255))
    (tmp_path / "test-labels-idx1-ubyte").write_bytes(struct.pack(">2I1B", 0x801, 1, 1))
    with pytest.raises(RayprobeError, match="but 'test-labels-idx1-ubyte' could"):
        as_data(tmp_path, MODEL)
    named = as_data(f"{tmp_path}:label=test-labels-idx1-ubyte", MODEL)
    assert named.analysed.labels.tolist() == [1]
    assert as_data(f"{tmp_path}:label=none", MODEL).doubts == [NONE]


@pytest.mark.parametrize("write", [npz, *TABLES])
def test_inputs_without_a_label_among_others_may_flatter(tmp_path, write):
    (doubt,) = as_data(write(tmp_path, label=[-1, 1] * 15), MODEL).doubts
    assert (doubt.kind, doubt.may_flatter) == ("unlabelled", True) and "15 of 30" in doubt.text
