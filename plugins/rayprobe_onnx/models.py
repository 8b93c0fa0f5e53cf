"""The `onnx` model plugin."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.zoo import seeded, with_options
from rayprobe_onnx import files, layout, scikit
from rayprobe_onnx.batching import free_batch
from rayprobe_onnx.external import load_external_data
from rayprobe_onnx.graph import gather_weights, keep_only, rename
from rayprobe_onnx.network import OnnxNetwork, naming_the_operator
from rayprobe_onnx.products import spell_out_products
from rayprobe_onnx.reference import Reference
from rayprobe_onnx.taps import choose_taps

PerChannel = float | tuple[float, ...] | None

_FREE_THE_BATCH = "Export it with a dynamic batch axis."


def load(
    name: str | None,
    weights: Path | None,
    *,
    input_shape: int | tuple[int, ...] | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    baseline: PerChannel = None,
    bounds: tuple[Any, Any] | str | None = None,
    class_names: str | Path | None = None,
    output: str | int | None = None,
    smallest: bool = False,
    label: int | None = None,
) -> Model:
    """A classifier in an ONNX file, converted to PyTorch and checked against ONNX Runtime.

    Args:
        name: The file.
        weights: The file, instead of `name`.
        input_shape: The shape of one input in the data, if the file leaves it open, takes it flat,
            or takes the channels last.
        mean: Subtracted inside the model: one value, or one per channel or tabular feature.
        std: Divides inside the model, likewise.
        baseline: The input that shows nothing, likewise.
        bounds: The lowest and highest value of an input: numbers, or one per feature.
        class_names: A text file with one name per line, in the order of the logits.
        output: The name of the output that holds the logits, if there are several.
        smallest: True for a network that decides by its smallest output.
        label: Of a multi-label head, the index of the one label whose presence is analysed.
    """
    if bool(name) == bool(weights):
        raise RayprobeError("Name one ONNX file, which holds its weights too: --model net.onnx.")
    path = weights or Path(str(name)).expanduser()
    wanted = with_options(Model(nn.Identity()), input_shape=input_shape).input_shape
    source = files.read(path)
    labels = scikit.class_labels(source.graph)
    scikit.unzip(source.graph)
    chosen = files.choose_output(source.graph, None if output is None else str(output), path)
    keep_only(source.graph, chosen)
    files.require_supported(source.graph, scikit.REWRITTEN, path)
    given = files.only_input(source.graph, path)
    shape, moves_channels = layout.match(given.shape, wanted, path)
    load_external_data(source.graph, path)
    reference = Reference(source, path, given, shape)

    network = _converted(source, chosen, reference, path)
    if label is None:
        notes = _drop_softmax(network, reference)
    else:
        notes = _keep_one_label(network, reference, label)
    if not wanted:
        notes += layout.advice(shape)
    network.moves_channels = moves_channels
    network.negates = smallest
    if smallest:
        notes.append("The smallest output decides, so the logits are the outputs negated.")
    taps, tokens = choose_taps(network, reference.inputs)
    defaults = {"features": "pool:channel_axis=-1"} if tokens else {}
    model = with_options(
        Model(network, path.name, wanted or shape, taps or None, defaults=defaults),
        mean=mean,
        std=std,
        baseline=baseline,
        bounds=bounds,
        class_names=class_names,
    )
    classes = max(reference.outputs.shape[1], 2)
    if label is not None:
        classes = 2
        labels = [f"not label {label}", f"label {label}"]
    if model.class_names and len(model.class_names) != classes:
        raise RayprobeError(
            f"{class_names} names {len(model.class_names)} classes, but {path} has {classes}."
        )
    if model.class_names is None and labels is not None and len(labels) == classes:
        model = replace(model, class_names=labels)
    return replace(model, notes=notes)


def _converted(
    source: onnx.ModelProto, output: str, reference: Reference, path: Path
) -> OnnxNetwork:
    example = reference.inputs[: reference.batch]
    with naming_the_operator(path, "cannot be converted to PyTorch"), seeded():
        gather_weights(source.graph)
        scikit.standardise(source.graph)
        keep_only(source.graph, output)
        files.require_supported(source.graph, (), path)
        spell_out_products(source.graph)
        rename(source.graph)
        network = OnnxNetwork(source, tuple(example.shape[1:]))
        with torch.no_grad():
            outputs = [network.as_in_file(x) for x in reference.inputs.split(reference.batch)]
        rows = torch.cat([each.reshape(reference.batch, -1) for each in outputs])
    reference.require(rows, "is not converted to PyTorch faithfully.")
    with naming_the_operator(path, "runs only at its own batch size", _FREE_THE_BATCH):
        if reference.batch_is_fixed:
            free_batch(network, example)
        with torch.no_grad():
            rows = network(reference.inputs)
    reference.require(rows, f"runs only at its own batch size. {_FREE_THE_BATCH}")
    return network


def _drop_softmax(network: OnnxNetwork, reference: Reference) -> list[str]:
    """Removes a final softmax over the classes, and returns a note if it did.

    A softmax is over the classes if each input's probabilities add up to 1.
    """
    last = network.last_node
    if last.op_type not in ("Softmax", "LogSoftmax") or reference.outputs.shape[1] < 2:
        return []
    shares = reference.outputs if last.op_type == "Softmax" else reference.outputs.exp()
    if ((shares.sum(1) - 1).abs() > 1e-3).any():
        return []
    network.replace(last, nn.Identity())
    return [f"The file ends in a {last.op_type}; its logits are read beneath it."]


def _keep_one_label(network: OnnxNetwork, reference: Reference, label: int) -> list[str]:
    """Leaves only that label's logit, from beneath any sigmoid, and returns a note."""
    count = reference.outputs.shape[1]
    if not 0 <= label < count:
        raise RayprobeError(f"Option 'label' must be from 0 to {count - 1}, not {label}.")
    last = network.last_node
    if last.op_type in ("Softmax", "LogSoftmax"):
        raise RayprobeError(
            "Option 'label' is for a multi-label head, and this file ends in a softmax. To aim at "
            "one class, use --target."
        )
    if last.op_type == "Sigmoid":
        network.replace(last, nn.Identity())
    network.column = label
    return [f"Only label {label} is analysed: it is present where its logit is above zero."]
