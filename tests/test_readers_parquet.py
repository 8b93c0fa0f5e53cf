import errno
import io
import json

import pandas as pd
import pytest
from PIL import Image
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data
from rayprobe_standard.readers import parquet, spool

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
parquet_pictures = pytest.importorskip("rayprobe_standard.readers.parquet_pictures")

MODEL = Model(nn.Identity(), class_names=["cat", "dog", "fox"], bounds=(0, 255))


def png(level):
    Image.new("L", (2, 2), level).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write(file, levels, labels, names=None, **more):
    """As the Hub stores pictures. Each is one shade of grey, by which it is recognised."""
    images = [{"bytes": png(v) if isinstance(v, int) else v, "path": None} for v in levels]
    table = pa.table({"img": images, "label": labels, **more})
    about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    file.parent.mkdir(parents=True, exist_ok=True)
    table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
    pq.write_table(table, file, row_group_size=3)
    return file


def shades(split, order=None):
    return [int(split.read(i).max()) for i in order or range(split.size)]


@pytest.fixture(params=["small groups", "large groups"])
def either_size(request, monkeypatch):
    monkeypatch.setattr(parquet_pictures, "_PICTURES_AT_ONCE", 1)
    if request.param == "large groups":
        monkeypatch.setattr(parquet_pictures, "MAX_GROUP_BYTES", 0)


def test_pictures_are_read_in_any_order(tmp_path, either_size):
    data = as_data(write(tmp_path / "a.parquet", range(100, 108), [0, 1] * 4), MODEL)
    order = [7, 0, 4, 1, 6, 3, 2, 5, 0]
    assert shades(data.analysed, order) == [100 + i for i in order]
    assert data.analysed.labels.tolist() == [0, 1] * 4 and not data.notes
    assert data.analysed.paths[7] == "a.parquet row 7"


@pytest.mark.parametrize(
    "pattern", ["data/{}-0000{}-of-00002.parquet", "plain/{}/000{}.parquet", "my_{}_{}.PARQUET"]
)
def test_shards_are_sorted_into_splits(tmp_path, pattern):
    write(tmp_path / pattern.format("train", 0), [100], [0])
    write(tmp_path / pattern.format("train", 1), [101, 102], [1, 2])
    write(tmp_path / pattern.format("validation", 0), [103], [2])
    write(tmp_path / pattern.format("test", 0), [104], [-1])
    data = as_data(tmp_path, MODEL)
    assert (shades(data.analysed), shades(data.training)) == ([103], [100, 101, 102])
    assert data.training.labels.tolist() == [0, 1, 2] and "'test'" in data.notes[0]
    unlabelled = as_data(f"{tmp_path}:split=test", MODEL).analysed
    assert shades(unlabelled) == [104] and unlabelled.labels is None


@pytest.mark.parametrize(("room", "most"), [(2**20, 6), (0, 27)])
def test_a_shuffled_order_does_not_read_a_group_for_every_row(tmp_path, monkeypatch, room, most):
    split = as_data(write(tmp_path / "a.parquet", range(100, 109), [0] * 9), MODEL).analysed
    whole, calls = pq.ParquetFile.iter_batches, []
    monkeypatch.setattr(spool, "MAX_OPTIONAL_BYTES", room)
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: calls.append(a) or whole(*a, **k)
    )
    order = [3, 6, 0, 4, 7, 1, 5, 8, 2] * 3
    assert shades(split, order) == [100 + i for i in order]
    assert most - 3 <= len(calls) <= most


def test_a_split_column_and_plain_bytes(tmp_path):
    columns = {"scan": [png(100), png(101)], "kind": ["Fox", "cat"], "split": ["train", "test"]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    data = as_data(f"{tmp_path}/a.parquet:label=kind", MODEL)
    assert (shades(data.analysed), data.analysed.labels.tolist()) == ([101], [0])
    assert (shades(data.training), data.training.labels.tolist()) == ([100], [2])


MANY = [f"class {i}" for i in range(20)]


@pytest.mark.parametrize(
    ("listed", "known", "expected", "noted"),
    [
        (["fox", "cat"], ["cat", "dog", "fox"], [2, 0], False),
        (["dog, Canis familiaris", "true cat, cat"], ["cat", "dog"], [1, 0], False),
        (["crane", "crane2", *MANY], ["crane bird", "crane", *MANY], [0, 1], True),
        (["cat", "dog"], None, [0, 1], True),
        (["0", "1"], None, [0, 1], False),
    ],
)
def test_listed_names_decide_the_classes(tmp_path, listed, known, expected, noted):
    file = write(tmp_path / "a.parquet", [99] * 3, [0, 1, -1], listed)
    data = as_data(file, Model(nn.Identity(), class_names=known))
    assert data.analysed.labels.tolist() == [*expected, -1]
    assert any("by name" in note for note in data.notes) == noted


def test_names_that_disagree_ask_for_a_map(tmp_path):
    file = write(tmp_path / "a.parquet", [99] * 2, [0, 2], ["dog", "cat", "wolf"])
    with pytest.raises(RayprobeError, match=r"'wolf' is unknown.*--class-map"):
        as_data(file, MODEL)
    mapped = Model(nn.Identity(), class_names=MODEL.class_names, class_aliases={"wolf": 2})
    assert as_data(file, mapped).analysed.labels.tolist() == [1, 2]


def test_a_bad_picture_fails_alone(tmp_path, either_size):
    split = as_data(write(tmp_path / "a.parquet", [b"junk", None, 99], [0] * 3), MODEL).analysed
    for row, cause in enumerate(["damaged", "no picture"]):
        with pytest.raises(RayprobeError, match=f"row {row}.*{cause}"):
            split.read(row)
    assert shades(split, [2]) == [99]


def test_a_folder_that_vanishes_is_a_passing_fault(tmp_path, either_size):
    folder = write(tmp_path / "set/a.parquet", range(100, 106), [0] * 6).parent
    split = as_data(folder, MODEL).analysed
    folder.rename(tmp_path / "away")
    with pytest.raises(RayprobeError) as failure:
        split.read(4)
    (tmp_path / "away").rename(folder)
    assert failure.value.__cause__.errno == errno.ENOENT
    assert shades(split, [4, 0]) == [104, 100]
    assert as_data(folder, MODEL).analysed.fingerprint == split.fingerprint


def test_a_read_that_fails_halfway_leaves_nothing_behind(tmp_path, either_size, monkeypatch):
    split = as_data(write(tmp_path / "a.parquet", range(100, 109), [0] * 9), MODEL).analysed
    whole = pq.ParquetFile.iter_batches

    def halfway(*arguments, **options):
        yield next(whole(*arguments, **options))
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(RayprobeError) as failure:
        patch.setattr(pq.ParquetFile, "iter_batches", halfway)
        split.read(3)
    assert failure.value.__cause__.errno == errno.EIO
    assert shades(split, [8, 3, 5, 1]) == [108, 103, 105, 101]


def test_features_are_read_as_from_a_csv_file(tmp_path):
    frame = pd.DataFrame(
        {"a": [1.5, 2.5], "wet": [True, False], "town": ["x", "y"], "kind": ["dog", "cat"]},
        index=pd.Index([7, 3], name="visit"),
    ).astype({"kind": "category"})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = as_data(f"{tmp_path}/t.parquet:label=kind", MODEL)
    split = data.analysed
    assert split.feature_names == ["a", "wet"] and split.labels.tolist() == [1, 0]
    assert [split.read(i).tolist() for i in (0, 1)] == [[1.5, 1], [2.5, 0]]
    assert "'visit'" in data.notes[0] and "'town'" in data.notes[1]
    assert split.fingerprint == as_data(f"{tmp_path}/t.csv:label=kind", MODEL).analysed.fingerprint


def test_features_keep_their_rows_across_groups_and_blocks(tmp_path):
    frame = pd.DataFrame(
        {"a": range(0, 120_000, 2), "b": range(0, -60_000, -1), "y": [0, 1] * 30_000}
    )
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=7_000)
    split = as_data(tmp_path / "t.parquet", MODEL).analysed
    for row in (0, 7_001, 25_000, 59_999):
        assert split.read(row).tolist() == [2 * row, -row] and split.labels[row] == row % 2


def test_shards_of_features_are_matched_by_column_name(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [2], "y": [0]}), tmp_path / "test.parquet")
    pq.write_table(pa.table({"y": [1, 1], "b": [4, None], "a": [3, 5]}), tmp_path / "train.parquet")
    data = as_data(tmp_path, MODEL)
    assert (data.analysed.read(0).tolist(), data.training.read(0).tolist()) == ([1, 2], [3, 4])
    assert "train.parquet row 1" in data.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "not Parquet"), (b"PAR1 cut", "damaged"), (b"version https://git-lfs.", "git lfs pull")],
)
def test_a_damaged_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "a.parquet").write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        as_data(tmp_path / "a.parquet", MODEL)


@pytest.mark.parametrize(
    ("other", "changes", "message"),
    [
        ("two/test-00000-of-00001.parquet", {}, "several data sets: one, two"),
        ("one/train-00000-of-00001.parquet", {"extra": [1]}, "differ in 'extra'"),
        ("one/train-00000-of-00001.parquet", {"names": ["dog", "cat"]}, "classes differently"),
    ],
)
def test_shards_that_do_not_belong_together_are_refused(tmp_path, other, changes, message):
    write(tmp_path / "one/test-00000-of-00001.parquet", [99], [0], ["cat", "dog"])
    write(tmp_path / other, [99], [0], **changes)
    with pytest.raises(RayprobeError, match=message):
        as_data(tmp_path, MODEL)


def test_pictures_beside_a_parquet_file_are_the_data_unless_it_is_a_shard(tmp_path):
    (tmp_path / "a.png").write_bytes(png(50))
    file = write(tmp_path / "metadata.parquet", [99], [0])
    assert shades(as_data(tmp_path, MODEL).analysed) == [50]
    file.rename(tmp_path / "test-00000-of-00001.parquet")
    assert shades(as_data(tmp_path, MODEL).analysed) == [99]


def test_without_pyarrow_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "find_spec", lambda name: None)
    with pytest.raises(RayprobeError, match=r'pip install "rayprobe\[parquet\]"'):
        as_data(write(tmp_path / "a.parquet", [99], [0]), MODEL)
