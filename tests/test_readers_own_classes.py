"""A model that needs a head takes its classes from the data."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data

BACKBONE = Model(nn.Identity(), needs_head=True)
PICTURE = Image.new("L", (2, 2), 200)


def folders(root, held_out, training):
    for split, labels in {"val": held_out, "train": training}.items():
        for number, label in enumerate(labels):
            (root / split / label).mkdir(parents=True, exist_ok=True)
            PICTURE.save(root / split / label / f"{number}.png")
    return root


def rows(held_out, training):
    return [(label, "val") for label in held_out] + [(label, "train") for label in training]


def labels_table(root, held_out, training):
    lines = ["file,label,split"]
    for number, (label, split) in enumerate(rows(held_out, training)):
        PICTURE.save(root / f"{number}.png")
        lines.append(f"{number}.png,{label},{split}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


def features(root, held_out, training):
    lines = [f"0.5,0.25,{label},{split}" for label, split in rows(held_out, training)]
    (root / "t.csv").write_text("\n".join(["a,b,label,split", *lines]))
    return root / "t.csv"


def arrays(root, held_out, training):
    x_test, x_train = np.ones((len(held_out), 2)), np.ones((len(training), 2))
    np.savez(root / "d.npz", x_test=x_test, y_test=held_out, x_train=x_train, y_train=training)
    return root / "d.npz"


def parquet(root, held_out, training, names=None, pictures=True):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    PICTURE.save(content := io.BytesIO(), "PNG")
    about = json.dumps({"info": {"features": {"label": {"names": names}}}})
    for split, labels in {"val": held_out, "train": training}.items():
        inputs = [content.getvalue() if pictures else 0.5] * len(labels)
        table = pa.table({"a": inputs, "label": labels}, metadata={"huggingface": about})
        pq.write_table(table, root / f"{split}.parquet")
    return root


def found(path, model=BACKBONE):
    data = as_data(path, model)
    return data.class_names, data.analysed.labels.tolist(), data.training.labels.tolist()


@pytest.mark.parametrize("write", [folders, labels_table, features, arrays, parquet])
@pytest.mark.parametrize(
    ("held_out", "training", "expected"),
    [
        (["dog", "fox"], ["cat", "fox"], (["cat", "dog", "fox"], [1, 2], [0, 2])),
        (["10", "2"], ["0", "2"], (None, [10, 2], [0, 2])),
    ],
)
def test_both_splits_get_the_same_numbers(tmp_path, write, held_out, training, expected):
    assert found(write(tmp_path, held_out, training)) == expected


@pytest.mark.parametrize("pictures", [True, False])
def test_listed_names_are_sorted_too(tmp_path, pictures):
    path = parquet(tmp_path, [0, -1], [1], ["fox", "cat", "dog"], pictures)
    assert found(path) == (["cat", "dog", "fox"], [2, -1], [0])


def test_cifar_names_its_classes(tmp_path):
    (tmp_path / "batches.meta.txt").write_text("ship\ncat\n")
    (tmp_path / "test_batch.bin").write_bytes(bytes(3073))
    (tmp_path / "data_batch_1.bin").write_bytes(b"\1" + bytes(3072))
    assert found(tmp_path) == (["cat", "ship"], [1], [0])


@pytest.mark.parametrize(
    ("held_out", "training", "expected"),
    [
        (["Cat", "-1", ""], ["cat", "dog"], (["Cat", "dog"], [0, -1, -1], [0, 1])),
        (["a"], ["A", "a"], (["A", "a"], [1], [0, 1])),
        (["90210"], ["10001"], (["10001", "90210"], [1], [0])),
    ],
)
def test_spellings_gaps_and_codes(tmp_path, held_out, training, expected):
    assert found(features(tmp_path, held_out, training)) == expected


def test_names_from_another_file_decide(tmp_path):
    path = features(tmp_path, ["fox"], ["dog"])
    named = replace(BACKBONE, class_names=["cat", "dog", "fox"])
    assert found(path, named) == (["cat", "dog", "fox"], [2], [1])
    assert found(path, replace(named, needs_head=False)) == (None, [2], [1])
    with pytest.raises(RayprobeError, match="'fox' is unknown"):
        found(path, replace(BACKBONE, class_names=["cat", "dog"]))
