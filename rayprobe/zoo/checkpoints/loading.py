"""Chooses the reading of a checkpoint that fits a module, and says which it was."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.zoo.checkpoints import files, readings
from rayprobe.zoo.checkpoints.fitting import Fitting, some
from rayprobe.zoo.checkpoints.readings import WeightsReading

_MOST_READINGS = 10_000
_MOST_TRIED = 100
# These only break a tie between readings that both fit.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])", re.IGNORECASE)
_CHOOSE = "with the plugin's option weights_key, or load_weights' key"


class MisshapenWeights(RayprobeError):
    """Some of the weights have the module's names, but other shapes.

    Attributes:
        channels: Those of the saved model's input, if the module's has others.
    """

    def __init__(self, message: str, channels: int | None = None) -> None:
        super().__init__(message)
        self.channels = channels


def load_weights(module: nn.Module, path: str | Path, *, key: str | int | None = None) -> list[str]:
    """Load a safetensors or PyTorch checkpoint into `module`.

    The weights are found by what fits: in any dictionary or list of the file, and behind any
    prefix. They must fit exactly.

    Args:
        module: Receives the weights.
        path: A file, an index of shards, or a folder with one checkpoint.
        key: Where the weights are, if several sets fit: `model_ema`, or `state_dict.teacher`.

    Returns:
        Sentences for `Model.notes` on what was taken, unless that was simply the whole file.

    Raises:
        RayprobeError: If the file cannot be read safely, does not fit, or fits in several ways.
            `module` is unchanged.
    """
    path = Path(path).expanduser()
    key = None if key is None else str(key)
    content = files.read(path)
    fitting = Fitting(module)
    candidates = _candidates(content, fitting.current, path, key)
    try:
        fits = [reading for reading in candidates if not fitting.load(reading.state)]
        if not fits:
            misfit = fitting.load(candidates[0].state)
            assert misfit is not None
            heading = f"The weights {_where(candidates[0], path)} do not fit this"
            message = "\n  ".join([f"{heading} {type(module).__name__}.", *misfit.problems])
            if misfit.misshapen:
                raise MisshapenWeights(message, misfit.channels)
            raise RayprobeError(message)
        chosen = _choose(fits, path, key)
        others = [reading.key for reading in fits if not _same(reading, chosen)]
        left_out = _left_out(chosen, fits, path, key)
        if len(candidates) > 1:
            fitting.undo()
            fitting.load(chosen.state)
    except BaseException:
        fitting.undo()
        raise
    note = f"The weights are those {_where(chosen, path.name)}."
    if left_out:
        note += f" Left out: {some(left_out)}."
    if others:
        note += f" Others fit too: {some(others)}. Choose {_CHOOSE}."
        warn(note)
    return [note] if chosen.key or left_out or others else []


def _candidates(
    content: object, current: Mapping[str, object], path: Path, key: str | None
) -> list[WeightsReading]:
    """The readings worth trying, the likeliest first. There is at least one."""
    if not isinstance(content, Mapping | list | tuple):
        raise RayprobeError(f"{path} holds a {type(content).__name__}, not named weights.")
    found = list(islice(readings.find(content, current), _MOST_READINGS + 1))
    if len(found) > _MOST_READINGS:
        raise RayprobeError(f"{path} has over {_MOST_READINGS:,} sets of tensors. Save just one.")
    if not found:
        entries = list(map(str, content)) if isinstance(content, Mapping) else []
        message = f"{path} holds no tensors with names. Save model.state_dict()."
        if entries:
            message += f" Its entries are: {some(entries)}"
        raise RayprobeError(message)

    def overlap(reading: WeightsReading) -> int:
        return len(reading.state.keys() & current.keys())

    found.sort(key=lambda reading: (-overlap(reading), -len(reading.state)))
    if key is not None:
        keys = list(dict.fromkeys(reading.key for reading in found if reading.key))
        found = [reading for reading in found if f".{key}." in f".{reading.key}."]
        if not found:
            choices = f"Choose from: {some(keys)}" if keys else "It holds one set: give no key."
            raise RayprobeError(f"{path} has no weights under {key!r}. {choices}")
    # Half of the best, since a module may translate names that do not match yet.
    likely = [reading for reading in found if 2 * overlap(reading) >= overlap(found[0])]
    return likely[:_MOST_TRIED]


def _choose(fits: list[WeightsReading], path: Path, key: str | None) -> WeightsReading:
    usual = [r for r in fits if not r.prefix and all(part in _USUAL_KEYS for part in r.place)]
    usual.sort(key=lambda r: (-len(r.place), [_USUAL_KEYS.index(part) for part in r.place]))
    named = [reading for reading in fits if reading.key == key]
    raw = [reading for reading in fits if not _AVERAGED.search(reading.key)]
    first, *rest = named or usual[:1] or raw or fits
    if all(_same(first, reading) for reading in rest):
        return first
    raise RayprobeError(
        f"{path} holds {len(fits)} sets of weights that fit: "
        f"{some([reading.key for reading in fits])}. Choose one {_CHOOSE}."
    )


def _left_out(
    chosen: WeightsReading, fits: list[WeightsReading], path: Path, key: str | None
) -> list[str]:
    """Refuses to take a part of a network, such as its backbone, unless that part was named."""
    rivals = tuple(r.prefix for r in fits if r.place == chosen.place and r is not chosen)
    beside = {name: value for name, value in chosen.beside.items() if not name.startswith(rivals)}
    parts = [name for name, value in beside.items() if not readings.is_bookkeeping(name, value)]
    if parts and not f".{chosen.key}".endswith(f".{key}"):
        raise RayprobeError(
            f"The weights {_where(chosen, path)} fit, but the saved model had more, with "
            f"{len(parts)} unexpected in the file: {some(parts)}. To take that part alone, name "
            f"{chosen.key!r} {_CHOOSE}."
        )
    return list(beside)


def _same(first: WeightsReading, second: WeightsReading) -> bool:
    return first is second or (
        first.state.keys() == second.state.keys()
        and all(
            torch.equal(value, second.state[name])
            for name, value in first.state.items()
            if isinstance(value, Tensor)
        )
    )


def _where(reading: WeightsReading, path: object) -> str:
    return f"under {reading.key!r} in {path}" if reading.key else f"in {path}"
