"""The table of inputs, and whether their cheap logit gaps rank them as their margins do."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from rayprobe.results.intervals import LEAST_INPUTS, TAIL, Estimate
from rayprobe.results.reading import Results

_Z = -float(special.ndtri(TAIL))
_VARIANCE_OF_TAU = 0.437  # Of its Fisher transform, times n − 4 (Fieller et al. 1957).
_AREAS_TRIED = 10_001


def input_table(results: Results) -> pd.DataFrame:
    inputs = results.inputs.reset_index(drop=True)
    names = results.record.model.class_names

    def named(classes: "pd.Series[int]") -> "pd.Series[str]":
        return classes.map(dict(enumerate(names or ()))).astype(object)

    return pd.DataFrame(
        {
            "sample": inputs["sample"],
            "label": inputs.label,
            "prediction": inputs.prediction,
            "correct": inputs.correct,
            "logit_gap": inputs.logit_gap,
            "isotropic_margin": inputs.isotropic_margin,
            "signed_margin": inputs.signed_margin,
            "certified_radius": inputs.certified_radius,
            "status": inputs.status,
            "label_name": named(inputs.label),
            "prediction_name": named(inputs.prediction),
            "path": inputs.path,
            "reason": inputs.reason,
        }
    )


def consistency(results: Results, budgets: Sequence[float]) -> pd.DataFrame:
    """Margin consistency (Ngnawé et al. 2024), over the correct inputs that were attacked."""
    inputs = results.searched[~results.searched.failed].dropna(subset="logit_gap")
    tau = _kendalls_tau(inputs.logit_gap, inputs.flips_at).columns("tau")
    rows = []
    for eps in budgets:
        is_near = inputs.flips_at <= eps
        auroc = _auroc(inputs.logit_gap, is_near).columns("auroc")
        rows.append({"eps": eps, "n": len(inputs), "near": int(is_near.sum()), **auroc, **tau})
    table = pd.DataFrame(rows, columns=["eps", "n", "near", *Estimate().columns("auroc"), *tau])
    return table.assign(left_out=len(results.inputs) - len(inputs))


def _kendalls_tau(gaps: "pd.Series[float]", distances: "pd.Series[float]") -> Estimate:
    """An input with no flip ranks behind all that have one."""
    n = len(gaps)
    if n < LEAST_INPUTS or gaps.nunique() < 2 or distances.nunique() < 2:
        return Estimate()
    tau = float(gaps.rank().corr(distances.rank(), "kendall"))
    one_pair = 2 / (n * (n - 1))  # So that a perfect ranking of a few inputs keeps some doubt.
    centre = math.atanh(max(one_pair - 1, min(tau, 1 - one_pair)))
    error = _Z * math.sqrt(_VARIANCE_OF_TAU / (n - 4))
    return Estimate(tau, min(tau, math.tanh(centre - error)), max(tau, math.tanh(centre + error)))


def _auroc(gaps: "pd.Series[float]", is_near: "pd.Series[bool]") -> Estimate:
    """The chance that a near input has a smaller gap than a far one, with Newcombe's interval."""
    near = int(is_near.sum())
    far = len(gaps) - near
    if not near or not far:
        return Estimate()
    area = float(gaps.rank()[~is_near].sum() - far * (far + 1) / 2) / (near * far)
    true = np.linspace(0, 1, _AREAS_TRIED)
    spread = (len(gaps) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    variance = true * (1 - true) * (1 + spread) / (near * far)
    plausible = [area, *true[np.abs(true - area) <= _Z * np.sqrt(variance)]]
    return Estimate(area, float(min(plausible)), float(max(plausible)))
