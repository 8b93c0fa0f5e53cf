"""The statistics of one run: its accuracy, its margins and its nearest boundaries."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.results import robustness
from rayprobe.results.intervals import Estimate, Side, median, median_estimate, paired_ratio
from rayprobe.results.layers import LayerStatistics
from rayprobe.results.measures import (
    accuracy_curve,
    anisotropy_columns,
    curve_points,
    margin_columns,
    measured,
    share,
)
from rayprobe.results.reading import NEAREST, Results
from rayprobe.schema.outcomes import Status

_MOST_PAIRED = 12


@dataclass(frozen=True)
class CleanAccuracy:
    """How the model does on the analysed inputs.

    Attributes:
        inputs: All of them.
        n: Those that count. Without any labels, that is all the usable ones.
        labelled: Those of the `n` that have a label, which is all or none.
    """

    inputs: int
    n: int
    labelled: int
    correct: int
    accuracy: float


@dataclass(frozen=True)
class NearestSummary:
    """Over `n` attacked inputs. One near which no flip was found counts as infinitely far.

    Attributes:
        certified_median: Of their certified radii, or NaN if the run seeks none.
        missed_by_attack: The inputs near which the run's attack found no flip.
        missed_by_all: Those near which nothing did.
        sources: How many inputs owe their nearest flip to each attack or direction.
    """

    n: int
    median: Estimate
    deepfool_median: float
    certified_median: float
    missed_by_attack: int
    missed_by_all: int
    sources: dict[str, int]


class Statistics:
    """In each table, `left_out` counts the analysed inputs that its figures do not draw on."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._inputs = len(results.inputs)
        kept = measured(results.rays)
        self._measured = {name: kept[kept.direction == name] for name in results.directions}
        self.layers = LayerStatistics(results)

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        results = self._results
        if not results.directions:
            return pd.DataFrame(columns=["direction", *margin_columns(results.rays), "left_out"])
        return pd.DataFrame(
            {
                "direction": name,
                "eps_max": results.ends[name].most,
                **margin_columns(rays),
                **anisotropy_columns(rays),
                "median_fraction": median(rays.fraction.dropna()),
                "outside": share(rays.outside.dropna() > results.half_a_grey_level),
                "least_end": results.ends[name].least,
                "path": results.plans[name].path,
                "left_out": self._inputs - rays["sample"].nunique(),
            }
            for name, rays in self._measured.items()
        )

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """A measured ray's prediction is its label, if it has one."""
        sizes = self._results.inputs.own_class.value_counts()
        rows = []
        for name, rays in self._measured.items():
            for k in sorted(rays.prediction.unique().tolist()):
                columns = margin_columns(rays[rays.prediction == k])
                left_out = max(0, sizes.get(k, 0) - columns["inputs"])
                rows.append({"direction": name, "class": k, **columns, "left_out": left_out})
        names = ["direction", "class", *margin_columns(self._results.rays[:0]), "left_out"]
        return pd.DataFrame(rows, columns=names)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        results = self._results
        robustness.require_curve(results)
        counted = robustness.population(results, results.inputs, for_attacks=False).counted
        of_counted = results.rays[results.rays["sample"].isin(counted["sample"])]
        curves = []
        for name in results.directions:
            rays = of_counted[of_counted.direction == name]
            eps = curve_points(results.rays, results.ends[name].most)
            inputs = rays["sample"].nunique()
            curve = {"direction": name, "eps": eps, "accuracy": accuracy_curve(rays, eps)}
            curves.append(pd.DataFrame(curve).assign(inputs=inputs, left_out=self._inputs - inputs))
        attacked = robustness.attacked_population(results)
        if results.record.attack is not None and len(attacked.counted):
            curves.append(robustness.curve(results, attacked).assign(direction=NEAREST))
        return pd.concat(curves, ignore_index=True)

    @cached_property
    def direction_pairs(self) -> pd.DataFrame:
        """Each direction against each earlier one, on the inputs that have a ray along both."""
        rows = []
        for base, name in combinations(self._results.directions[:_MOST_PAIRED], 2):
            pairs = self._measured[name].merge(
                self._measured[base], on="sample", suffixes=("", "_base")
            )
            if pairs.draw.any() and pairs.draw_base.any():
                pairs = pairs[pairs.draw == pairs.draw_base]
            top = _side(pairs.realised, pairs.realised_max)
            bottom = _side(pairs.realised_base, pairs.realised_max_base)
            ratio = paired_ratio(top, bottom, pairs["sample"], self._results.tolerance)
            inputs = pairs["sample"].nunique()
            about = {"direction": name, "against": base, "inputs": inputs}
            rows.append({**about, **ratio.columns(), "left_out": self._inputs - inputs})
        return pd.DataFrame(rows)

    @cached_property
    def nearest_by_class(self) -> pd.DataFrame:
        """Among the correct inputs of each class. `median` is `inf` if most showed no flip."""
        inputs = self._results.inputs
        sizes = inputs.own_class.value_counts()
        is_sound = inputs.correct & ~inputs.failed & (inputs.status != Status.AT_TARGET)
        usable = inputs[inputs.is_attacked & inputs.has_distance & is_sound]
        rows = []
        for k in sorted(usable.own_class.unique().tolist()):
            of_class = usable[usable.own_class == k]
            estimate = median_estimate(of_class.flips_at, of_class["sample"])
            about = {"class": k, "inputs": len(of_class)}
            rows.append(
                {**about, **estimate.columns("median"), "left_out": sizes[k] - len(of_class)}
            )
        names = ["class", "inputs", *Estimate().columns("median"), "left_out"]
        return pd.DataFrame(rows, columns=names)

    @cached_property
    def clean(self) -> CleanAccuracy:
        results = self._results
        counted = robustness.population(results, results.inputs, for_attacks=False).counted
        labelled = counted[counted.label.notna()]
        return CleanAccuracy(
            inputs=self._inputs,
            n=len(counted),
            labelled=len(labelled),
            correct=round(robustness.stands(labelled, 0).sum()),
            accuracy=share(robustness.stands(labelled, 0)),
        )

    @cached_property
    def nearest(self) -> NearestSummary:
        inputs = self._results.searched
        return NearestSummary(
            n=len(inputs),
            median=median_estimate(inputs.isotropic_margin.fillna(math.inf), inputs["sample"]),
            deepfool_median=median(inputs.deepfool_margin.fillna(math.inf)),
            certified_median=median(inputs.certified_radius.dropna()),
            missed_by_attack=int(inputs.attack_margin.isna().sum()),
            missed_by_all=int(inputs.isotropic_margin.isna().sum()),
            sources=_tally(inputs.isotropic_from),
        )

    def summary(self) -> dict[str, Any]:
        """As `run.json` holds it."""
        rays = self._results.rays
        nearest = self.nearest
        return {
            "clean": asdict(self.clean),
            "status": _tally(rays.status),
            "guarantee": _tally(measured(rays).guarantee),
            "nearest": {
                "n": nearest.n,
                **nearest.median.columns("median"),
                "deepfool_median": nearest.deepfool_median,
                "attack_failed": nearest.missed_by_attack,
                "from": nearest.sources,
            },
            "directions": self.by_direction.to_dict("records"),
        }


def _side(realised: "pd.Series[float]", realised_max: "pd.Series[float]") -> Side:
    followed = realised_max[np.isinf(realised)]
    return Side.of(realised, float(followed.min()) if len(followed) else math.inf)


def _tally(values: "pd.Series[Any]") -> dict[str, int]:
    return {str(key): int(number) for key, number in values.value_counts().items()}
