import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from rayprobe import Data, Model, RayprobeError, Split
from rayprobe.data.sources import as_data, with_class_map
from rayprobe.plugging import registry

MODEL = Model(nn.Identity(), class_names=["cat", "dog"])


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text("a,kind\n5,1\n")
    return tmp_path / "t.csv"


def test_an_existing_path_wins_over_options(table):
    assert as_data(table.with_name("t.csv:label=kind"), MODEL).analysed.labels.tolist() == [1]
    lookalike = table.with_name("t.csv:label=kind.csv")
    lookalike.write_text("a,kind\n7,0\n")
    assert as_data(f"{lookalike}:label=none", MODEL).analysed.read(0).tolist() == [7, 0]
    assert as_data(f"{lookalike}:label=kind", MODEL).analysed.read(0).tolist() == [7]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (":lable=kind", "no option 'lable'. Did you mean 'label'"),
        (":kind", "name:key=value"),
        (":decimal=dot", "'decimal' .* must be"),
        (":image=a", "No reader that takes 'image'"),
        ("x:label=kind", r"no file or folder \S*t.csvx\.$"),
    ],
)
def test_faulty_options_name_the_cause(table, ending, message):
    with pytest.raises(RayprobeError, match=message):
        as_data(f"{table}{ending}", MODEL)


def test_other_plugins_readers_need_no_options_and_may_have_them(table, monkeypatch):
    def plain(path, model):
        return Data(Split.of(torch.zeros(1, 1)))

    def tuned(path, model, *, gain: float = 1, label: int = 0):
        return Data(Split.of(torch.full((1, 1), gain)))

    theirs = registry.Plugin("theirs", "theirs", "1", [], {"reader": {"a": plain, "b": tuned}})
    installed = (*registry.plugins(), theirs)
    monkeypatch.setattr(registry, "plugins", lambda: installed)
    found = [as_data(f"{table}{end}", MODEL) for end in ("", ":gain=3", ":label=kind")]
    assert [data.analysed.read(0).item() for data in found] == [0, 3, 5]


def test_a_data_frame_names_its_features():
    frame = pd.DataFrame({"size": [1.5, 2], "wet": [True, False], "n": pd.array([1, 2], "Int64")})
    data = as_data((frame, pd.Series([1, 0])), MODEL)
    assert data.analysed.feature_names == ["size", "wet", "n"] and not data.notes
    assert data.analysed.read(0).tolist() == [1.5, 1, 1] and data.analysed.labels.tolist() == [1, 0]
    assert as_data(pd.DataFrame(np.eye(2)), MODEL).analysed.feature_names is None


def test_a_data_frames_other_columns_are_named():
    doubts = as_data(pd.DataFrame({"Unnamed: 0": [0], "acid": [1], "label": [1]}), MODEL).doubts
    assert "including 'Unnamed: 0', 'label'" in doubts[0].text
    with pytest.raises(RayprobeError, match="not numbers: 'town'"):
        as_data(pd.DataFrame({"a": [1], "town": ["Ely"]}), MODEL)


@pytest.mark.parametrize(("name", "end"), [("dogg", r"Did you mean 'dog'\?$"), ("x", r"model\.$")])
def test_a_class_map_with_an_unknown_class_suggests_the_nearest(name, end):
    with pytest.raises(RayprobeError, match=end):
        with_class_map(MODEL, {"a": name})
