"""`certify`: how far each input is sure to be from every boundary."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rayprobe.api.batches import Batch, network_for, placed_like
from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.attacks.witnesses import nothing_found
from rayprobe.certificates.bounds import ByBounds
from rayprobe.certificates.certifier import Certifier, Question, certified_radii
from rayprobe.certificates.smoothing import SmoothedClassifier, Smoothing, stretch_of
from rayprobe.graph.devices import cpu_by_default
from rayprobe.plugging.choices import choose
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.faults import clean_logits, input_faults
from rayprobe.rays.geometry import NO_CLASS
from rayprobe.rays.results import Certificates, Nearest
from rayprobe.rays.threat import Threat
from rayprobe.rays.threat_options import build_threat, column_names
from rayprobe.schema import values
from rayprobe.schema.defaults import ALPHA, MOST_DRAWS, WORK_FOR_A_RADIUS
from rayprobe.schema.outcomes import Status


@cpu_by_default()
def certify(
    module: nn.Module | Model,
    x: Batch,
    *,
    norm: str = "l2",
    clip: bool | tuple[Any, Any] = False,
    scale: Batch | None = None,
    mask: Batch | None = None,
    target: int | Batch | None = None,
    work: float = WORK_FOR_A_RADIUS,
    smoothing: float | None = None,
    alpha: float = ALPHA,
    most_draws: int = MOST_DRAWS,
    at: Any = None,
    seed: int = 0,
) -> Certificates:
    """Both bounds on each input's distance to the nearest boundary: a radius, and a witness.

    The threat options `norm`, `clip`, `scale`, `mask` and `target` are those of `margin`.

    Args:
        module: A small classifier whose margins can be proved, or with `smoothing` any.
        x: A batch of inputs.
        work: The most that is spent on one input beyond plain bounds, in units of 5 × 10¹⁰
            multiplications, which take two cores about a second.
        smoothing: Certifies the classifier as smoothed by Gaussian noise of this σ, instead.
        alpha: The chance that a smoothed input's certificate is wrong.
        most_draws: For one smoothed input.
        at: One or more radii. Work on an input stops once they are decided.
        seed: Of the noise.

    Raises:
        RayprobeError: If the model cannot be certified, or is too large.
    """
    model = as_model(module)
    names = column_names(x)
    x = inputs.as_batch(x, "x")
    work = values.NOT_NEGATIVE.checked("work", work)
    threat = build_threat(
        x.shape,
        model.bounds,
        norm=norm,
        clip=clip,
        scale=scale,
        mask=mask,
        target=target,
        names=names,
    )
    budgets = [] if at is None else [eps for eps in values.budgets(at) if eps]
    with network_for(model, x, threat) as network:
        certifier: Certifier
        if smoothing is None:
            certifier = ByBounds(network, work)
            clean = clean_logits(network, x)
            attack = choose("attack", "best")
            found = nearest_boundary(Aimer(network, model), threat, attack, x, clean, range(len(x)))
        else:
            noise = Smoothing(
                values.POSITIVE.checked("smoothing", smoothing),
                values.CHANCE.checked("alpha", alpha),
                values.DRAWS.checked("most_draws", most_draws),
            )
            noise.require_within_reach(budgets, stretch_of(threat, x.shape[1:]))
            certifier = SmoothedClassifier(network, noise, values.SEED.checked("seed", seed))
            certifier.require_usable(x, threat)
            clean = certifier.logits(x, threat, range(len(x)))
            found = nothing_found(x)

        radius = _radii(certifier, x, threat, clean, found, budgets)
        is_sure = radius >= 0 if smoothing is None else radius > 0
        prediction = clean.argmax(1).where(is_sure, NO_CLASS)
        result = Certificates(radius, found.distance, found.new_class, found.point, prediction)
        return placed_like(x, result)


def _radii(
    certifier: Certifier,
    x: Tensor,
    threat: Threat,
    clean: Tensor,
    found: Nearest,
    budgets: list[float],
) -> Tensor:
    flips_at = found.distance.nan_to_num(nan=math.inf).tolist()
    radii = torch.zeros(len(x), dtype=torch.float64)
    questions = []
    for row, fault in enumerate(input_faults(clean, threat)):
        if fault is Status.NON_FINITE:
            radii[row] = torch.nan
        elif fault is None:
            leader = int(clean[row].argmax())
            questions.append(Question(row, x[[row]], threat[[row]], leader, flips_at[row], budgets))
    for question, radius in zip(questions, certified_radii(certifier, questions), strict=True):
        radii[question.sample] = radius
    return radii
