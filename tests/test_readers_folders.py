import errno
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe_standard.readers import folders, idx, npz

NAMES = ["zebra", "golf ball", "café", "train", "crane", "crane"]
MODEL = Model(nn.Identity(), class_names=NAMES, class_aliases={"n0042": 1})


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 2), "red").save(root / name, "PNG")
    return root


def labelled(split):
    return dict(zip(split.paths, split.labels.tolist(), strict=True))


def shown(tmp_path, image, name="a.png", model=MODEL, **options):
    image.save(tmp_path / name, **options)
    return folders.read(tmp_path / name, model).analysed.read(0)


def test_class_folders_map_to_the_models_classes(tmp_path):
    expected = {
        "005/a.png": 5,
        "Cafe\u0301/my é.JPEG": 2,
        "Golf_Ball/deep/a.png": 1,
        "N0042/a.png": 1,
        "train/a.png": 3,
        "zebra/a.png": 0,
    }
    write(tmp_path, *expected, ".ipynb_checkpoints/a.png", "zebra/._a.png", "__MACOSX/a.png")
    write(tmp_path, "zebra/Thumbs.db", ".DS_Store", "metadata.csv")
    data = folders.read(tmp_path, MODEL)
    assert list(labelled(data.analysed).items()) == list(expected.items())
    assert data.training is None and not data.notes


@pytest.mark.parametrize("held_out", ["val", "Test", "valid", "validation", "eval"])
def test_the_held_out_split_is_analysed(tmp_path, held_out):
    data = folders.read(write(tmp_path, "train/zebra/a.png", f"{held_out}/café/b.png"), MODEL)
    assert labelled(data.analysed) == {f"{held_out}/café/b.png": 2}
    assert labelled(data.training) == {"train/zebra/a.png": 0}


@pytest.mark.parametrize(("name", "cause"), [("zebar", "nearest: 'zebra'"), ("Crane", "ambiguous")])
def test_a_class_map_settles_other_names(tmp_path, name, cause):
    write(tmp_path, f"{name}/a.png", "zebra/a.png", "2/a.png")
    with pytest.raises(RayprobeError, match=f"{cause}.*class_map="):
        folders.read(tmp_path, MODEL)
    mapped = Model(nn.Identity(), class_names=NAMES, class_aliases={name: 4, "ZEBRA": 3, "2": 1})
    assert folders.read(tmp_path, mapped).analysed.labels.tolist() == [1, 4, 3]


def test_numeric_class_names_are_not_mixed_with_indices(tmp_path):
    model = Model(nn.Identity(), class_names=["1", "2"])
    assert folders.read(write(tmp_path, "1/a.png"), model).analysed.labels.tolist() == [0]
    with pytest.raises(RayprobeError, match="'0' is unknown"):
        folders.read(write(tmp_path, "0/a.png"), model)


def test_the_fingerprint_follows_the_files(tmp_path):
    first = folders.read(write(tmp_path, "a.png"), MODEL).analysed
    assert first.labels is None
    assert folders.read(tmp_path, MODEL).analysed.fingerprint == first.fingerprint
    Image.new("RGB", (40, 40)).save(tmp_path / "a.png")
    assert folders.read(tmp_path, MODEL).analysed.fingerprint != first.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,zebra\nb é.png,2\n",
        "\ufeffLabel;File Name\r\n\r\nzebra;a.png\r\n;\r\n2,0;b\xa0é.png\r\n",
        "My labels\n\nimage_id\tclass\na\tZebra\nB É\t2.0\n",
        'b é.png, "café"\nC:\\photos\\a.png,0\n',
    ],
)
@pytest.mark.parametrize("target", ["", "mine.csv"])
def test_tables_as_people_save_them(tmp_path, text, target):
    (write(tmp_path, "a.png", "b é.png") / "mine.csv").write_bytes(text.encode())
    data = folders.read(tmp_path / target, MODEL)
    assert labelled(data.analysed) == {"a.png": 0, "b é.png": 2}
    assert not data.notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.png,café".encode("cp1252"), "UTF-8"),
        (b"picture,kind\na.png,0", "columns 'file' and 'label'"),
        (b"file,label\na.png,0\na.png,1", "Line 3"),
        (b"file,label\na.png,golf,ball", "Line 2"),
        (b"file,label\nb.png,0", "names no picture"),
        (b"file,label\na.png,", "label column .* is empty"),
    ],
)
def test_faulty_tables_name_the_cause(tmp_path, content, message):
    (write(tmp_path, "a.png") / "labels.csv").write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        folders.read(tmp_path, MODEL)


def test_gaps_between_table_and_folder_are_reported(tmp_path):
    write(tmp_path, "images/a.png", "images/b.png")
    (tmp_path / "labels.csv").write_text("file,label\na.png,1\ngone.png,0")
    data = folders.read(tmp_path, MODEL)
    assert labelled(data.analysed) == {"images/a.png": 1, "images/b.png": -1}
    assert [(one.kind, one.may_flatter) for one in data.doubts] == [
        ("incomplete", True),
        ("unlabelled", True),
    ]
    assert "gone.png" in data.doubts[0].text and "b.png" in data.doubts[1].text
    assert not folders.read(tmp_path, MODEL, incomplete=True).doubts[0].may_flatter


def test_each_split_may_have_its_table(tmp_path):
    write(tmp_path, "train/1.png", "val/1.png")
    (tmp_path / "train.csv").write_text("id,label\n1,0")
    (tmp_path / "val.csv").write_text("id,label\n1.0,2")
    data = folders.read(tmp_path, MODEL)
    assert (labelled(data.training), labelled(data.analysed)) == (
        {"train/1.png": 0},
        {"val/1.png": 2},
    )
    assert labelled(folders.read(tmp_path / "val.csv", MODEL).analysed) == {"val/1.png": 2}


@pytest.mark.parametrize(
    ("image", "name", "pixel"),
    [
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "a.jpg", [255, 0, 0]),
        (Image.new("L", (2, 2), 51), "a.png", [51]),
        (Image.new("RGB", (2, 2), "red").convert("P"), "a.gif", [255, 0, 0]),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 51)), "a.png", [204, 204, 204]),
        (Image.new("LA", (2, 2), (0, 0)), "a.png", [255]),
        (Image.fromarray(np.full((2, 2), 51 * 257, np.uint16)), "a.png", [51]),
        (Image.fromarray(np.full((2, 2), 51 * 257, ">u2")), "a.tif", [51]),
    ],
)
def test_pictures_are_what_a_viewer_shows(tmp_path, image, name, pixel):
    assert (shown(tmp_path, image, name)[:, 0, 0] * 255).tolist() == pytest.approx(pixel, abs=1)


def test_exif_rotation_is_applied(tmp_path):
    pixels, exif = np.array([[0, 51, 102], [153, 204, 255]], np.uint8), Image.Exif()
    exif[0x0112] = 6
    upright = torch.tensor(np.rot90(pixels, -1).copy())[None] / 255
    assert torch.equal(shown(tmp_path, Image.fromarray(pixels), exif=exif), upright)


@pytest.mark.parametrize(
    ("entries", "turned"),
    [
        ([(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")], True),  # The resolution is text.
        ([(0x010F, 11, 1, b"\0\0\x80?"), (0x0112, 3, 1, b"\6")], True),  # The make is a float.
        ([(0x0112, 3, 1, b"\6"), (0x8769, 2, 2, b"x")], True),  # A pointer is text.
        ([(0x0112, 2, 2, b"6")], True),
        ([(0x0112, 1, 1, b"\6")], True),
        ([(0x0112, 2, 3, b"up")], False),
    ],
)
def test_a_mistyped_exif_tag_does_no_harm(tmp_path, entries, turned):
    tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)
    image = Image.linear_gradient("L").resize((16, 8))
    plain = shown(tmp_path, image, "a.jpg")
    assert torch.equal(shown(tmp_path, image, "a.jpg", exif=exif), plain.rot90(-turned, (1, 2)))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(tmp_path, name, orientation):
    image = Image.fromarray(np.array([[0, 51, 102], [153, 204, 255]], np.uint8))
    image.getexif()[0x0112] = orientation
    upright = torch.tensor(np.asarray(ImageOps.exif_transpose(image)))[None] / 255
    assert torch.equal(shown(tmp_path, image, name, exif=image.getexif()), upright)


def test_pictures_take_the_models_shape(tmp_path):
    model = Model(nn.Identity(), input_shape=(1, 5, 7))
    assert torch.equal(
        shown(tmp_path, Image.new("RGB", (9, 9), "white"), model=model), torch.ones(1, 5, 7)
    )
    with pytest.raises(RayprobeError, match="holds pictures"):
        folders.read(tmp_path, Model(nn.Identity(), input_shape=(20,)))


def test_bad_pictures_fail_alone_and_by_name(tmp_path):
    png = (write(tmp_path, "good.png") / "good.png").read_bytes()
    sizes = {"huge": (10_000, 10_000), "vast": (10**6, 10**6), "strip": (60_000, 1)}
    for name, size in sizes.items():
        header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
        checksum = struct.pack(">I", zlib.crc32(header))
        (tmp_path / f"{name}.png").write_bytes(png[:12] + header + checksum + png[33:])
    (tmp_path / "cut.png").write_bytes(png[:45])
    (tmp_path / "text.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    split = folders.read(tmp_path, MODEL).analysed
    causes = {"huge": "pixels", "vast": "pixels", "strip": "side", "cut": "trunc", "text": "format"}
    for name, cause in causes.items():
        with pytest.raises(RayprobeError, match=f"{name}.png: .*{cause}"):
            split.read(split.paths.index(f"{name}.png"))
    assert split.read(split.paths.index("good.png")).shape == (3, 2, 4)


def test_too_many_pictures_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_PICTURES", 1)
    with pytest.raises(RayprobeError, match="more than 1 pictures"):
        folders.read(write(tmp_path, "a.png", "b.png"), MODEL)


@pytest.mark.parametrize(
    ("name", "target", "owners"),
    [
        ("a-idx3-ubyte.png", "", [folders]),
        ("set.npz/a.png", "set.npz", [folders]),
        ("a.npz", "", [folders]),
        ("a.NPZ", "a.NPZ", [npz]),
        ("t10k-images.idx3-ubyte", "", [idx]),
        ("a.idx.gz", "a.idx.gz", [idx]),
        ("a.md", "a.md", []),
        ("a.png", "absent.npz", []),
    ],
)
def test_at_most_one_reader_claims_a_path(tmp_path, name, target, owners):
    def claims(reader):
        try:
            return reader.read(tmp_path / target, MODEL) is not None
        except RayprobeError:
            return True

    write(tmp_path, name)
    assert list(filter(claims, (folders, npz, idx))) == owners


@pytest.mark.parametrize("target", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("test", "file,label\ntrain/0.png,2\ntest/1.png,1"),
        ("test", "file,label\n/data/Train/0.png,2\n/data/test/1.png,1"),
        ("test/images", "file,label\ntrain/images/0.png,2\ntest/images/1.png,1"),
        ("val2017", "file,label\ntrain2017/0.png,2\n1.png,1"),
        ("test", "file,label,split\n0.png,2,train\n1.png,2,train\n1.png,1,test"),
        ("train", "file,label,split\n0.png,2,test\n1.png,2,test\n1.png,1,train"),
        ("cats", "file,label\ndogs/0.png,2\ncats/1.png,1"),
    ],
)
def test_rows_for_another_folder_label_nothing_here(tmp_path, folder, text, target):
    write(tmp_path, f"{folder}/0.png", f"{folder}/1.png", "dogs/0.png")
    (tmp_path / folder / "labels.csv").write_text(text)
    data = folders.read(tmp_path / folder / target, MODEL)
    assert {"0.png": -1} | labelled(data.analysed) == {"0.png": -1, "1.png": 1}
    assert "0.png' (line 2" in str([*data.notes, *data.doubts][0]) and data.training is None
    assert any(one.kind == "incomplete" for one in data.doubts) == (folder == "cats")


def test_each_splits_own_table_keeps_to_its_pictures(tmp_path):
    write(tmp_path, "train/0.png", "test/0.png")
    (tmp_path / "test/labels.csv").write_text("file,label\ntrain/0.png,2")
    with pytest.raises(RayprobeError, match="names no picture"):
        folders.read(tmp_path, MODEL)
    (tmp_path / "test/labels.csv").write_text("file,label\ntrain/0.png,2\ntest/0.png,1")
    assert labelled(folders.read(tmp_path, MODEL).analysed) == {"test/0.png": 1}


@pytest.mark.parametrize("target", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("held_out", "training"),
    [("a.png", "b.png"), ("test/0.png", "train/0.png"), ("train/a.png", "train/b.png")],
)
def test_a_split_column_is_used(tmp_path, held_out, training, target):
    write(tmp_path, held_out, training)
    text = "file,label,split\n{},1,Test\n{},2,train"
    (tmp_path / "labels.csv").write_text(text.format(held_out[-5:], training[-5:]))
    data = folders.read(tmp_path / target, MODEL)
    assert (labelled(data.analysed), labelled(data.training)) == ({held_out: 1}, {training: 2})
    assert folders.read(tmp_path / target, MODEL, split="all").analysed.size == 2
    alone = folders.read(tmp_path / target, MODEL, split="train")
    assert alone.analysed.paths[-1] == training and alone.training is None


def test_a_table_called_eval_may_list_the_test_pictures(tmp_path):
    (write(tmp_path, "test/a.png") / "eval.csv").write_text("file,label\na.png,1")
    assert labelled(folders.read(tmp_path / "eval.csv", MODEL).analysed) == {"test/a.png": 1}


def test_options_name_the_columns_and_the_split(tmp_path):
    write(tmp_path, "train/zebra/a.png", "val/zebra/b.png", "test/café/c.png")
    chosen = folders.read(tmp_path, MODEL, split="test")
    assert labelled(chosen.analysed) == {"test/café/c.png": 2} and chosen.training.size == 1
    with pytest.raises(RayprobeError, match="no split 'other'"):
        folders.read(tmp_path, MODEL, split="other")
    (tmp_path / "t.csv").write_text("photo,kind\nb,3")
    named = folders.read(tmp_path / "t.csv", MODEL, file="photo", label="kind")
    assert labelled(named.analysed) == {"val/zebra/b.png": 3}


def test_a_folder_that_vanishes_is_a_passing_fault(tmp_path):
    folder = write(tmp_path / "pictures", "a.png")
    split = folders.read(folder, MODEL).analysed
    folder.rename(tmp_path / "away")
    with pytest.raises(RayprobeError) as failure:
        split.read(0)
    (tmp_path / "away").rename(folder)
    assert failure.value.__cause__.errno == errno.ENOENT
    assert split.read(0)[:, 0, 0].tolist() == [1, 0, 0]
    assert folders.read(folder, MODEL).analysed.fingerprint == split.fingerprint


def test_folders_with_a_split_among_their_words_are_splits(tmp_path):
    model = Model(nn.Identity(), class_names=["bullet train", "test tube", "cat"])
    for name in (
        "a/seg_train/cat",
        "a/seg_test/test_tube",
        "b/bullet_train",
        "b/test_tube",
        "b/cat",
    ):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (2, 2), 200).save(tmp_path / name / "0.png")
    data = folders.read(tmp_path / "a", model)
    assert (data.analysed.labels.tolist(), data.training.labels.tolist()) == ([1], [2])
    assert folders.read(tmp_path / "a", model, split="train").analysed.labels.tolist() == [2]
    assert folders.read(tmp_path / "b", model).analysed.labels.tolist() == [0, 2, 1]
