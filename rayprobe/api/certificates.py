"""`certify`: how far each input is sure to be from every boundary."""

import math
from typing import Any

import torch
from torch import nn

from rayprobe.api.batches import Batch, network_for, placed_like
from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.certificates.bounds import ByBounds
from rayprobe.certificates.certifier import Question, certified_radii
from rayprobe.graph.devices import cpu_by_default
from rayprobe.plugging.choices import choose
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.faults import clean_logits, input_faults
from rayprobe.rays.results import Certificates
from rayprobe.rays.threat_options import build_threat, column_names
from rayprobe.schema import values
from rayprobe.schema.defaults import WORK_FOR_A_RADIUS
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
) -> Certificates:
    """Both bounds on each input's distance to the nearest boundary: a radius, and a witness.

    The threat options `norm`, `clip`, `scale`, `mask` and `target` are those of `margin`.

    Args:
        module: A small classifier whose margins can be proved. It is left as it was found.
        x: A batch of inputs.
        work: The most that is spent on one input beyond plain bounds, in units of 5 × 10¹⁰
            multiplications, which take two cores about a second.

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
    with network_for(model, x, threat) as network:
        certifier = ByBounds(network, work)
        clean = clean_logits(network, x)
        aimer = Aimer(network, model)
        found = nearest_boundary(aimer, threat, choose("attack", "best"), x, clean, range(len(x)))
        flips_at = found.distance.nan_to_num(nan=math.inf).tolist()
        radius = torch.zeros(len(x), dtype=torch.float64)
        questions = []
        for row, fault in enumerate(input_faults(clean, threat)):
            if fault is Status.NON_FINITE:
                radius[row] = torch.nan
            elif fault is None:
                leader = int(clean[row].argmax())
                questions.append(Question(row, x[[row]], threat[[row]], leader, flips_at[row]))
        for question, own in zip(questions, certified_radii(certifier, questions), strict=True):
            radius[question.sample] = own
        return placed_like(x, Certificates(radius, found.distance, found.new_class, found.point))
