"""`rayprobe verify` and `rayprobe taps`: questions about a model alone."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

import rayprobe
from rayprobe.cli.shared import DataPath, ModelName, Plugin, Weights
from rayprobe.common.errors import RayprobeError

if TYPE_CHECKING:
    from torch import Tensor


def _example(model: "rayprobe.Model", data: Path | None) -> "Tensor":
    from rayprobe.data.sampling import first_input
    from rayprobe.data.sources import as_data
    from rayprobe.plugging.models import require_head
    from rayprobe.testing.samples import random_inputs

    require_head(model)
    if data is not None or model.data is not None:
        return first_input(as_data(data, model).analysed, model)
    if model.input_shape is None:
        raise RayprobeError(
            f"The shape of the inputs of {model.name} is unknown. Give --data, or state it, as in "
            '--plugin "torch:input_shape=(3,32,32)".'
        )
    return random_inputs(model, 1)[0]


def verify(
    plugin: Plugin, model: ModelName = None, weights: Weights = None, data: DataPath = None
) -> None:
    """Decide whether a model is piecewise linear. Exits with 0 if it is, and 1 if not."""
    loaded = rayprobe.load_model(plugin, model, weights)
    verdict = rayprobe.verify(loaded.module, _example(loaded, data)[None])
    if verdict:
        typer.echo(f"{loaded.name} is verified piecewise linear.")
    else:
        typer.echo(f"{loaded.name} is not verified piecewise linear:")
    lines = list(verdict.reasons)
    if verdict.provable and not verdict.piecewise_linear:
        lines.append("Its margins can still be proved.")
    for line in (*lines, *verdict.notes):
        typer.echo(f"- {line}")
    raise typer.Exit(0 if verdict else 1)


def taps(
    plugin: Plugin, model: ModelName = None, weights: Weights = None, data: DataPath = None
) -> None:
    """List the layers that --tap can name, in the order in which they run."""
    from rayprobe.plugging.models import open_model
    from rayprobe.probes.taps import choose_taps

    loaded = rayprobe.load_model(plugin, model, weights)
    with open_model(loaded, _example(loaded, data)) as network:
        defaults = choose_taps(network, loaded, loaded.defaults.get("taps"))
    width = max(map(len, network.layers))
    for name, shape in network.layers.items():
        size = "×".join(map(str, shape)) or "1"
        mark = "default" if name in defaults else ""
        typer.echo(f"{name:<{width}}  {size:<16}{mark}".rstrip())
