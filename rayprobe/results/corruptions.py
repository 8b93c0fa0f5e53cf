"""The statistics of a stress test: where each input breaks, and accuracy at each severity."""

import math

import numpy as np
import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.results import robustness
from rayprobe.results.intervals import Estimate, median_estimate, share_estimate
from rayprobe.results.reading import Results
from rayprobe.schema.benchmarks import ALEXNET_ERRORS, IMAGENET_C, IMAGENET_CLASSES
from rayprobe.schema.outcomes import MEASURED, Guarantee, Status
from rayprobe.schema.run import CurvePlan

_FIRST_SHARE = 0.1


def require_corruptions(results: Results) -> None:
    if not results.curves:
        raise RayprobeError("This run has no corruptions. `rayprobe stress` measures those.")


def counted_inputs(results: Results) -> robustness.Population:
    return robustness.population(results, results.inputs, for_attacks=False)


def nearer_ways(results: Results) -> pd.DataFrame:
    """One ray for each correct input and corruption. Of two ways, the one that flips sooner."""
    rays = results.rays
    pairs = [rays["sample"], rays.direction]
    is_whole = rays.status.isin([*MEASURED, Status.TIE]).groupby(pairs).transform("all")
    rays = rays[is_whole & rays["sample"].isin(counted_inputs(results).counted["sample"])]
    pairs = [rays["sample"], rays.direction]

    # The nearer flip is the first only if the other way has none before it either.
    nearest = rays.margin.groupby(pairs).transform("min")
    is_sure = (rays.guarantee != Guarantee.BRACKETED) | (rays.proved_to >= nearest)
    guarantees = rays.guarantee.where(
        is_sure.groupby(pairs).transform("all"), Guarantee.BRACKETED.value
    )
    rays = rays.assign(guarantee=guarantees).sort_values("margin", kind="stable")
    return rays.drop_duplicates(["sample", "direction"]).sort_index()


def breaking_points(results: Results) -> pd.DataFrame:
    """A misclassified input has no row. `strength` is NaN for one that never flips."""
    require_corruptions(results)
    if not results.directions:
        raise RayprobeError("This run measured only the severities, so it has no breaking points.")
    rays = nearer_ways(results)
    plans = [results.curves[label] for label in rays.direction]
    ways = zip(plans, rays.margin, rays.draw, strict=True)
    return pd.DataFrame(
        {
            "sample": rays["sample"],
            "corruption": rays.direction,
            "strength": np.array([plan.strength(eps, draw) for plan, eps, draw in ways], float),
            "unit": [plan.unit for plan in plans],
            "guarantee": rays.guarantee,
            "comes_back": rays.reenters,
            "prediction": rays.prediction,
            "new_class": rays.new_class,
            "path": rays.path,
        }
    ).reset_index(drop=True)


def by_corruption(results: Results) -> pd.DataFrame:
    """Over the correct inputs. `tenth` and `median` are distances from the unchanged strength."""
    require_corruptions(results)
    rays = nearer_ways(results)
    rows = []
    for label in results.directions:
        own = rays[rays.direction == label]
        margins = np.sort(own.margin.to_numpy(float))
        rows.append(
            {
                "corruption": label,
                "unit": results.curves[label].unit,
                "n": len(own),
                "tenth": margins[math.ceil(_FIRST_SHARE * len(own)) - 1] if len(own) else math.nan,
                **median_estimate(own.margin, own["sample"]).columns("median"),
                "deviation": results.curves[label].deviation or math.nan,
                "never": np.isinf(margins).mean() if len(own) else math.nan,
                "comes_back": own.reenters.astype(float).mean(),
                "sure": (own.guarantee != Guarantee.BRACKETED).mean(),
                "left_out": len(results.inputs) - len(own),
            }
        )
    columns = ["corruption", "unit", "n", "tenth", *Estimate().columns("median"), "deviation"]
    return pd.DataFrame(rows, columns=[*columns, "never", "comes_back", "sure", "left_out"])


def are_correct(results: Results, plan: CurvePlan, inputs: pd.DataFrame) -> np.ndarray:
    """By way, input and severity. An input on which the model or the corruption failed is not."""
    correct = np.zeros((plan.draws, len(inputs), len(plan.strengths)), bool)
    for place, (sample, own_class) in enumerate(
        zip(inputs["sample"], inputs.own_class, strict=True)
    ):
        for draw in range(plan.draws):
            if record := results.severities.get((sample, plan.corruption, draw)):
                correct[draw, place] = [k == own_class for k in record.classes]
    return correct


def at_the_worse_way(correct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each severity the way with the lower accuracy, and by input and severity its answers."""
    draws = correct.sum(1).argmin(0)
    return draws, correct[draws, :, np.arange(len(draws))].T


def accuracy(results: Results, inputs: pd.DataFrame | None = None) -> pd.DataFrame:
    """Measured at each strength, since a class can come back. `held` counts no input that left."""
    require_corruptions(results)
    if inputs is None:
        inputs = counted_inputs(results).counted
    rays = nearer_ways(results)
    rows = []
    for label, plan in results.curves.items():
        draws, correct = at_the_worse_way(are_correct(results, plan, inputs))
        margins = inputs["sample"].map(rays[rays.direction == label].set_index("sample").margin)
        for place, eps in enumerate(plan.distances):
            if place + 1 in plan.missing:
                continue
            has_held = inputs.correct & (margins > eps)
            rows.append(
                {
                    "corruption": label,
                    "severity": place + 1,
                    "strength": plan.strength(eps, int(draws[place])),
                    "n": len(inputs),
                    "correct": int(correct[:, place].sum()),
                    **share_estimate(correct[:, place], inputs["sample"]).columns("accuracy"),
                    "held": has_held.mean() if results.directions else math.nan,
                    "unit": plan.unit,
                    "left_out": len(results.inputs) - len(inputs),
                }
            )
    return pd.DataFrame(rows)


def mean_corruption_error(results: Results, inputs: pd.DataFrame) -> float:
    """In percent of AlexNet's. NaN without all 15 kinds, five severities and 1,000 classes."""
    classes = {results.record.data.classes_present, results.record.model.classes}
    if classes != {IMAGENET_CLASSES} or not len(inputs):
        return math.nan
    ratios = []
    for kind, of_alexnet in ALEXNET_ERRORS.items():
        plan = results.curves.get(kind)
        if plan is None or plan.benchmark != IMAGENET_C or plan.missing:
            return math.nan
        ratios.append((1 - are_correct(results, plan, inputs).mean()) / of_alexnet)
    return 100 * float(np.mean(ratios))
