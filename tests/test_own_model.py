import copy
import sys

import pytest
import torch
from safetensors.torch import save_model

from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.plugging.choices import choose
from rayprobe_standard.own_model import load

LAYERS = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(2, 3, 4)

    def forward(self, x):
        return self.stem(x).flatten(1)
"""
FACTORIES = """
import rayprobe
from own_layers import Net

class Deeper(Net):
    pass

def described():
    return rayprobe.Model(Net(), "mine", input_shape=(2, 4), taps=["stem"])

def broken():
    return 1 / 0

def number():
    return 3
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "own_layers.py").write_text(LAYERS)
    (tmp_path / "own_nets.py").write_text(FACTORIES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name in ("own_layers", "own_nets"):
        sys.modules.pop(name, None)


def test_a_file_imports_its_siblings_from_anywhere(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    model = load(f"{project / 'own_nets.py'}:Deeper", None)
    assert model.name == "Deeper"
    assert model.module(torch.ones(5, 2, 4)).shape == (5, 3)


def test_initial_weights_repeat_and_a_checkpoint_replaces_them(project):
    first = load("own_nets:Net", None).module
    torch.rand(3)
    assert torch.equal(load("own_nets:Net", None).module.stem.weight, first.stem.weight)
    torch.nn.init.ones_(first.stem.weight)
    save_model(first, "w.safetensors")
    assert load("own_nets:Net", project / "w.safetensors", mean=0.5).module.stem.weight.eq(1).all()


def test_options_as_the_user_types_them(project):
    (project / "names.txt").write_bytes("\ufeffcat \r\ndog\r\nbébé\r\n\r\n".encode())
    options = (
        "input_shape=(2,4),mean=(1,2),std=4,baseline=(0,1),bounds=(-1,1),class_names=names.txt"
    )
    model = choose("model", f"torch:{options}").value("own_nets.py:Net", None)
    assert (model.input_shape, model.bounds) == ((2, 4), (-1, 1))
    assert model.class_names == ["cat", "dog", "bébé"]
    assert model.baseline.tolist() == [[0], [1]]
    assert [name for name, _ in model.module.named_modules()] == ["", "stem"]
    x = torch.rand(5, 2, 4, dtype=torch.float64)
    plain = load("own_nets.py:Net", None).module.double()
    expected = plain((x - torch.tensor([[1], [2]])) / 4)
    torch.testing.assert_close(copy.deepcopy(model.module).double()(x), expected)


def test_a_factory_may_describe_its_model():
    model = load("own_nets.py:described", None, bounds=(0, 9))
    assert (model.name, model.taps, model.bounds) == ("mine", ["stem"], (0, 9))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (None, {}, "file.py:factory"),
        ("own_nets.py", {}, "file.py:factory"),
        (r"C:\absent\nets.py", {}, "file.py:factory"),
        (r"C:\absent\nets.py:build", {}, r"no file C:\\absent"),
        ("own_absent:build", {}, "No module named 'own_absent'"),
        ("own_nets.py:deeper", {}, "It defines: Deeper, described"),
        ("own_nets.py:broken", {}, r"ZeroDivisionError.*own_nets.py, line 12"),
        ("own_nets.py:number", {}, "not int"),
        ("own_nets.py:Net", {"std": 0}, "positive"),
        ("own_nets.py:described", {"mean": (1, 2, 3)}, "3 values"),
        ("own_nets.py:Net", {"input_shape": (2, 0)}, "input_shape"),
        ("own_nets.py:Net", {"bounds": (1, 0)}, "bounds"),
        ("own_nets.py:Net", {"class_names": "absent.txt"}, "absent.txt"),
    ],
)
def test_mistakes_name_their_cause(name, options, message):
    with pytest.raises(RayprobeError, match=message):
        load(name, None, **options)


@pytest.mark.parametrize("source", ["own_nets.py", "own_nets"])
def test_the_users_code_travels_with_the_model(project, source):
    cloudpickle = pytest.importorskip("cloudpickle")
    module = load(f"{source}:Deeper", None, mean=0.5).module
    pytest.importorskip("distributed")
    from rayprobe.runs.execution.cluster import _pickled

    sent = _pickled(module)
    sys.path.remove(str(project))
    for name in (type(module).__module__, "own_layers"):
        del sys.modules[name]
    x = torch.ones(1, 2, 4)
    assert torch.equal(cloudpickle.loads(sent)(x), module(x))
    assert "own_layers" not in sys.modules


INF = float("inf")


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("(-inf,inf)", -INF, INF),
        ("(0,None)", 0, INF),
        ("((0,-inf),(1,5))", [[0], [-INF]], [[1], [5]]),
        ("(0,(1,2,3,inf))", [0, 0, 0, 0], [1, 2, 3, INF]),
        ("(0,(1,2,3,4,5,6,7,8))", [[0] * 4] * 2, [[1, 2, 3, 4], [5, 6, 7, 8]]),
    ],
)
def test_bounds_may_be_infinite_or_per_feature(text, low, high):
    model = choose("model", f"torch:bounds={text},input_shape=(2,4)").value("own_nets.py:Net", None)
    assert [torch.as_tensor(side).tolist() for side in model.bounds] == [low, high]


@pytest.mark.parametrize(
    "bounds", [(0, (1, 2, 3)), ((0, 2), (1, 1)), (0, float("nan")), (0, 1, 2), "wide", ("a", "b")]
)
def test_bounds_that_fit_no_input_are_refused(bounds):
    with pytest.raises(RayprobeError, match="'bounds'"):
        load("own_nets.py:described", None, bounds=bounds)


@pytest.mark.parametrize(
    ("name", "advice"), [("net.onnx", 'plugin="onnx"'), ("net.pt2", "can run code")]
)
def test_a_models_file_is_not_taken_for_a_factory(name, advice):
    with pytest.raises(RayprobeError, match=advice):
        load(name, None)


def test_the_notes_say_which_weights_were_taken(project):
    sets = {"net": load("own_nets:Net", None).module, "ema": load("own_nets:Net", None).module}
    torch.nn.init.ones_(sets["ema"].stem.weight)
    save_model(torch.nn.ModuleDict(sets), "w.safetensors")
    with pytest.warns(RayprobeWarning, match="Others fit too: ema"):
        assert "'net'" in load("own_nets:Net", project / "w.safetensors").notes[0]
    model = load("own_nets:Net", project / "w.safetensors", weights_key="ema")
    assert "'ema'" in model.notes[0] and model.module.stem.weight.eq(1).all()
