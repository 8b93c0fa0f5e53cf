"""Refuses a run whose figures would mislead, before any work is done."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from rayprobe.attacks.nearest import require_fine_precision
from rayprobe.certificates.lowering import lowered
from rayprobe.certificates.smoothing import SmoothedClassifier
from rayprobe.common.errors import RayprobeError
from rayprobe.data.classes import NO_LABEL
from rayprobe.data.references import classified
from rayprobe.plugging.traits import traits_of
from rayprobe.probes.fitting import NO_PROBE_DATA
from rayprobe.rays.threat import norm_of
from rayprobe.results.doubts import NEVER_ACCEPTED
from rayprobe.results.robustness import NO_TABLE_IF_RANDOM
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.transfer import Transfer
from rayprobe.schema.shapes import is_picture

_GREY_LEVELS = 255

# Labels are in another order than the model's if renumbering at least two of them would bring the
# accuracy, on them and on all, to this share, on enough inputs, and from far less.
_ACCURACY_WHEN_RENUMBERED = 0.7
_LEAST_GAINED = 8
_LEAST_FACTOR = 4
_LABELS_LISTED = 5


def refuse_if_misleading(plan: Plan) -> None:
    settings = plan.settings
    for kind in settings.accept:
        if kind in NEVER_ACCEPTED:
            raise RayprobeError(f"A doubt of the kind {kind!r} is settled only by its remedy.")
    if plan.attacks:
        require_fine_precision(plan.network)
    if plan.smoothing is not None:
        smoothed = SmoothedClassifier(plan.network, plan.smoothing, settings.seed)
        smoothed.require_usable(plan.reader.example[None], plan.threats.whole[[0]])
        plan.smoothing.require_within_reach(plan.budgets, plan.stretch)
    if plan.network.verdict.random and plan.at and settings.command != "evaluate":
        raise RayprobeError(f"{NO_TABLE_IF_RANDOM} `analyze` without --at still gives its margins.")
    if plan.judges_by_draws and plan.threats.whole.target is not None:
        raise RayprobeError("A random model cannot be evaluated with a target.")
    if settings.certify:
        lowered(plan.network)  # It refuses a model that cannot be certified.
    _check_attacks(plan)
    if plan.probe is not None and len(plan.probe_candidates()) < 2:
        raise RayprobeError(NO_PROBE_DATA)
    _check_budgets(plan)


def _check_attacks(plan: Plan) -> None:
    has_budgets = bool(plan.budgets)
    if plan.judges_by_draws and not has_budgets:
        raise RayprobeError("The model is random, so it is evaluated at given budgets. Give --at.")
    if plan.attacks and not plan.has_curve and not has_budgets:
        raise RayprobeError("Without the curve, only budgets are decided. Give one above 0.")
    for attack in plan.attacks:
        if traits_of(attack).needs_budgets and not has_budgets:
            raise RayprobeError(f"The attack {attack.label!r} works at given budgets. Give --at.")
        if isinstance(attack.value, Transfer):
            attack.value.require_inputs(plan.reader, plan.samples)


def _check_budgets(plan: Plan) -> None:
    """A budget that reaches every point of the box can turn any input into any other."""
    threat = plan.threats.whole
    shape = plan.reader.example.shape
    is_in_pixels = is_picture(shape) and threat.scale is None
    if plan.settings.mask is not None or (threat.box is None and not is_in_pixels):
        return
    low, high = threat.box or plan.model.bounds
    widths = torch.as_tensor(high - low).double().expand(1, *shape)
    example = plan.reader.example
    if threat.box is None and not ((example >= low) & (example <= high)).all():
        return  # The model's bounds are only a default, and this data is in other units.
    diameter = float(threat.distance(widths))
    too_wide = [eps for eps in plan.at if eps >= diameter]
    if not too_wide:
        return
    norm = norm_of(threat)
    message = (
        f"A budget of {too_wide[0]:g} in {norm.symbol} lets every value take any value in its "
        f"range, which is {diameter:g} across, so it can turn any input into any other."
    )
    if is_in_pixels and norm.limits_each_feature:
        message += (
            f" For {too_wide[0]:g} grey levels, write {too_wide[0] * diameter:g}/{_GREY_LEVELS}."
        )
    raise RayprobeError(message)


def check_order_of_labels(plan: Plan) -> None:
    """Pictures often lie in folders that are numbered otherwise than the model's classes."""
    labels = plan.split.labels
    if labels is None or not plan.split.paths or plan.settings.class_map is not None:
        return
    labelled = [sample for sample in plan.samples if labels[sample] != NO_LABEL]
    found = classified(plan.network, plan.reader, labelled[: plan.network.defaults.samples])
    predictions = [plan.classes.kept[column] for column in found.classes.tolist()]
    better = better_numbering(labels[list(found.samples)].tolist(), predictions)
    if better:
        pairs = [f"{label} as {k}" for label, k in list(better.items())[:_LABELS_LISTED]]
        raise RayprobeError(
            "The pictures' labels are not in the order of the model's classes: it steadily answers "
            f"label {', '.join(pairs)}. Give --class-map FILE, a JSON object from each folder's "
            "name or label to the model's class. With one, the labels are taken as they are given."
        )


def better_numbering(labels: list[int], predictions: list[int]) -> dict[int, int]:
    """The labels that plainly stand for other classes of the model, with those classes."""
    if not labels:
        return {}
    present, rows = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(present), max(*labels, *predictions) + 1), int)
    for row, prediction in zip(rows, predictions, strict=True):
        counts[row, prediction] += 1
    places, classes = linear_sum_assignment(counts, maximize=True)
    right_as_given = counts[places, present]
    right_when_renumbered = counts[places, classes]
    moves = right_when_renumbered > right_as_given

    gained = right_when_renumbered[moves].sum()
    is_plain = (
        moves.sum() >= 2
        and gained >= _LEAST_GAINED
        and gained >= _LEAST_FACTOR * right_as_given[moves].sum()
        and gained >= _ACCURACY_WHEN_RENUMBERED * counts[moves].sum()
        and right_when_renumbered.sum() >= _ACCURACY_WHEN_RENUMBERED * len(labels)
    )
    if not is_plain:
        return {}
    return dict(zip(present[moves].tolist(), classes[moves].tolist(), strict=True))
