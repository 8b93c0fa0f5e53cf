import errno
import io
import json

import pandas as pd
import pytest
from PIL import Image
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data
from rayprobe_standard.readers import parquet

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
picture_store = pytest.importorskip("rayprobe_standard.readers.picture_store")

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


@pytest.fixture(params=["streamed", "copied"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(picture_store, "_PICTURES_AT_ONCE", 1)
    if request.param == "copied":
        monkeypatch.setattr(picture_store, "_STREAMS_BEFORE_A_COPY", 0)


def test_pictures_are_read_in_any_order(tmp_path, either_way):
    data = as_data(write(tmp_path / "a.parquet", range(100, 108), [0, 1] * 4), MODEL)
    order = [7, 0, 4, 1, 6, 3, 2, 5, 0]
    assert shades(data.analysed, order) == [100 + i for i in order]
    assert data.analysed.labels.tolist() == [0, 1] * 4 and not data.notes
    assert data.analysed.paths[7] == "a.parquet row 7"


@pytest.mark.parametrize(
    "pattern", ["data/{}-0000{}-of-0000{}.parquet", "plain/{}/000{}.parquet", "my_{}_{}.PARQUET"]
)
def test_shards_are_sorted_into_splits(tmp_path, pattern):
    write(tmp_path / pattern.format("train", 0, 2), [100], [0])
    write(tmp_path / pattern.format("train", 1, 2), [101, 102], [1, 2])
    write(tmp_path / pattern.format("validation", 0, 1), [103], [2])
    write(tmp_path / pattern.format("test", 0, 1), [104], [-1])
    data = as_data(tmp_path, MODEL)
    assert (shades(data.analysed), shades(data.training)) == ([103], [100, 101, 102])
    assert data.training.labels.tolist() == [0, 1, 2] and "'test'" in data.notes[0]
    unlabelled = as_data(f"{tmp_path}:split=test", MODEL).analysed
    assert shades(unlabelled) == [104] and unlabelled.labels is None


@pytest.fixture
def costs(tmp_path, monkeypatch):
    """Reads two groups of 100 pictures in some order. Gives the streams begun and bytes copied."""
    monkeypatch.setattr(picture_store, "_PICTURES_AT_ONCE", 2)
    images = [png(level) for level in range(50, 250)]
    pq.write_table(pa.table({"img": images}), tmp_path / "a.parquet", row_group_size=100)
    disk = tmp_path / "copies"
    monkeypatch.setattr(picture_store.tempfile, "TemporaryFile", lambda: disk.open("w+b", 0))

    def costs(order):
        split = as_data(tmp_path / "a.parquet", MODEL).analysed
        stream, streams = pq.ParquetFile.iter_batches, []
        monkeypatch.setattr(
            pq.ParquetFile, "iter_batches", lambda *a, **k: streams.append(a) or stream(*a, **k)
        )
        assert shades(split, order) == [50 + row for row in order]
        return len(streams), disk.stat().st_size

    return costs


def test_a_few_pictures_are_fetched_once_and_nothing_is_copied(costs):
    assert costs([170, 30, 120, 90, 60] * 4) == (5, 0)


def test_a_pass_from_front_to_back_copies_nothing(costs):
    assert costs(range(200)) == (1, 0)


SHUFFLED = [row * 77 % 200 for row in range(200)]


def test_a_shuffled_order_does_not_read_a_group_for_every_row(costs):
    streams, copied = costs(SHUFFLED)
    assert streams <= 2 * (picture_store._STREAMS_BEFORE_A_COPY + 1) and copied


def test_without_room_nothing_is_copied(costs, monkeypatch):
    monkeypatch.setattr(picture_store, "MAX_COPIED_BYTES", 0)
    assert costs(SHUFFLED)[1] == 0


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
    with pytest.raises(RayprobeError, match=r"'wolf' is unknown.*class_map="):
        as_data(file, MODEL)
    mapped = Model(nn.Identity(), class_names=MODEL.class_names, class_aliases={"wolf": 2})
    assert as_data(file, mapped).analysed.labels.tolist() == [1, 2]


def test_a_bad_picture_fails_alone(tmp_path, either_way):
    split = as_data(write(tmp_path / "a.parquet", [b"junk", None, 99], [0] * 3), MODEL).analysed
    for row, cause in enumerate(["damaged", "no picture"]):
        with pytest.raises(RayprobeError, match=f"row {row}.*{cause}"):
            split.read(row)
    assert shades(split, [2]) == [99]


def test_a_folder_that_vanishes_is_a_passing_fault(tmp_path, either_way):
    folder = write(tmp_path / "set/a.parquet", range(100, 106), [0] * 6).parent
    split = as_data(folder, MODEL).analysed
    folder.rename(tmp_path / "away")
    with pytest.raises(RayprobeError) as failure:
        split.read(4)
    (tmp_path / "away").rename(folder)
    assert failure.value.__cause__.errno == errno.ENOENT
    assert shades(split, [4, 0]) == [104, 100]
    assert as_data(folder, MODEL).analysed.fingerprint == split.fingerprint


def test_a_read_that_fails_halfway_leaves_nothing_behind(tmp_path, either_way, monkeypatch):
    split = as_data(write(tmp_path / "a.parquet", range(100, 109), [0] * 9), MODEL).analysed
    whole = pq.ParquetFile.iter_batches

    def halfway(*arguments, **options):
        yield next(whole(*arguments, **options))
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(RayprobeError) as failure:
        patch.setattr(pq.ParquetFile, "iter_batches", halfway)
        split.read(5)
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
    assert "train.parquet row 1" in data.doubts[0].text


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


def shards(root, *names):
    for level, name in enumerate(names, 100):
        write(root / f"{name}.parquet", [level], [0])
    return root


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["test-00000-of-00003", "test-00002-of-00003"], "test-00001-of-00003"),
        (["d/test-00000-of-00003-ab", "d/test-00001-of-00003-cd"], "d/test-00002-of-00003"),
        (["data-00001-of-00003", "data-00003-of-00003"], "data-00002-of-00003"),
        (["test/0000", "test/0002"], "test/0001"),
    ],
)
def test_a_missing_shard_stops_the_run_unless_it_is_allowed(tmp_path, names, missing):
    with pytest.raises(RayprobeError, match=f"lacks shards: {missing}\\. .*:incomplete=true"):
        as_data(shards(tmp_path, *names), MODEL)
    data = as_data(f"{tmp_path}:incomplete=true", MODEL)
    assert shades(data.analysed) == [100, 101] and missing in data.doubts[0].text
    assert not data.doubts[0].may_flatter
    assert not as_data(tmp_path / f"{names[0]}.parquet", MODEL).notes


def test_shards_may_count_from_one_and_those_for_probes_may_be_missing(tmp_path):
    shards(tmp_path, "test-00001-of-00002", "test-00002-of-00002", "train-00000-of-00002")
    (note,) = as_data(tmp_path, MODEL).notes
    assert note.endswith(": train-00001-of-00002.")


@pytest.mark.parametrize("stale", ["test-00001-of-00002", "test-00000-of-00001-ab"])
def test_shards_of_two_uploads_are_refused(tmp_path, stale):
    with pytest.raises(RayprobeError, match="several versions"):
        as_data(shards(tmp_path, "test-00000-of-00001", stale), MODEL)


@pytest.mark.parametrize(
    ("held_out", "training", "options", "note"),
    [
        ("partial-validation", "partial-train", "", "only the first part"),
        ("default/test", "default/partial-train", "", None),
        ("split=val", "train-part0", "", None),
        ("holdout", "train", ":split=holdout", None),
    ],
)
def test_a_folder_of_training_shards_is_never_analysed(tmp_path, held_out, training, options, note):
    shards(tmp_path, f"{held_out}/0000", f"{training}/0000")
    data = as_data(f"{tmp_path}{options}", MODEL)
    assert (shades(data.analysed), shades(data.training)) == ([100], [101])
    assert note in data.doubts[0].text and data.doubts[0].may_flatter if note else not data.doubts


def test_folders_that_are_joined_are_named(tmp_path):
    data = as_data(shards(tmp_path, "fit/0000", "holdout/0000"), MODEL)
    assert "fit/, holdout/ are read as one split" in data.doubts[0].text
    assert data.doubts[0].may_flatter and not as_data(f"{tmp_path}:split=all", MODEL).doubts


@pytest.mark.parametrize(
    ("pattern", "held_out", "options"),
    [
        ("{}/shard-00000-of-00001", "test", ""),
        ("{}/shard-00000-of-00001", "eval", ""),
        ("{}/shard-00000-of-00001", "holdout", ":split=holdout"),
        ("data/{}-00000-of-00001", "eval", ""),
        ("data/{}-00000-of-00001", "holdout", ":split=holdout"),
        ("{}", "eval", ""),
    ],
)
def test_splits_are_kept_apart(tmp_path, pattern, held_out, options):
    shards(tmp_path, pattern.format(held_out), pattern.format("train"))
    data = as_data(f"{tmp_path}{options}", MODEL)
    assert (shades(data.analysed), shades(data.training), data.doubts) == ([100], [101], [])


def test_eval_is_not_joined_to_test(tmp_path):
    shards(tmp_path, "test", "eval")
    assert shades(as_data(tmp_path, MODEL).analysed) == [100]
    assert shades(as_data(f"{tmp_path}:split=eval", MODEL).analysed) == [101]


def test_a_stem_that_names_no_split_leaves_it_to_the_column(tmp_path):
    write(tmp_path / "shard-00000-of-00001.parquet", [100, 101], [0, 1], split=["train", "eval"])
    data = as_data(tmp_path, MODEL)
    assert (shades(data.analysed), shades(data.training)) == ([101], [100])
