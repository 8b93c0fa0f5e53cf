"""Measures the model and its probes on clean, held-out inputs, and warns of what looks wrong."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.progress import track
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Reader, groups, input_hash
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import Choice
from rayprobe.probes.fitting import ProbeSet
from rayprobe.probes.readability import centred
from rayprobe.probes.rungs import Rungs, gamma, scores_of
from rayprobe.rays.vectors import finite_rows

_WEAK = 0.6
_MOST_PROBED = 2000
_MOST_KEPT = 500
_MOST_KEPT_SCORES = 4_000_000


@dataclass(frozen=True)
class HeldOut:
    """Attributes:
    model: Its accuracy and n.
    taps: Each probe's accuracy and agreement with the model, and its control's.
    scores: By input, rung and class, for judging which taps can read a ray.
    """

    model: dict[str, Any]
    taps: list[dict[str, Any]]
    scores: Tensor


def score_held_out(
    rungs: Rungs,
    controls: Rungs,
    reader: Reader,
    order: Sequence[int],
    fitted_on: Collection[str],
    classes: Classes,
    progress: bool,
) -> HeldOut:
    network = rungs.network
    outcomes = defaultdict[str, list[Tensor]](list)
    kept = torch.empty(0, len(rungs.taps) + 1, network.classes)
    room = min(_MOST_KEPT, max(50, _MOST_KEPT_SCORES // kept.shape[1:].numel()))
    probed = 0
    failures = []

    def work(samples: Sequence[int]) -> None:
        nonlocal probed, kept
        batch = reader.read(samples)
        finite = finite_rows(batch.x)
        if not finite.any():
            return
        x = batch.x[finite]
        labels = torch.tensor([classes.column(batch.labels[i]) for i in batch.readable])[finite]
        if rungs.taps and probed < _MOST_PROBED:
            logits, both = scores_of([rungs, controls], x)
            held_out = (
                torch.tensor([input_hash(one) not in fitted_on for one in x])
                & finite_rows(logits).cpu()
            )
            for prefix, scores in zip(("", "control_"), both, strict=True):
                right, agrees = (g[:, :-1] > 0 for g in gamma(scores, labels, logits.argmax(1)))
                outcomes[f"{prefix}accuracy"].append(right[held_out & (labels >= 0)])
                outcomes[f"{prefix}agreement"].append(agrees[held_out])
            kept = torch.cat([kept, both[0].cpu()[held_out][: room - len(kept)]])
            probed += int(held_out.sum())
        else:
            logits = network.logits(x)
        outcomes["model"].append((logits.argmax(1).cpu() == labels)[labels >= 0])

    batches = groups(order, min(network.batch_size, 250))
    for samples in track(batches, "Checking clean inputs", len(batches), progress):
        if reader.split.labels is not None or (rungs.taps and probed < _MOST_PROBED):
            failures += [error for _, error in isolated(network, work, samples) if error]
    if failures and not outcomes["model"]:
        raise RayprobeError(f"The model or its probes fail on the data: {describe(failures[0])}")

    accuracy, count = _share(outcomes["model"])
    if count >= 10:
        _warn_near_chance(float(accuracy), count, network.classes)
    taps: list[dict[str, Any]] = [{} for _ in rungs.taps]
    for name in ("accuracy", "agreement", "control_accuracy", "control_agreement"):
        shares, n = _share(outcomes[name])
        for place, tap in enumerate(taps):
            tap |= {
                name: float(shares[place]) if n else None,
                f"{name.removeprefix('control_')}_n": n,
            }
    return HeldOut(
        {"accuracy": float(accuracy) if count else None, "n": count},
        taps,
        centred(kept) if len(kept) else kept,
    )


def _share(parts: list[Tensor]) -> tuple[Tensor, int]:
    outcomes = torch.cat(parts) if parts else torch.empty(0)
    return outcomes.double().mean(0), len(outcomes)


def _warn_near_chance(accuracy: float, count: int, classes: int) -> None:
    chance = 1 / classes
    if accuracy <= chance + 0.3 * (1 - chance):
        how = "NEAR CHANCE" if accuracy < 3 * chance + 0.05 else "VERY LOW"
        warn(
            f"CLEAN ACCURACY IS {how}: {accuracy:.1%} of {count:,} inputs, where guessing "
            f"gives {chance:.1%}. Likely causes: inverted polarity (dark on light, or light on "
            "dark); the wrong scale (0 to 255, or 0 to 1); normalisation missing or applied "
            "twice; labels numbered differently from the model's classes; unloaded weights."
        )


def warn_about_probes(
    probe: Choice, data: ProbeSet, taps: Sequence[Mapping[str, Any]], classes: Classes
) -> None:
    present = set(data.columns)
    if getattr(probe.value, "uses_labels", True):
        missing = [k for column, k in enumerate(classes.kept) if column not in present]
        if missing and -1 not in present:
            listed = ", ".join(map(str, missing[:10])) + ", …" * (len(missing) > 10)
            warn(
                f"The probe data lacks {len(missing)} of the model's {len(classes.kept)} classes "
                f"({listed}). No probe can name them, so depth never locks there. Use "
                "--restrict-classes, or --probe logit."
            )
    counted = [tap for tap in taps if tap["agreement"] is not None]
    if weak := [tap for tap in counted if tap["agreement"] < _WEAK]:
        listed = ", ".join(f"{tap['tap']} {tap['agreement']:.0%}" for tap in weak)
        warn(
            "Some probes, which read a class from one layer, seldom agree with the model on "
            f"held-out inputs ({listed}). Those layers may not hold the class yet, or "
            f"{len(data.samples):,} inputs are too little data to find it. This weakens only the "
            "findings about layers."
        )
    if stopped := [tap["tap"] for tap in taps if tap["converged"] is False]:
        warn(f"The probes of {', '.join(stopped)} did not converge. Raise the option max_iter.")
