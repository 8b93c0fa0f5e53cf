import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data
from rayprobe_standard.readers import feature_csv, features, folders, sheets

MODEL = Model(nn.Linear(2, 2), input_shape=(2,), class_names=["no", "sí"])
SHAPELESS = Model(nn.Linear(2, 2))
VALUES = [[1.5, -2.0], [1234.25, 0.125]]


@pytest.fixture
def read(tmp_path):
    def read(text, options="", model=MODEL):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return as_data(f"{tmp_path / 't.csv'}{':' * bool(options)}{options}", model)

    return read


def told(data):
    return " ".join(map(str, [*data.notes, *data.doubts]))


def rows(split):
    return [split.read(i).tolist() for i in range(split.size)]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,-2,sí\n1234.25,.125,no\n",
        "\ufeffa;b;Label\r\n\r\n1,5;-2;sí\r\n;;\r\n1.234,25;0,125;no\r\n;;\r\n",
        "sep=;\na;b;label\n1,5;−2;1,0\n1\xa0234,25;1,25E-1;0,0",
        "a\tb\tlabel\r1.5\t-2\t1\r1'234.25\t0.125\t0",
        'Report 2024,,,\n,,,\nSizes,,Outcome,\na, b, class,\n"1,5", -2, SÍ,\n"1234,25","0,125",no,',
        '# Exported: 2024-01-10\nRows:,2\nlabel,a,b\nsi\u0301,1.5,-2\nno,"1,234.25",0.125\n',
        "# a,b,label\n1.5e+00,-2.0e+00,1.000e+00\n1.23425e+03,1.25e-01,0.000e+00\n",
        "```csv\na,b,y\n１.５,-2,1\n1234.25,0.125,0\n```\n",
    ],
)
def test_a_table_as_people_save_it_is_the_clean_table(read, text):
    clean = read("a,b,label\n1.5,-2,1\n1234.25,0.125,0").analysed.fingerprint
    data = read(text)
    assert rows(data.analysed) == VALUES and data.analysed.labels.tolist() == [1, 0]
    assert data.analysed.feature_names == ["a", "b"]
    assert data.analysed.fingerprint == clean and not told(data)


@pytest.mark.parametrize("model", [MODEL, SHAPELESS])
@pytest.mark.parametrize(
    "name",
    ["", "Unnamed: 0", "ID", "patient_id", "PassengerId", "index", "customerid", "Sl.No", "S. No."],
)
def test_an_identifier_is_no_feature(read, name, model):
    data = read(f"{name},a,b,label\n7,1.5,-2,1\n3,1234.25,0.125,0", model=model)
    assert rows(data.analysed) == VALUES and "identify rows" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "options", "labels", "note"),
    [
        ("a,b,result\n1.5,-2,sí\n1234.25,0.125,no", "label=Result", [1, 0], None),
        ("a,label\n1.5,-2\n1234.25,0.125", "label=none", None, "no labels"),
        ("x,y\n1.5,-2\n1234.25,0.125", "", None, "No labels"),
        ("a,c,d e,b,y\n1.5,9,9,-2,1\n1234.25,9,9,0.125,0", "drop=c,d e,label=y", [1, 0], None),
        ("b,c,id,y\n-2,9,1.5,1\n0.125,9,1234.25,0", "features=(id,b)", [1, 0], None),
        ("1.5,-2,1\n1234.25,0.125,0", "label=3", [1, 0], None),
        ("1.5,-2\n1234.25,0.125", "", None, "no header"),
        ("400,410,kind\n1.5,-2,1\n1234.25,0.125,0", "label=kind", [1, 0], None),
        ("0,1,2\n1.5,-2,1\n1234.25,0.125,0", "label=2", [1, 0], None),
        ("a,b,y,note\n1.5,-2,1,ok\n1234.25,0.125,0,", "", [1, 0], "'note'"),
        ("a,b,y\n1.5,-2,1\n1234.25,0.125,\n", "", [1, -1], "1 of 2 inputs"),
        ("a,b,y\n1.5,-2,1\n1234.25,0.125,0\n1235.75,-1.875,Total", "", [1, 0], "totals"),
        ("day,a,b,y\n05.01.2024,1.5,-2,1\n6.1.24,1234.25,0.125,0", "", [1, 0], "'day'"),
        ("date,b,y\n1.5,-2,１\n1234.25,0.125,0", "", [1, 0], "may be dates"),
        ("file,a,b,y\n1.png,1.5,-2,1\n2.png,1234.25,0.125,0", "", [1, 0], "'file'"),
    ],
)
def test_columns_get_their_roles(read, text, options, labels, note):
    data = read(text, options)
    found = data.analysed.labels
    assert rows(data.analysed) == VALUES and (None if found is None else found.tolist()) == labels
    assert note in told(data) if note else not told(data)


def test_ambiguous_numbers_are_never_guessed_silently(read):
    text = "a;b;y\n1.234;5;0\n"
    with pytest.raises(RayprobeError, match=r"Line 2 .* '1.234'.*:decimal=point"):
        read(text)
    assert rows(read(text, "decimal=comma").analysed) == [[1234, 5]]
    assert rows(read(text, "decimal=point").analysed) == [pytest.approx([1.234, 5])]
    assert rows(read(text.replace(";", ",")).analysed) == [pytest.approx([1.234, 5])]
    settled = read(text + "7;0,5;1")
    assert rows(settled.analysed) == [[1234, 5], [7, 0.5]] and ":decimal=comma" in told(settled)
    assert not read(text + "7;0,5;1", "decimal=comma").doubts


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "is empty"),
        ("a,b,label\n", "", "no rows"),
        ("Title\n" * 21 + "a,b,y\n1,2,0", "", "at most 20 lines"),
        ("Report,,\n1,2,0", "", "Line 1 .* title"),
        ("a,b,label\n1,2,sí".encode("utf-16"), "", "UTF-8"),
        ("a b label\n1 2 x", "", "comma, semicolon or tab"),
        ('a,b,y\n"1,234",2,0', "", ":decimal="),
        ("a;b;y\n1,5;2;0\n1.5;2;0", "", "Line 3 .* '1.5' .* decimal comma"),
        ("a,b,y\n1,5,2,5,0\n1,5,2,5,0", "", "Line 2 .* 5 cells.*quotes"),
        ("a,b,y\n1,2,0\n1,0", "", "Line 3 .* 2 cells"),
        ('a,b,y,note\n1,2,0,"x\n3,4,1,y\n', "", "Line 2 .* quote"),
        ("a,b,y\ncm,kg,\n1,2,0", "", "Line 2 .* units"),
        ("a,b,y\n1,2,0\n#DIV/0!,2,0", "", "Line 3 .* '#DIV/0!' in column 'a'"),
        ("a,b,y\n12%,2,0", "", "'12%' in column 'a'"),
        ("a,b,y\n1_0,2,0\n1,2,0", "", "'1_0'"),
        ("a,b,y\n1,,0", "", "no values: 'b'"),
        ("a,b,c,y\n1,2,3,0", "", "3 features .* takes 2.*:drop="),
        ("a,sex,y\n1,m,0", "", "1 features .* do not hold numbers.*'sex'"),
        ("a,class,label\n1,2,0", "", "Several columns"),
        ("a,b,result\n1,2,0", "label=reslt", "Did you mean 'result'"),
        ("a,b,y\n1,2,maybe", "", "'maybe' is unknown.* at t.csv line 2, column 'y'"),
        ("a,b,y,split\n1,2,0,A\n1,2,0,B", "", ":split=NAME"),
        ("a,b,y,split\n1,2,0,train", "split=test", "no split 'test'"),
    ],
)
def test_a_faulty_table_names_the_cause(read, text, options, message):
    with pytest.raises(RayprobeError, match=message):
        read(text, options)


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "inf", "1e99"])
def test_a_row_without_a_value_fails_alone(read, cell):
    data = read(f"a,b,y\n1,2,0\n\n3,{cell},1\n")
    assert data.analysed.read(0).tolist() == [1, 2] and "t.csv line 4" in data.doubts[0].text
    assert list(data.analysed.paths) == ["t.csv line 2", "t.csv line 4"]
    with pytest.raises(RayprobeError, match="no finite value for 'b'"):
        data.analysed.read(1)


def test_the_split_column_is_used(read):
    text = "a,b,y,Split\n1,0,0,train\n2,0,1,Test\n4,1,1,valid\n8,0,0,Train"
    data = read(text)
    assert (rows(data.analysed), rows(data.training)) == ([[4, 1]], [[1, 0], [8, 0]])
    assert "'test' (1)" in data.notes[0]
    assert rows(read(text, "split=test").analysed) == [[2, 0]]
    assert read(text, "split=all").analysed.size == 4


def test_counters_and_totals_under_other_names_are_pointed_out(read, monkeypatch):
    monkeypatch.setattr(feature_csv, "CELLS_AT_ONCE", 6)
    assert "rows: 'no.'" in told(read("no.,b,y\n1,5,0\n2,3,0\n3,9,0\n4,1,0"))
    assert "line 5, is the sum" in told(read("a,b,y\n1,5,0\n7,3,0\n3,9,0\n11,17,0"))


def test_a_class_called_total_is_no_row_of_totals(read):
    model = Model(nn.Identity(), class_names=["partial", "total"])
    assert read("a,y\n1,total\n5,total", model=model).analysed.labels.tolist() == [1, 1]


def test_rows_of_pixels_become_images(read):
    text = "label,p0,p1,p2,p3\n1,0,51,102,255"
    split = read(text, model=Model(nn.Identity(), input_shape=(1, 2, 2))).analysed
    assert torch.equal(split.read(0), torch.tensor([[[0, 51], [102, 255]]]) / 255)
    flat = read(text, "white=255", Model(nn.Identity(), input_shape=(4,))).analysed
    assert torch.equal(flat.read(0), split.read(0).flatten()) and split.feature_names is None
    boxed = read(text, model=Model(nn.Identity(), input_shape=(1, 1, 4))).analysed
    assert boxed.read(0).tolist() == [[[0, 51, 102, 255]]]


@pytest.mark.parametrize(
    ("module", "text", "owner"),
    [
        (nn.Linear(2, 2), "id,a,b,label\n1,2,3,0", feature_csv),
        (nn.Conv2d(1, 1, 1), "id,age,label\n1,30,0", folders),
        (nn.Linear(2, 2), "file,age,label\n1.png,30,0", folders),
    ],
)
def test_one_reader_claims_a_table(tmp_path, module, text, owner):
    Image.new("L", (2, 2)).save(tmp_path / "1.png")
    (tmp_path / "t.csv").write_text(text)
    readers = (folders, feature_csv)
    assert [one for one in readers if one.read(tmp_path / "t.csv", Model(module))] == [owner]


@pytest.mark.parametrize(("owner", "limit"), [(sheets, "MAX_BYTES"), (features, "MAX_ROWS")])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, owner, limit):
    monkeypatch.setattr(owner, limit, 1)
    with pytest.raises(RayprobeError, match=r"limit|more than 1 rows"):
        read("a,b,y\n1,2,0\n3,4,1")


def test_a_table_gives_the_margins_of_its_numbers(tmp_path):
    x = torch.randn(6, 2)
    pd.DataFrame(x.numpy(), columns=["a", "b"]).to_csv(tmp_path / "t.csv", index=False)
    settings = {"probe": None, "progress": False, "directions": ["mfgm"]}
    table = rayprobe.analyze(MODEL, f"{tmp_path}/t.csv:label=none", **settings).rays
    assert np.array_equal(table.margin, rayprobe.analyze(MODEL, x, **settings).rays.margin)
    assert table.path[0] == "t.csv line 2"


def test_names_that_end_in_id_are_features_and_codes_are_pointed_out(read):
    lines = [f"{row % 7},{row * 17 % 41},0" for row in range(40)]
    data = read("\n".join(["lipid,ticketid,y", *lines]))
    assert data.analysed.feature_names == ["lipid", "ticketid"]
    assert len(data.doubts) == 1 and "identify rows: 'ticketid'." in told(data)
    assert not read("\n".join(["lipid,ticketid,y", *lines]), "features=lipid,ticketid").doubts


SPECTRA = "3,1,4,1,5\n9,2,6,5,3\n5,8,9,7,9\n3,2,3,8,4\n"


@pytest.mark.parametrize(
    ("top", "options", "size", "note"),
    [
        ("400,410,425,430,450", "", 4, ":header=false"),
        ("Spectra\n3999.6,3997.7,3995.8,3993.9,3991.9", "", 4, ":header=false"),
        ("1,2,3,4,5", "", 4, ":header=false"),
        ("1,2,3,4,5", ",header=false", 5, None),
        ("1,2,3,5,8", "", 5, ":header=true"),
        ("1,2,3,5,8", ",header=true", 4, None),
        ("a,a,b,c,d\n1,2,3,4,5", "", 5, "same name"),
    ],
)
def test_a_header_of_numbers_is_never_an_input_in_silence(read, top, options, size, note):
    data = read(f"{top}\n{SPECTRA}", f"label=none{options}", SHAPELESS)
    assert data.analysed.size == size and rows(data.analysed)[-1] == [3, 2, 3, 8, 4]
    assert note in told(data) if note else not data.notes
    assert any(one.kind == "header" for one in data.doubts) == (note == ":header=false")


@pytest.mark.parametrize(
    ("name", "separator"),
    [
        *[(name, ",") for name in ("t.csv.gz", "t.csv.zip", "T.CSV.BZ2", "t.csv.xz", "t.data")],
        *[("t.txt", separator) for separator in "\t |"],
    ],
)
def test_packed_and_plain_text_tables_are_the_clean_table(read, tmp_path, name, separator):
    frame = pd.DataFrame(VALUES, columns=["a", "b c"]).assign(label=[1, 0])
    frame.to_csv(tmp_path / name, sep=separator, index=False)
    found = as_data(tmp_path / name, MODEL).analysed
    assert rows(found) == VALUES
    assert found.fingerprint == read(frame.to_csv(index=False)).analysed.fingerprint


def test_columns_that_numpy_aligned_with_spaces(tmp_path):
    np.savetxt(tmp_path / "t.txt", np.c_[VALUES, [1, 0]], fmt="%10.3f", header="a b label")
    found = as_data(tmp_path / "t.txt", MODEL).analysed
    assert rows(found) == VALUES and found.labels.tolist() == [1, 0]


def test_a_packed_labels_table_is_found_and_a_readme_is_not_taken_for_one(tmp_path):
    Image.new("L", (2, 2), 200).save(tmp_path / "1.png")
    (tmp_path / "README.txt").write_text("Pictures, with labels")
    assert as_data(tmp_path, SHAPELESS).analysed.labels is None
    (tmp_path / "labels.csv.gz").write_bytes(gzip.compress(b"file,label\n1.png,1"))
    assert as_data(tmp_path, SHAPELESS).analysed.labels.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"PK", "Save the sheet as 'CSV UTF-8'"),
        ("t.json", b"[]", "save a table as CSV"),
        ("t.csv.zip", b"a,b\n1,2", "not a zip file"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2", mtime=0)[:-9], "ended before"),
        ("t.csv.gz", gzip.compress(b"1,2\n" * 1000, mtime=0), "larger than the limit"),
        ("t.csv.gz", gzip.compress(b"1," * 1000, mtime=0), "a line of more than"),
    ],
    ids=["workbook", "other", "not packed", "cut off", "large", "long line"],
)
def test_a_file_that_is_not_read_gets_a_remedy(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(sheets, "MAX_BYTES", 1000)
    monkeypatch.setattr(sheets, "_LONGEST_LINE", 100)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        as_data(tmp_path / name, MODEL)


def test_an_archive_of_several_tables_names_them(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("train.csv", "a,b\n1,2")
        archive.writestr("test.csv", "a,b\n1,2")
    with pytest.raises(RayprobeError, match=r"test.csv.*Unpack it"):
        as_data(tmp_path / "t.csv.zip", MODEL)


def test_the_finders_entries_in_an_archive_are_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", "a,b,y\n1,2,0")
        archive.writestr("__MACOSX/._t.csv", "")
    assert rows(as_data(tmp_path / "t.csv.zip", MODEL).analysed) == [[1, 2]]


@pytest.fixture(params=["csv", "parquet"])
def saved(request, tmp_path):
    def saved(columns, model, options=""):
        if request.param == "parquet":
            pytest.importorskip("pyarrow")
        path = tmp_path / f"t.{request.param}"
        getattr(pd.DataFrame(columns), f"to_{request.param}")(path, index=False)
        return as_data(f"{path}{options}", model)

    return saved


@pytest.mark.parametrize(
    ("name", "values", "is_date"),
    [
        ("date", [45292, 45301], True),
        ("OrderDate", [45292.5, None], True),
        ("Date of birth", [18264, 32000], True),
        ("created_at", [45292.25, 45301.75], True),
        ("salary", [45292, 45301], False),
        ("time", [45292, 45301], False),
        ("candidate", [45292, 45301], False),
        ("day", [3, 28], False),
    ],
)
def test_serial_dates_are_told_by_name_and_values(saved, name, values, is_date):
    columns = {name: values, "a": [0.5, 1.5], "label": [0, 1]}
    data = saved(columns, SHAPELESS)
    assert data.analysed.feature_names == (["a"] if is_date else [name, "a"])
    assert ("serial dates" in told(data)) == is_date and not data.doubts
    assert saved(columns, SHAPELESS, f":features={name},a").analysed.read(0)[0] == values[0]


NAMED = Model(nn.Linear(2, 2), feature_names=["smoker", "Size"])
COLUMNS = {"size": [0.5, 1.5], "weight": [7.5, 8.5], "smoker": [1, 0]}


def test_the_models_names_choose_the_features_of_both_splits(saved):
    data = saved({**COLUMNS, "split": ["test", "train"]}, NAMED)
    assert (rows(data.analysed), rows(data.training)) == ([[1, 0.5]], [[0, 1.5]])
    assert data.analysed.feature_names == data.training.feature_names == ["smoker", "Size"]
    assert not data.doubts
    assert saved(COLUMNS, NAMED, ":features=weight,smoker").analysed.read(0).tolist() == [7.5, 1]
    with pytest.raises(RayprobeError, match="but 'outcome' could"):
        saved({**COLUMNS, "outcome": [0, 1]}, NAMED)
    with pytest.raises(RayprobeError, match="the model takes: 'smoker', 'Size'"):
        saved({"weight": [7.5], "label": [0]}, NAMED)


def test_the_models_names_may_be_numbers_and_a_table_may_have_none(read):
    spectral = Model(nn.Linear(2, 2), feature_names=["410", "400"])
    assert rows(read("400,410\n1.5,2.5", model=spectral).analysed) == [[2.5, 1.5]]
    assert rows(read("1.5,2.5", model=NAMED).analysed) == [[1.5, 2.5]]
