"""Measures the model and its probes on clean, held-out inputs, and warns of what looks wrong."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.common.progress import track
from rayprobe.data.classes import NO_LABEL, Classes
from rayprobe.data.sampling import Reader, groups, input_hash
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import Choice
from rayprobe.probes.fitting import ProbeSet, doubt_the_probes
from rayprobe.probes.readability import centred
from rayprobe.probes.rungs import Rungs, gamma, scores_of
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.run import Accuracy, TapScores

_MOST_PROBED = 2000  # Past so many inputs, only the model is scored.
# The scores that are kept to judge readability: of this many inputs, if there is room.
_MOST_KEPT = 500
_LEAST_KEPT = 50
_MOST_KEPT_SCORES = 4_000_000
_MOST_AT_ONCE = 250

_CLASSES_LISTED = 10


@dataclass
class Tally:
    """How many inputs each tap has got right, of `n`."""

    right: Tensor
    n: int = 0

    def add(self, is_right: Tensor) -> None:
        self.right = self.right + is_right.sum(0)
        self.n += len(is_right)

    def share(self, place: int) -> float | None:
        return int(self.right[place]) / self.n if self.n else None


class ProbeTallies:
    """For one set of probes: their accuracy on the labels, and their agreement with the model."""

    def __init__(self, taps: int) -> None:
        self.accuracy = Tally(torch.zeros(taps, dtype=torch.long))
        self.agreement = Tally(torch.zeros(taps, dtype=torch.long))

    def add(self, scores: Tensor, labels: Tensor, prediction: Tensor) -> None:
        for_label, for_prediction = gamma(scores, labels, prediction)
        self.accuracy.add(for_label[labels != NO_LABEL, :-1] > 0)
        self.agreement.add(for_prediction[:, :-1] > 0)


class HeldOut:
    """Scores a model, its probes and their controls on clean inputs, in one pass over each.

    `fitted_on` holds the hashes of the inputs that say nothing about the probes.
    """

    def __init__(
        self, rungs: Rungs, controls: Rungs, fitted_on: Collection[str], classes: Classes
    ) -> None:
        self._rungs = rungs
        self._controls = controls
        self._network = rungs.network
        self._fitted_on = fitted_on
        self._classes = classes
        self._model = Tally(torch.zeros(1, dtype=torch.long))
        self._has_run = False
        self.of_probes = ProbeTallies(len(rungs.taps))
        self.of_controls = ProbeTallies(len(rungs.taps))
        self._kept = torch.empty(0, len(rungs.taps) + 1, self._network.classes)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(accuracy=self._model.share(0), n=self._model.n)

    @property
    def scores(self) -> Tensor:
        """By input, rung and class, for judging which taps can read a ray."""
        return centred(self._kept) if len(self._kept) else self._kept

    def score(self, reader: Reader, samples: Sequence[int], progress: bool) -> None:
        batches = groups(samples, min(self._network.batch_size, _MOST_AT_ONCE))
        errors = []
        for batch in track(batches, "Checking clean inputs", len(batches), progress):
            if reader.split.labels is None and not self._wants_probes:
                continue
            outcomes = isolated(self._network, lambda some: self._add(reader, some), batch)
            errors += [error for _, error in outcomes if error]
        if errors and not self._has_run:
            raise RayprobeError(f"The model or its probes fail on the data: {describe(errors[0])}")

    @property
    def _wants_probes(self) -> bool:
        return bool(self._rungs.taps) and self.of_probes.agreement.n < _MOST_PROBED

    def _add(self, reader: Reader, samples: Sequence[int]) -> None:
        batch = reader.read(samples)
        is_finite = finite_rows(batch.x)
        if not is_finite.any():
            return
        x = batch.x[is_finite]
        columns = [self._classes.column(batch.labels[sample]) for sample in batch.readable]
        labels = torch.tensor(columns)[is_finite]
        logits = self._add_probes(x, labels) if self._wants_probes else self._network.logits(x)
        is_right = logits.argmax(1) == labels
        self._model.add(is_right[labels != NO_LABEL, None])
        self._has_run = True

    def _add_probes(self, x: Tensor, labels: Tensor) -> Tensor:
        """Gives the logits too."""
        logits, (scores, control_scores) = scores_of([self._rungs, self._controls], x)
        logits = logits.cpu()
        is_new = torch.tensor([input_hash(one) not in self._fitted_on for one in x])
        counts = is_new & finite_rows(logits)
        prediction = logits.argmax(1)[counts]
        scores = scores.cpu()[counts]
        self.of_probes.add(scores, labels[counts], prediction)
        self.of_controls.add(control_scores.cpu()[counts], labels[counts], prediction)
        fitting = _MOST_KEPT_SCORES // scores.shape[1:].numel()
        room = min(_MOST_KEPT, max(_LEAST_KEPT, fitting)) - len(self._kept)
        self._kept = torch.cat([self._kept, scores[:room]])
        return logits


def raise_doubts_about_probes(
    probe: Choice, data: ProbeSet, taps: Sequence[TapScores], classes: Classes
) -> None:
    if getattr(probe.value, "uses_labels", True):
        _doubt_missing_classes(data, classes)
    if stopped := [tap.tap for tap in taps if tap.converged is False]:
        doubt_the_probes(
            f"The probes of {', '.join(stopped)} did not converge. Raise the option max_iter."
        )


def _doubt_missing_classes(data: ProbeSet, classes: Classes) -> None:
    present = set(data.columns)
    missing = [k for column, k in enumerate(classes.kept) if column not in present]
    if not missing or NO_LABEL in present:  # Without a label, an input takes the model's class.
        return
    listed = ", ".join(map(str, missing[:_CLASSES_LISTED]))
    if len(missing) > _CLASSES_LISTED:
        listed += ", …"
    doubt_the_probes(
        f"The probe data lacks {len(missing)} of the model's {len(classes.kept)} classes "
        f"({listed}). No fitted probe can name them. Use "
        "--restrict-classes, or --probe logit."
    )
