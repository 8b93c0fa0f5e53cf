"""Robust accuracy: which inputs count, and how many of them stand at each budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.common.wording import listed
from rayprobe.results.intervals import Estimate, share_estimate
from rayprobe.results.reading import Results
from rayprobe.results.rows import AttackOutcome

NO_TABLE_IF_RANDOM = (
    "The model is random, so a lucky draw would count as a flip, and its robust accuracy would be "
    "too low. Use `evaluate`, which judges it on fresh draws."
)
CURVE_POINTS = 200
_ROUND_DIGITS = (1, 2, 5)
# A curve runs from this share of the nearest flip to this multiple of the furthest.
_BEFORE_THE_FIRST = 0.5
_PAST_THE_LAST = 1.5


@dataclass(frozen=True)
class Population:
    """The inputs that an accuracy is a share of, and by reason those that are left out of it."""

    counted: pd.DataFrame
    left_out: dict[str, pd.DataFrame]

    @property
    def number_left_out(self) -> int:
        return sum(map(len, self.left_out.values()))


def population(results: Results, inputs: pd.DataFrame, *, for_attacks: bool = True) -> Population:
    """Faults of the data leave the count. An input on which the model or an attack fails stays."""
    reasons = {"unreadable or not finite": ~inputs.is_usable}
    if results.has_labels:
        reasons["without a label"] = inputs.label.isna()
    if for_attacks:
        reasons["of the target class"] = (inputs.own_class == inputs.target).fillna(False)
    stays = pd.Series(True, inputs.index)
    left_out = {}
    for reason, applies in reasons.items():
        leaves = stays & applies.astype(bool)
        stays &= ~leaves
        if leaves.any():
            left_out[reason] = inputs[leaves]
    return Population(inputs[stays], left_out)


def attacked_population(results: Results) -> Population:
    return population(results, results.inputs[results.inputs.is_attacked])


def has_robust_accuracy(results: Results) -> bool:
    if results.curves:
        return False
    return not results.record.verdict.random or results.record.command == "evaluate"


def has_curve(results: Results) -> bool:
    """Whether its distances say how many inputs stand at any budget."""
    return results.settings.curve and not results.record.verdict.random and not results.curves


def require_robust_accuracy(results: Results, budgets: Sequence[float]) -> None:
    if results.settings.smoothing is not None:
        return  # A certified radius speaks of every budget.
    if not has_robust_accuracy(results) or not set(budgets) <= {0, *results.settings.at}:
        require_curve(results)


def require_curve(results: Results) -> None:
    if results.curves:
        raise RayprobeError("A stress test has no attack. Its table is 'corruption_accuracy'.")
    if not has_robust_accuracy(results):
        raise RayprobeError(NO_TABLE_IF_RANDOM)
    if not has_curve(results):
        decided = listed([f"{eps:.4g}" for eps in results.settings.at])
        raise RayprobeError(f"This run has no curve. It decided only these budgets: {decided}.")


def stands(inputs: pd.DataFrame, eps: float) -> "pd.Series[Any]":
    """Whether each is robust, or at 0 correct. For a random model, in what share of its draws."""
    if inputs.shares.notna().any():
        shares = inputs.shares.map(lambda own: own.get(eps, 0.0) if own else 0.0).astype(float)
        return shares.where(~inputs.failed, 0) if eps else shares
    if eps == 0:
        return inputs.correct
    has_withstood = _has_not_fallen(inputs, eps) & _was_tried(inputs, eps)
    return has_withstood | is_certified(inputs, eps)


def is_untried(inputs: pd.DataFrame, eps: float) -> "pd.Series[bool]":
    """Whether nothing is known of each at this budget. Such an input is not robust."""
    is_decided = _was_tried(inputs, eps) | is_certified(inputs, eps)
    return _has_not_fallen(inputs, eps) & ~is_decided & (eps > 0)


def _has_not_fallen(inputs: pd.DataFrame, eps: float) -> "pd.Series[bool]":
    return inputs.correct & ~inputs.failed & (inputs.flips_at > eps)


def _was_tried(inputs: pd.DataFrame, eps: float) -> "pd.Series[bool]":
    at_this_budget = np.array([eps in budgets for budgets in inputs.tried_at], bool)
    return inputs.has_distance | at_this_budget


def is_certified(inputs: pd.DataFrame, eps: float) -> "pd.Series[bool]":
    return inputs.correct & (inputs.certified_radius >= eps)


def under_attack(inputs: pd.DataFrame, label: str) -> pd.DataFrame:
    """The inputs as they would be if only this attack had looked for flips."""
    return as_under(inputs, [by_attack[label] for by_attack in inputs.by_attack])


def as_under(inputs: pd.DataFrame, outcomes: Sequence[AttackOutcome]) -> pd.DataFrame:
    """The inputs with these outcomes, one for each."""
    return inputs.assign(
        failed=np.array([outcome.failed for outcome in outcomes], bool),
        flips_at=np.array([outcome.flips_at for outcome in outcomes], float),
        tried_at=np.array([outcome.tried_at for outcome in outcomes], object),
        has_distance=np.array([outcome.has_distance for outcome in outcomes], bool),
        shares=np.array([outcome.shares for outcome in outcomes], object),
        is_certifying=False,
    )


def default_budgets(results: Results) -> list[float]:
    """Those that were asked for, or else three round ones about the median distance."""
    if results.settings.at:
        return list(results.settings.at)
    distances = attacked_population(results).counted.flips_at
    distances = distances[(distances > 0) & np.isfinite(distances)]
    if not len(distances):
        return []
    middle = float(distances.median())
    power = math.floor(math.log10(middle))
    rounded = [
        float(f"{digit}e{p}") for p in range(power - 1, power + 2) for digit in _ROUND_DIGITS
    ]
    place = int(np.abs(np.log(np.array(rounded) / middle)).argmin())
    return rounded[place - 1 : place + 2]


def row(inputs: pd.DataFrame, eps: float, left_out: int) -> dict[str, Any]:
    """Where no input was tried, and some were left to be, the figures are NaN."""
    robust = stands(inputs, eps)
    untried = int(is_untried(inputs, eps).sum())
    has_a_figure = not untried or bool(_was_tried(inputs, eps).any())
    estimate = share_estimate(robust, inputs["sample"]) if has_a_figure else Estimate()
    return {
        "eps": eps,
        "n": len(inputs),
        "robust": round(robust.sum()) if has_a_figure else math.nan,
        **estimate.columns("accuracy"),
        "correct": round(stands(inputs, 0).sum()),
        "failed": int(inputs.failed.sum()),
        "untried": untried,
        "left_out": left_out,
        **_certified_columns(inputs, eps),
    }


def _certified_columns(inputs: pd.DataFrame, eps: float) -> dict[str, Any]:
    """Only a run that seeks certificates has them, and only a smoothed one abstains."""
    if not inputs.is_certifying.any():
        return {}
    certified = is_certified(inputs, eps)
    estimate = share_estimate(certified, inputs["sample"])
    columns = {"certified": int(certified.sum()), **estimate.columns("certified_accuracy")}
    if inputs.plain_prediction.notna().any():
        columns["abstained"] = int(inputs.abstains.sum())
    return columns


def table(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    require_robust_accuracy(results, budgets)
    inputs = attacked_population(results)
    rows = [row(inputs.counted, eps, inputs.number_left_out) for eps in budgets]
    return pd.DataFrame(rows, columns=list(row(inputs.counted, 0, 0)))


def by_attack(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    """Each attack is credited with its own flips, and those of any that it includes."""
    require_robust_accuracy(results, budgets)
    inputs = attacked_population(results)
    rows = []
    for label in results.attack_labels:
        alone = under_attack(inputs.counted, label)
        rows += [{"attack": label, **row(alone, eps, inputs.number_left_out)} for eps in budgets]
    return pd.DataFrame(rows, columns=["attack", *row(inputs.counted[:0], 0, 0)])


def by_class(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    require_robust_accuracy(results, budgets)
    inputs = attacked_population(results)
    rows = []
    for eps in budgets:
        for k in sorted(inputs.counted.own_class.dropna().unique().tolist()):
            of_class = inputs.counted[inputs.counted.own_class.eq(k).fillna(False)]
            left_out = sum(int(some.label.eq(k).sum()) for some in inputs.left_out.values())
            rows.append({"class": k, "name": results.class_name(k), **row(of_class, eps, left_out)})
    return pd.DataFrame(rows, columns=["class", "name", *row(inputs.counted, 0, 0)])


def curve(results: Results, inputs: Population) -> pd.DataFrame:
    """Robust accuracy against ε. At 0 it is the clean accuracy. Smoothing has only certificates."""
    is_smoothed = results.settings.smoothing is not None
    if not is_smoothed:
        require_curve(results)
    counted = inputs.counted
    distances = counted.flips_at[counted.correct & ~counted.failed].tolist()
    radii = counted.certified_radius.dropna().tolist()
    budgets = results.settings.at
    marks = [eps for eps in (*distances, *radii, *budgets) if 0 < eps < math.inf] or [1.0]
    spread = np.geomspace(_BEFORE_THE_FIRST * min(marks), _PAST_THE_LAST * max(marks), CURVE_POINTS)
    eps = np.unique([0.0, *spread, *budgets])

    # As in `stands`, for all budgets at once. In a run with a curve, each input has its distance.
    correct = counted[counted.correct]
    withstands_below = correct.flips_at.where(~correct.failed & correct.has_distance, 0).to_numpy()
    is_certified_at = correct.certified_radius.to_numpy()[:, None] >= eps
    stands_at = (withstands_below[:, None] > eps) | is_certified_at | (eps == 0)
    size = max(1, len(counted))
    columns = {
        "eps": eps,
        "accuracy": math.nan if is_smoothed else stands_at.sum(0) / size,
        "inputs": len(counted),
        "left_out": inputs.number_left_out,
    }
    if results.record.plan.certifies:
        columns["certified_accuracy"] = is_certified_at.sum(0) / size
    return pd.DataFrame(columns)
