"""Robust accuracy, the points that stand behind it, and signs that it is too high."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rayprobe.attacks.quantising import from_bytes
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.results.medians import share_with_interval
from rayprobe.results.rows import Results
from rayprobe.store.arrays import is_picture

_SAME_LEVEL = 1e-5  # 8/255 is not quite the difference of two float32 pixels.
_TELLING_SHARE = 0.2


def attackable(inputs: pd.DataFrame) -> pd.DataFrame:
    """An input whose own class is its target cannot be attacked, and is left out."""
    return inputs[~(inputs.own_class == inputs.target).fillna(False).astype(bool)]


def stands(inputs: pd.DataFrame, eps: float) -> "pd.Series[bool]":
    return inputs.correct & ~inputs.failed & (inputs.flips_at > eps)


def default_budgets(results: Results) -> list[float]:
    """Those that were asked for, or else round ones about the median distance."""
    if asked := results.info["settings"]["at"]:
        return list(asked)
    flips = results.inputs.flips_at[lambda distance: (distance > 0) & np.isfinite(distance)]
    if not len(flips):
        return []
    rounded = [float(f"{digit}e{power}") for power in range(-12, 12) for digit in (1, 2, 5)]
    middle = min(
        range(1, len(rounded) - 1), key=lambda place: abs(math.log(rounded[place] / flips.median()))
    )
    return rounded[middle - 1 : middle + 2]


def row(inputs: pd.DataFrame, eps: float) -> dict[str, Any]:
    robust = stands(inputs, eps) if eps else inputs.correct
    return (
        {"eps": eps, "n": len(inputs), "robust": int(robust.sum())}
        | share_with_interval("accuracy", robust, inputs["sample"])
        | {"correct": int(inputs.correct.sum()), "failed": int(inputs.failed.sum())}
    )


def table(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    inputs = attackable(results.inputs)
    return pd.DataFrame([row(inputs, eps) for eps in budgets], columns=list(row(inputs, 0)))


def by_class(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    inputs = attackable(results.inputs)
    rows = [
        {"class": (k := int(group.own_class.iloc[0])), "name": results.class_name(k)}
        | row(group, eps)
        for eps in budgets
        for _, group in inputs.groupby("own_class")
    ]
    return pd.DataFrame(rows, columns=["class", "name", *row(inputs, 0)])


def curve(results: Results, inputs: pd.DataFrame | None = None) -> pd.DataFrame:
    """At 0 it is the clean accuracy."""
    inputs = attackable(results.inputs) if inputs is None else inputs
    distances = np.sort(inputs.flips_at[inputs.correct & ~inputs.failed].to_numpy(float))
    shown = [
        *distances[(distances > 0) & np.isfinite(distances)],
        *filter(None, results.info["settings"]["at"]),
    ] or [1.0]
    eps = np.unique(
        [0.0, *np.geomspace(min(shown) / 2, 1.5 * max(shown), 200), *results.info["settings"]["at"]]
    )
    standing = np.where(
        eps == 0,
        inputs.correct.sum(),
        len(distances) - np.searchsorted(distances, eps, side="right"),
    )
    return pd.DataFrame(
        {"eps": eps, "accuracy": standing / max(1, len(inputs)), "inputs": len(inputs)}
    )


def witnessed(results: Results, eps: float, quantise: bool) -> tuple[pd.DataFrame, int]:
    """The inputs that have a stored point within `eps`, and how many were lost to 8 bits."""
    if not results.info["settings"]["witnesses"]:
        raise RayprobeError("This run kept no adversarial points. Run it again with witnesses.")
    if not results.complete:
        warn("This run is partial, so these points are not from a random share of the data.")
    inputs = attackable(results.inputs)
    inputs = inputs[inputs.witness_distance <= eps]
    if not quantise:
        return inputs, 0
    if not isinstance(results.info["settings"]["clip"], list) or not is_picture(
        results.info["model"]["input_shape"]
    ):
        raise RayprobeError(
            "Points are kept in 8 bits only for pictures that were clipped to one range. Run with "
            "--clip, or export arrays that are not quantised."
        )
    survives = inputs.quantised_distance <= eps * (1 + _SAME_LEVEL) + 1e-7
    return inputs[survives], int((~survives).sum())


def points(results: Results, samples: Sequence[int], quantise: bool) -> Iterator[Tensor]:
    for sample in samples:
        point = torch.tensor(results.stored_point(sample, "quantised" if quantise else "witness"))
        yield (
            from_bytes(point, *map(float, results.info["settings"]["clip"])) if quantise else point
        )


def masking_signs(results: Results) -> list[str]:
    """Each is a phrase, with its count."""
    if not results.info["settings"]["isotropic"]:
        return []
    rays = results.rays
    checked = results.info["masking"] or {"inputs": 0}
    random = rays[
        rays.direction.isin([name for name, course in results.courses.items() if course["random"]])
    ]
    random = random[random.realised.notna()]
    beaten = random[random.realised < 0.9 * random.attack_margin.fillna(math.inf)]
    counts = {
        "the gradient is zero or missing": (
            checked.get("zero_gradient", 0),
            checked["inputs"],
            _TELLING_SHARE,
        ),
        "restarts found a much nearer boundary": (
            checked.get("restarts", 0),
            checked["inputs"],
            _TELLING_SHARE,
        ),
        "moves that use no gradient did far better than it foretold": (
            checked.get("gradient_free", 0),
            checked["inputs"],
            _TELLING_SHARE,
        ),
        "a random ray beat the attack": (
            beaten["sample"].nunique(),
            random["sample"].nunique(),
            0.05,
        ),
    }
    return [
        f"{sign} on {some:,} of {n:,} inputs"
        for sign, (some, n, share) in counts.items()
        if some >= max(min(2, n), 1, share * n)
    ]
