import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import rayprobe
from rayprobe import RayprobeError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx2pytorch")
node = onnx.helper.make_node


@pytest.fixture
def write(tmp_path):
    """Saves a graph from `x` to `y`, and gives its path."""

    def saved(nodes, shape, outputs=("y",), kind=onnx.TensorProto.FLOAT, saving=(), **weights):
        graph = onnx.helper.make_graph(
            nodes,
            "net",
            [onnx.helper.make_tensor_value_info("x", kind, shape)],
            [onnx.helper.make_tensor_value_info(name, kind, None) for name in outputs],
            [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()],
        )
        opsets = [onnx.helper.make_opsetid("", 17)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
        onnx.save(model, tmp_path / "net.onnx", **dict(saving))
        return str(tmp_path / "net.onnx")

    return saved


def random(*shape):
    return torch.randn(*shape).numpy()


def runtime(path, x, batch=1):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    rows = [session.run(None, {name: part.numpy()})[0] for part in x.split(batch)]
    return torch.tensor(np.concatenate(rows, axis=None)).reshape(len(x), -1)


def convnet(write, batch, last=(), **options):
    nodes = [
        node("Constant", [], ["kernel.0"], value=onnx.numpy_helper.from_array(random(4, 3, 3, 3))),
        node("Conv", ["x", "kernel.0"], ["/stem/0.conv"]),
        node("Relu", ["/stem/0.conv"], ["/stem/1.act"]),
        node("Reshape", ["/stem/1.act", "flat"], ["features"]),
        node("Identity", ["w"], ["w_again"]),
        node("Gemm", ["features", "w_again"], ["z" if last else "y"], transB=1),
        *last,
    ]
    flat = [batch, -1] if isinstance(batch, int) else [-1, 64]
    return write(nodes, [batch, 3, 6, 6], flat=flat, w=random(5, 64) / 8, **options)


@pytest.mark.parametrize("batch", [1, 2, "any"])
def test_any_batch_runs_and_verifies(write, batch):
    path = convnet(write, batch)
    model, x = rayprobe.load_model("onnx", path), torch.rand(6, 3, 6, 6)
    expected = runtime(path, x, 2 if batch == 2 else 1)
    for module in (model.module, pickle.loads(pickle.dumps(copy.deepcopy(model.module)))):
        torch.testing.assert_close(module(x[:5]), expected[:5], atol=1e-5, rtol=1e-5)
    assert rayprobe.verify(model.module, x)
    assert (model.input_shape, model.taps) == ((3, 6, 6), ["Relu_stem_1_act", "Gemm_y"])


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([node("Flatten", ["x"], ["y"], axis=0)], {}),
        ([node("Reshape", ["x", "s"], ["y"])], {"s": [-1]}),
        (
            [node("Reshape", ["x", "s"], ["r"]), node("Gather", ["r", "i"], ["y"], axis=-1)],
            {"s": [1, 12], "i": [7, -1]},
        ),
        ([node("GlobalAveragePool", ["x"], ["p"]), node("Squeeze", ["p"], ["y"])], {}),
        (
            [node("Concat", ["token", "x"], ["c"], axis=1), node("Flatten", ["c"], ["y"])],
            {"token": random(1, 1, 2, 2)},
        ),
        (
            [node("Resize", ["x", "", "", "s"], ["r"]), node("Flatten", ["r"], ["y"])],
            {"s": [1, 3, 4, 4]},
        ),
    ],
)
def test_each_way_of_fixing_the_batch_is_freed(write, nodes, weights):
    path, x = write(nodes, [1, 3, 2, 2], **weights), torch.rand(4, 3, 2, 2)
    module = rayprobe.load_model("onnx", path).module
    torch.testing.assert_close(module(x), runtime(path, x))
    assert rayprobe.verify(module, x).reasons == ()


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2), nn.Dropout()
        )
        self.head = nn.Linear(36, 3)

    def forward(self, x):
        return self.head(self.body(x).view(x.size(0), -1))


def export(plain, x, folder, axes):
    path = str(folder / "net.onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        old = {"dynamo": False} if torch.__version__ >= (2, 5) else {}
        torch.onnx.export(plain, (x[:1],), path, input_names=["x"], dynamic_axes=axes, **old)
    return path


class Attending(nn.Module):
    """torch's attention puts the batch second, and merges it with the heads and the tokens."""

    def __init__(self):
        super().__init__()
        self.attention, self.head = nn.MultiheadAttention(8, 2), nn.Linear(8, 3)

    def forward(self, x):
        steps = x.transpose(0, 1)
        return self.head((x + self.attention(steps, steps, steps)[0].transpose(0, 1)).mean(1))


@pytest.mark.parametrize("axes", [None, {"x": {0: "batch"}}])
def test_the_batch_is_followed_through_attention(tmp_path, axes):
    plain, x = Attending().eval(), torch.rand(4, 5, 8)
    model = rayprobe.load_model("onnx", export(plain, x, tmp_path, axes))
    torch.testing.assert_close(model.module(x), plain(x))
    assert model.defaults == {"features": "pool:channel_axis=-1"}


@pytest.mark.parametrize("axes", [None, {"x": {0: "batch"}}])
def test_torchs_export_gives_the_modules_own_margins(tmp_path, axes):
    plain, x = Viewing().eval(), torch.rand(4, 3, 8, 8)
    path = export(plain, x, tmp_path, axes)
    u = torch.randn_like(x)
    found = rayprobe.margin(rayprobe.load_model("onnx", path).module, x, u, 200)
    expected = rayprobe.margin(plain, x, u, 200)
    torch.testing.assert_close(found.distance, expected.distance, atol=1e-3, rtol=1e-3)
    assert list(found.guarantee) == list(expected.guarantee)


def test_options_normalise_negate_and_read_beneath_a_softmax(write):
    path = convnet(write, 1, last=[node("Softmax", ["z"], ["y"])])
    model = rayprobe.load_model("onnx", weights=path, mean=(0.1, 0.2, 0.3), std=2, smallest=True)
    x = torch.rand(4, 3, 6, 6)
    expected = runtime(path, (x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 2)
    torch.testing.assert_close((-model.module(x)).softmax(1), expected)
    assert len(model.notes) == 2


def test_input_shape_adapts_the_data_to_the_file(write):
    path, x = write([node("Flatten", ["x"], ["y"])], [1, 5, 6, 3]), torch.rand(2, 3, 5, 6)
    assert "input_shape=(3,5,6)" in rayprobe.load_model("onnx", path).notes[0]
    module = rayprobe.load_model("onnx", path, input_shape=(3, 5, 6)).module
    assert torch.equal(module(x), x.permute(0, 2, 3, 1).flatten(1))
    with pytest.raises(RayprobeError, match="5 × 6 × 3"):
        rayprobe.load_model("onnx", path, input_shape=(3, 6, 5))
    path = write([node("Flatten", ["x"], ["y"])], [1, 90, 1])
    assert torch.equal(
        rayprobe.load_model("onnx", path, input_shape=(3, 5, 6)).module(x), x.flatten(1)
    )
    path = write([node("Flatten", ["x"], ["y"])], ["n", 3, "h", "w"])
    with pytest.raises(RayprobeError, match=r"3 × any × any.*input_shape"):
        rayprobe.load_model("onnx", path)
    assert torch.equal(
        rayprobe.load_model("onnx", path, input_shape=(3, 5, 6)).module(x), x.flatten(1)
    )


@pytest.mark.parametrize(("declared", "given"), [((1, 1, 6), (6,)), ((6, 1), (1, 2, 3))])
def test_a_flat_file_reads_rows_and_grey_pictures(write, tmp_path, declared, given):
    path = write([node("Flatten", ["x"], ["y"])], [1, *declared])
    model = rayprobe.load_model("onnx", path, input_shape=given)
    x = torch.rand(4, *given)
    np.savez(tmp_path / "data.npz", x=x.numpy())
    run = rayprobe.analyze(model, tmp_path / "data.npz", directions=["mfgm"], probe=None)
    assert run.rays.prediction.tolist() == x.flatten(1).argmax(1).tolist()


def test_one_of_several_outputs_is_chosen_by_name(write):
    path = write([node("Relu", ["x"], ["y"]), node("Neg", ["x"], ["7"])], [1, 3], ("y", "7"))
    with pytest.raises(RayprobeError, match=r"output=NAME.*y, 7"):
        rayprobe.load_model("onnx", path)
    x = torch.randn(2, 3)
    assert torch.equal(rayprobe.load_model("onnx:output=7", path).module(x), -x)


def test_external_data_loads_from_its_own_folder_only(write, tmp_path):
    saving = {"save_as_external_data": True, "location": "net.data", "size_threshold": 100}
    path, x = convnet(write, 1, saving=saving), torch.rand(2, 3, 6, 6)
    torch.testing.assert_close(rayprobe.load_model("onnx", path).module(x), runtime(path, x))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[1].external_data[0].value = "../net.data"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(RayprobeError, match="must lie in its folder"):
        rayprobe.load_model("onnx", str(tmp_path / "inner" / "net.onnx"))


@pytest.mark.parametrize(
    ("nodes", "shape", "message"),
    [
        ([node("Load", ["x"], ["y"])], [1, 3], "not supported: Load"),
        ([node("Imputer", ["x"], ["y"], domain="ai.onnx.ml")], [1, 3], "ai.onnx.ml.Imputer"),
        ([node("Conv", ["x", "x"], ["y"])], [1, 1, 3], "at the operator Conv"),
        ([node("Relu", ["x"], ["y"])], [1, 3, 4], "one row of logits"),
        ([node("Relu", ["x"], ["y"])], [3], "no batch axis"),
        ([node("Relu", ["x"], ["y"])], [1, 10**10], "The limit is"),
        ([node("Add", ["x", "absent"], ["y"])], [1, 3], "ONNX Runtime cannot run"),
        (
            [node("ReduceMean", ["x"], ["m"]), node("Sub", ["x", "m"], ["y"])],
            [1, 3],
            "only at its own batch size",
        ),
    ],
)
def test_refusals_name_their_cause(write, nodes, shape, message):
    with pytest.raises(RayprobeError, match=message):
        rayprobe.load_model("onnx", write(nodes, shape))


def test_a_wrong_conversion_is_refused(write, monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda _, x: nn.functional.leaky_relu(x))
    with pytest.raises(RayprobeError, match=r"faithfully.*ONNX Runtime"):
        rayprobe.load_model("onnx", convnet(write, 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "not an ONNX"), (b"<html>", "not an ONNX"), (b"version https://git-lfs", "lfs pull")],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(RayprobeError, match=message):
        rayprobe.load_model("onnx", str(tmp_path / "net.onnx"))


def test_it_passes_the_conformance_kit(write, rayprobe_command):
    path = convnet(write, 1, last=[node("Softmax", ["z"], ["y"])])
    status, output, errors = rayprobe_command("plugins", "check", "onnx", "--model", path)
    assert status == 0 and "No model was named" not in output, output + errors


@pytest.mark.skipif(torch.__version__ < (2, 6), reason="the checkpoint is a pickle")
@pytest.mark.slow
def test_a_published_file_has_the_proved_margins_of_its_checkpoint(test_data):
    folder = test_data / "published"
    scaling = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)}
    models = [
        rayprobe.load_model("onnx", str(folder / "resnet_2b.onnx"), **scaling),
        rayprobe.load_model(
            "torch", f"{folder}/networks.py:resnet2b", folder / "resnet2b.pth", **scaling
        ),
    ]
    settings = {"directions": ["mfgm"], "samples": 4, "probe": None, "isotropic": None}
    settings["planes"] = 0
    first, second = (rayprobe.analyze(m, folder / "cifar10-200.npz", **settings) for m in models)
    assert set(first.rays.guarantee.dropna()) == set(second.rays.guarantee.dropna()) == {"proved"}
    np.testing.assert_allclose(first.rays.margin, second.rays.margin, rtol=1e-4)


@pytest.mark.parametrize("name", ["mnist-net_256x2.onnx", "ACASXU_run2a_1_1_batch_2000.onnx"])
def test_other_published_files_are_proved(test_data, name):
    path, smallest = str(test_data / "published" / name), name.startswith("ACAS")
    model = rayprobe.load_model("onnx", path, smallest=smallest)
    digits = rayprobe.load_model("lenet_mnist").data().analysed
    ink = 1 - torch.stack([digits.read(row) for row in range(5)]).view(5, 784, 1)
    x = torch.rand(5, 1, 1, 5) if smallest else ink
    only_margins = {"probe": None, "attack": None, "planes": 0}
    run = rayprobe.analyze(model, x, directions=["mfgm"], samples="all", **only_margins)
    outputs = runtime(path, x)
    assert run.rays.prediction.tolist() == (-outputs if smallest else outputs).argmax(1).tolist()
    assert set(run.rays.guarantee) == {"proved"}


def ml(operator, inputs, outputs, **attributes):
    return node(operator, inputs, outputs, domain="ai.onnx.ml", **attributes)


def as_scikit_learn_exports(folder, nodes, labels, zipped=True, **weights):
    """`nodes` lead from `x` to `p`. The branches for the label and the dictionary are added."""
    helper = onnx.helper
    nodes = [
        *nodes,
        node("ArgMax", ["p"], ["place"], axis=1),
        ml("ArrayFeatureExtractor", ["classes", "place"], ["label"]),
    ]
    kind = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    if zipped:
        nodes.append(ml("ZipMap", ["p"], ["probabilities"], classlabels_int64s=labels))
        kind = helper.make_sequence_type_proto(
            helper.make_map_type_proto(onnx.TensorProto.INT64, kind)
        )
    else:
        nodes.append(node("Identity", ["p"], ["probabilities"]))
    outputs = [
        helper.make_tensor_value_info("label", onnx.TensorProto.INT64, None),
        helper.make_value_info("probabilities", kind),
    ]
    weights["classes"] = np.array(labels)
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, 4])],
        outputs,
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "net.onnx")
    return str(folder / "net.onnx")


PERCEPTRON = [
    ml("Scaler", ["x"], ["scaled"], offset=[1.0, 0.0, -1.0, 0.5], scale=[2.0, 1.0, 0.5, 1.0]),
    node("MatMul", ["scaled", "first"], ["hidden"]),
    node("Relu", ["hidden"], ["active"]),
    node("MatMul", ["active", "second"], ["z"]),
]
SOFTMAX = [node("Softmax", ["z"], ["p"])]
TWO_CLASSES = [
    node("Sigmoid", ["z"], ["yes"]),
    node("Sub", ["unity", "yes"], ["no"]),
    node("Concat", ["no", "yes"], ["p"], axis=1),
]


def linear_classifier(rows, transform, output):
    return ml(
        "LinearClassifier",
        ["x"],
        ["answer", output],
        coefficients=[float(value) for row in rows for value in row[1:]],
        intercepts=[float(row[0]) for row in rows],
        classlabels_ints=list(range(len(rows))),
        post_transform=transform,
    )


ROWS = [[0, 1, -1, 2, 0], [0, -1, 1, -2, 0], [1, 0, 2, 0, -1]]
NORMALISED = [linear_classifier(ROWS, "SOFTMAX", "q"), ml("Normalizer", ["q"], ["p"], norm="L1")]


@pytest.mark.parametrize(
    ("nodes", "labels", "zipped"),
    [
        (PERCEPTRON + SOFTMAX, [0, 1, 2], True),
        (PERCEPTRON + SOFTMAX, [1, 2, 7], False),
        (PERCEPTRON + TWO_CLASSES, [0, 1], True),
        (NORMALISED, [0, 1, 2], True),
        ([linear_classifier(ROWS[:2], "LOGISTIC", "p")], [0, 1], True),
    ],
)
def test_scikit_learns_export_gives_the_logits_of_its_probabilities(
    tmp_path, nodes, labels, zipped
):
    weights = {"first": random(4, 6), "second": random(6, 3 if len(labels) == 3 else 1)}
    path = as_scikit_learn_exports(
        tmp_path, nodes, labels, zipped, unity=np.ones((), "f4"), **weights
    )
    x = torch.randn(8, 4)
    _, shares = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    if zipped:
        shares = [[row[label] for label in labels] for row in shares]
    model = rayprobe.load_model("onnx", path)
    torch.testing.assert_close(model.module(x).softmax(1), torch.tensor(shares))
    assert rayprobe.verify(model, x)
    assert model.class_names == (None if zipped else ["1", "2", "7"])


def test_only_what_the_chosen_output_needs_is_judged(write):
    nodes = [node("Relu", ["x"], ["y"]), node("Invented", ["x"], ["other"], domain="vendor")]
    path, x = write(nodes, [1, 3], outputs=("y", "other")), torch.randn(2, 3)
    assert torch.equal(rayprobe.load_model("onnx:output=y", path).module(x), x.relu())
    with pytest.raises(RayprobeError, match=r"not supported: vendor\.Invented"):
        rayprobe.load_model("onnx:output=other", path)


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ([node("MatMul", ["w", "x"], ["y"])], [1, 4, 1]),
        ([node("Reshape", ["x", "flat"], ["v"]), node("MatMul", ["w", "v"], ["y"])], [1, 4]),
        (
            [
                node("Gemm", ["w", "x", "column"], ["t"], transB=1, alpha=2.0, beta=0.5),
                node("Transpose", ["t"], ["y"]),
            ],
            ["any", 4],
        ),
        ([node("MatMul", ["x", "vector"], ["y"])], ["any", 3, 4]),
    ],
)
def test_a_weight_may_stand_first_in_a_product_or_be_a_vector(write, nodes, shape):
    path = write(nodes, shape, w=random(3, 4), flat=[4], column=random(3, 1), vector=random(4))
    model, x = rayprobe.load_model("onnx", path), torch.randn(5, *shape[1:])
    torch.testing.assert_close(model.module(x), runtime(path, x))
    assert rayprobe.verify(model, x)


def test_external_data_may_be_linked_as_in_the_hubs_cache(write, tmp_path):
    saving = {"save_as_external_data": True, "location": "net.data", "size_threshold": 100}
    x = torch.rand(2, 3, 6, 6)
    expected = runtime(convnet(write, 1, saving=saving), x)
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, blob in (("net.onnx", "1"), ("net.data", "2")):
        (tmp_path / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    path = str(snapshot / "net.onnx")
    torch.testing.assert_close(rayprobe.load_model("onnx", path).module(x), expected)

    whole = (blobs / "2").read_bytes()
    (blobs / "2").write_bytes(whole[:-8])
    with pytest.raises(RayprobeError, match="cut short"):
        rayprobe.load_model("onnx", path)
    (tmp_path / "private").write_bytes(whole)
    (snapshot / "net.data").unlink()
    (snapshot / "net.data").symlink_to(tmp_path / "private")
    with pytest.raises(RayprobeError, match=r"leads to .*private"):
        rayprobe.load_model("onnx", path)


def test_a_file_too_large_for_one_message_is_still_compared(write, monkeypatch):
    monkeypatch.setattr("rayprobe_onnx.reference._MOST_BYTES_INLINE", 0)
    path, x = convnet(write, 1), torch.rand(2, 3, 6, 6)
    torch.testing.assert_close(rayprobe.load_model("onnx", path).module(x), runtime(path, x))


def test_a_multi_label_file_is_named_as_one_and_gives_one_labels_logit(write):
    weight, x = random(4, 3), torch.randn(5, 4)
    nodes = [node("MatMul", ["x", "w"], ["z"]), node("Sigmoid", ["z"], ["y"])]
    path = write(nodes, ["any", 4], w=weight)
    with pytest.raises(rayprobe.RayprobeError, match="label=k"):
        rayprobe.verify(rayprobe.load_model("onnx", path), x)
    logit = rayprobe.load_model("onnx:label=2", path).module(x)
    torch.testing.assert_close(logit, x @ torch.tensor(weight[:, 2:]))
