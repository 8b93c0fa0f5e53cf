"""Checks for model plugins."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

import torch
from PIL import Image
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.graph.borrow import borrowed, watching
from rayprobe.graph.logits import Logits, look_like_probabilities
from rayprobe.graph.network import INPUT_TAP
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.interfaces import Model
from rayprobe.runs.planning.model_defaults import completed
from rayprobe.schema.settings import Settings
from rayprobe.testing import evidence
from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import BATCH, inputs_for
from rayprobe.testing.suite import Skip, Suite, check, require_call


class ModelChecks(Suite):
    kind = "model"

    @cached_property
    def model(self) -> Model:
        return self.value(self.subject.model, self.subject.weights)

    @cached_property
    def inputs(self) -> Tensor:
        return inputs_for(self.model)

    @contextmanager
    def opened(self, model: Model | None = None) -> Iterator[tuple[Logits, Tensor]]:
        module = (model or self.model).module
        weights = (weight for weight in module.parameters() if weight.is_floating_point())
        x = self.inputs.to(next(weights, torch.empty(0)).dtype, copy=True)
        with borrowed(module, torch.device("cpu")):
            yield Logits(module, x[:2], None), x

    def outputs(self, rows: list[int] | slice = slice(None), model: Model | None = None) -> Tensor:
        with self.opened(model) as (logits, x):
            return logits(x[rows])

    @check("Write it as `(name, weights)`, with any options after a `*`.", essential=True)
    def signature(self) -> None:
        require_call(self.value, "It", "name", "weights")

    @check("For a valid name and weights, return `rayprobe.Model(module, ...)`.", essential=True)
    def builds(self) -> None:
        try:
            model = self.model
        except RayprobeError as error:
            if self.subject.model is None and self.subject.weights is None:
                raise Skip(f"No model was named, and it builds none without: {error}") from error
            raise
        if not isinstance(model, Model):
            raise Failure(f"It returns a value of type {type(model).__name__}")
        if not isinstance(model.module, nn.Module):
            raise Failure(f"Its `module` is of type {type(model.module).__name__}")

    @check("Take any batch of `input_shape`, and return a row of logits per input.", essential=True)
    def shape(self) -> None:
        found = tuple(self.inputs.shape[1:])
        declared = self.model.input_shape
        if declared is not None and found != tuple(declared):
            raise Failure(f"Its data has shape {found}, but `input_shape` is {declared}")
        widths = {size: self.outputs(slice(size)).shape[1] for size in (BATCH, 1)}
        if widths[BATCH] != widths[1]:
            raise Failure(f"It gives {widths[1]} logits alone, and {widths[BATCH]} in a batch")

    @check("Use float32 or float64: call `.float()` on the module and on the data.", essential=True)
    def dtype(self) -> None:
        evidence.require_floating(self.inputs, "Its data")
        evidence.require_floating(self.outputs(), "Its output")

    @check("Look for a damaged checkpoint, or a division by a spread of zero.", essential=True)
    def finite(self) -> None:
        if not self.outputs().isfinite().all():
            raise Failure("Its logits hold NaN or infinity")

    @check("End the module at its logits: remove the final softmax or sigmoid.")
    def logits(self) -> None:
        with self.opened() as (logits, x):
            outputs = logits(x)
        if (
            logits.squash
            or look_like_probabilities(outputs)
            or look_like_probabilities(outputs.exp())
        ):
            raise Failure("It returns probabilities, or their logarithms")

    @check("Normalise out of place: `x = x - mean`, not `x -= mean`.")
    def inputs_untouched(self) -> None:
        with self.opened() as (logits, x), evidence.unchanged(lambda: {"its input": x}):
            logits.module(x)

    @check("Update buffers only `if self.training`.")
    def model_untouched(self) -> None:
        with (
            self.opened() as (logits, x),
            evidence.unchanged(lambda: evidence.module_state(logits.module)),
        ):
            logits(x)

    @check("Load or seed every weight, and pass `self.training` to dropout.", essential=True)
    def same_seed(self) -> None:
        evidence.require_repeatable(self.outputs)
        with global_seed(1):
            rebuilt = self.value(self.subject.model, self.subject.weights)
        if not evidence.agree(self.outputs(), self.outputs(model=rebuilt)):
            raise Failure("Building it twice gives two different models, so no run could resume")

    @check("Normalise by fixed constants, and let batch norm track running statistics.")
    def batch_independent(self) -> None:
        evidence.require_independent(self.outputs, BATCH, 1e-3)

    @check("List in `taps` submodules that run, in that order; a second call is `name#2`.")
    def taps_in_order(self) -> None:
        if self.model.taps is None:
            raise Skip("It names no taps, so the engine chooses them.")
        fired = [INPUT_TAP]

        def on_output(name: str, output: Tensor) -> None:
            if output.ndim and len(output) == BATCH and output.is_floating_point():
                fired.append(name)

        with self.opened() as (logits, x), watching(logits.module, on_output):
            logits(x)
        for tap in self.model.taps:
            if tap not in fired:
                raise Failure(f"The tap {tap!r} never fires. {suggest(tap, fired)}")
        for first, second in pairwise(self.model.taps):
            if fired.index(first) >= fired.index(second):
                raise Failure(f"The tap {first!r} is listed before {second!r}, but is not earlier")

    @check("Class names, aliases and labels all follow the logits, counting from 0.")
    def classes(self) -> None:
        model = self.model
        count = self.outputs().shape[1]
        if model.class_names is not None and len(model.class_names) != count:
            raise Failure(f"It has {count} classes, but {len(model.class_names)} class names")
        for alias, index in model.class_aliases.items():
            if not 0 <= index < count:
                raise Failure(f"It has {count} classes, but the alias {alias!r} is class {index}")
        data = model.data and model.data()
        for split in (data.analysed, data.training) if data else ():
            if split and split.labels is not None and split.labels.max() >= count:
                raise Failure(f"It has {count} classes, but a label of {int(split.labels.max())}")

    @check("Normalise inside the module, so that data, pictures and baseline are in its units.")
    def input_units(self) -> None:
        model = self.model
        shape = self.inputs.shape[1:]
        examples = {"Its data": self.inputs}
        if model.prepare_image is not None:
            for mode in ("L", "RGB"):
                title = f"A picture in mode {mode}"
                picture = Image.linear_gradient("L").resize((70, 50)).convert(mode)
                examples[title] = evidence.require_tensor(model.prepare_image(picture), title)
                if model.input_shape is not None and examples[title].shape != shape:
                    raise Failure(f"{title} gets shape {tuple(examples[title].shape)}")
        low, high = model.bounds
        for title, x in examples.items():
            if (x < low - 1e-6).any() or (x > high + 1e-6).any():
                spread = f"{x.min():.3g} to {x.max():.3g}"
                raise Failure(f"{title} runs from {spread}, outside the `bounds` {model.bounds}")
        baseline = torch.as_tensor(model.baseline)
        try:
            baseline.broadcast_to(shape)
        except RuntimeError:
            raise Failure(f"A baseline of shape {tuple(baseline.shape)} fits no input") from None

    @check("`defaults` holds arguments of `analyze`, and `facts` holds JSON values.")
    def settings(self) -> None:
        json.dumps(dict(self.model.facts))
        completed(Settings().as_settings(), self.model)
