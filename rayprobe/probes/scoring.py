"""Measures the model and its probes on clean, held-out inputs, and warns of what looks wrong."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rayprobe.data.classes import Classes
from rayprobe.data.sampling import groups, input_hash, read_batch
from rayprobe.errors import RayprobeError, describe, warn
from rayprobe.graph.isolation import isolated
from rayprobe.interfaces import Split
from rayprobe.options import Choice
from rayprobe.probes.fitting import ProbeSet
from rayprobe.probes.rungs import Rungs, gamma
from rayprobe.progress import track
from rayprobe.rays.vectors import finite_rows

_MOST_PROBED = 2000


def score_held_out(
    rungs: Rungs,
    split: Split,
    order: Sequence[int],
    fitted_on: Collection[str],
    classes: Classes,
    example: Tensor,
    progress: bool,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The model's accuracy, and each probe's accuracy and agreement with the model."""
    network = rungs.network
    correct, probes_correct, probes_agree = [], [], []
    probed, failures = 0, []

    def work(samples: Sequence[int]) -> None:
        nonlocal probed
        batch = read_batch(split, samples, example)
        finite = finite_rows(batch.x)
        if not finite.any():
            return
        x = batch.x[finite]
        labels = torch.tensor([classes.column(batch.labels[i]) for i in batch.readable])[finite]
        if rungs.taps and probed < _MOST_PROBED:
            logits, scores = rungs.scores(x)
            held_out = torch.tensor([input_hash(one) not in fitted_on for one in x])
            right, agrees = (g[:, :-1] > 0 for g in gamma(scores, labels, logits.argmax(1)))
            probes_correct.append(right[held_out & (labels >= 0)])
            probes_agree.append(agrees[held_out])
            probed += int(held_out.sum())
        else:
            logits = network.logits(x)
        correct.append((logits.argmax(1).cpu() == labels)[labels >= 0])

    batches = groups(order, min(network.batch_size, 250))
    for samples in track(batches, "Checking clean inputs", len(batches), progress):
        if split.labels is not None or (rungs.taps and probed < _MOST_PROBED):
            failures += [error for _, error in isolated(network, work, samples) if error]
    if failures and not correct:
        raise RayprobeError(f"The model or its probes fail on the data: {describe(failures[0])}")

    accuracy, count = _share(correct)
    if count >= 10:
        _warn_near_chance(float(accuracy), count, network.classes)
    (right, labelled), (agree, held) = _share(probes_correct), _share(probes_agree)
    probes = [
        {
            "accuracy": float(right[place]) if labelled else None,
            "accuracy_n": labelled,
            "agreement": float(agree[place]) if held else None,
            "agreement_n": held,
        }
        for place in range(len(rungs.taps))
    ]
    return {"accuracy": float(accuracy) if count else None, "n": count}, probes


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
    count, present = len(data.samples), set(data.columns)
    needed = 2 * statistics.median_high(tap["features"] for tap in taps)
    if getattr(probe.value, "uses_labels", True):
        needed = 10 * len(present - {-1} or classes.kept)
        missing = [k for column, k in enumerate(classes.kept) if column not in present]
        if missing and -1 not in present:
            listed = ", ".join(map(str, missing[:10])) + ", …" * (len(missing) > 10)
            warn(
                f"The probe data lacks {len(missing)} of the model's {len(classes.kept)} classes "
                f"({listed}). No probe can name them, so depth never locks there. Use "
                "--restrict-classes, or --probe logit."
            )
    if count < needed:
        warn(
            f"The probes were fitted on {count:,} inputs, too little data to trust them; they need "
            f"about {needed:,}. Read depth beside their held-out agreement, or give more "
            "--probe-data."
        )
    if stopped := [tap["tap"] for tap in taps if tap["converged"] is False]:
        warn(f"The probes of {', '.join(stopped)} did not converge. Raise the option max_iter.")
