"""Turns the ways of naming corruptions into `Corrupter`s, and refuses those that make no sense."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, blamed
from rayprobe.curves.corrupter import Corrupter
from rayprobe.curves.corruption import Corruption
from rayprobe.plugging.choices import Choice, choose, name_of, parse
from rayprobe.plugging.fingerprints import code_hash
from rayprobe.plugging.interfaces import digest
from rayprobe.rays.threat import Box
from rayprobe.schema.shapes import is_picture

_ENDS = ("max", "min")  # Any corruption takes either option for its last strength.
_STRAY_SHARE = 1e-3  # Of the range, by which rounding may leave a pixel outside it.


@dataclass(frozen=True)
class Offer:
    """A corruption, with the options that it was asked for by."""

    corruption: Corruption
    options: str
    code: str


def offers_for(spec: Any, shape: Sequence[int], own: dict[str, Corruption]) -> list[Offer]:
    """`spec` is a name with any options, a `Corruption` or a function. `own` are a table's."""
    target, options = spec if isinstance(spec, tuple) else (spec, {})
    if isinstance(target, str) and target not in own:
        target, _, text = target.partition(":")
        options = {**parse(text), **options}
    label = ",".join(f"{key}={value}" for key, value in sorted(options.items()))
    ends = [options[key] for key in _ENDS if key in options]
    options = {key: value for key, value in options.items() if key not in _ENDS}

    if isinstance(target, str) and target not in own:
        choice = choose("corruption", (target, options))
        with blamed(f"The corruption {target!r}"):
            made = choice.value(tuple(shape))
        corruptions = made if isinstance(made, list) else [replace(made, name=target)]
    else:
        corruption = _as_corruption(own[target] if isinstance(target, str) else target)
        choice = choose("corruption", (corruption.function, options))
        corruptions = [replace(corruption, function=choice.value)]
    if ends:
        corruptions = [_ending_at(corruption, ends[0]) for corruption in corruptions]
    return [Offer(corruption, label, _code_of(corruption, choice)) for corruption in corruptions]


def _as_corruption(target: Any) -> Corruption:
    corruption = target if isinstance(target, Corruption) else Corruption(target)
    return replace(corruption, name=corruption.name or name_of(corruption.function))


def _ending_at(corruption: Corruption, end: Any) -> Corruption:
    if isinstance(end, bool) or not isinstance(end, int | float):
        raise RayprobeError(f"The end of {corruption.name} must be a number, not {end!r}.")
    if corruption.on_pixels and corruption.sign * (end - corruption.start) <= 0:
        raise RayprobeError(
            f"The strength of {corruption.name} runs from {corruption.start:g} towards "
            f"{corruption.end:g}, so it cannot end at {end:g}."
        )
    return replace(corruption, end=end, severities=None, benchmark=None)


def _code_of(corruption: Corruption, choice: Choice) -> str:
    values = [getattr(corruption, field.name) for field in fields(corruption)]
    return digest(code_hash(choice), *(one for one in values if not callable(one)))[:12]


def corrupters_of(offers: Sequence[Offer], pixels: Box, seed: int) -> dict[str, Corrupter]:
    """By label. That is a corruption's name, with its options only if another has that name."""
    offers = list({offer.code: offer for offer in offers}.values())
    names = [offer.corruption.name for offer in offers]
    corrupters: dict[str, Corrupter] = {}
    for offer in offers:
        label = str(offer.corruption.name)
        detail = offer.options or offer.corruption.benchmark
        if names.count(label) > 1 and detail:
            label += f":{detail}"
        if label in corrupters:
            raise RayprobeError(f"Two corruptions are called {label!r}. Give each its own name.")
        corrupters[label] = Corrupter(offer.corruption, label, offer.code, pixels, seed)
    return corrupters


def require_pixels(corrupter: Corrupter, x: Tensor) -> None:
    """Refuses a corruption of pictures on other inputs, or on pixels whose range is unknown."""
    if not corrupter.corruption.on_pixels:
        return
    if not is_picture(x.shape[1:]):
        raise RayprobeError(
            f"The corruption {corrupter.label!r} is for pictures with channels first, and these "
            f"inputs have shape {tuple(x.shape[1:])}. Give your own function; on a table, name "
            "columns, or give no corruption to move each column."
        )
    black, white = (torch.as_tensor(end).double() for end in corrupter.pixels)
    shares = (x.detach().cpu().double() - black) / (white - black)
    strays = x.cpu().isfinite() & ((shares - 0.5).abs() > 0.5 + _STRAY_SHARE)
    if strays.any() or not math.isfinite(float((white - black).max())):
        values = x[x.isfinite()]
        raise RayprobeError(
            f"The corruption {corrupter.label!r} must know black and white. The range is taken to "
            f"be [{float(black.min()):g}, {float(white.max()):g}], but the pixels run from "
            f"{float(values.min()):g} to {float(values.max()):g}. If they are normalised, give "
            "--mean and --std. Otherwise give their range with --bounds."
        )
