"""What a run learns from clean inputs: its probes, their scores, and the taps' usual distances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rayprobe.data import sampling
from rayprobe.graph.isolation import isolated
from rayprobe.probes import fitting
from rayprobe.probes.augmentation import MOST_COPIES
from rayprobe.probes.growth import Movement, median_distance
from rayprobe.probes.held_out import HeldOut, raise_doubts_about_probes
from rayprobe.probes.rungs import Probes, Rungs
from rayprobe.probes.taps import exact_taps, read_through
from rayprobe.rays.vectors import finite_rows
from rayprobe.runs.execution.job import Job
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.run import AboutProbes, Accuracy, RunRecord, TapScores
from rayprobe.schema.shapes import is_picture
from rayprobe.store.folder import Store

_INPUTS_AT_ONCE = 32


def clean_accuracy(plan: Plan) -> Accuracy | None:
    """The model's accuracy on more of the split, for an analysis of a sample without probes."""
    settings = plan.settings
    if settings.indices is not None or settings.command != "analyze":
        return None
    samples = _unseen_by_head(plan)
    rungs = Rungs(plan.network, Probes(plan.features.value, probe=None))
    held_out = HeldOut(rungs, rungs, fitted_on=(), classes=plan.classes)
    held_out.score(plan.reader, samples[: plan.network.defaults.held_out_inputs], settings.progress)
    return held_out.accuracy


def _unseen_by_head(plan: Plan) -> list[int]:
    """The split's shuffled order. A head's own inputs would flatter the model's accuracy."""
    order = sampling.shuffled(plan.split, plan.settings.seed)
    if not plan.seen_by_head:
        return order
    unseen: list[int] = []
    for batch in plan.reader.batches(order, _INPUTS_AT_ONCE):
        for sample, x in zip(batch.readable, batch.x, strict=True):
            if sampling.input_hash(x) not in plan.seen_by_head:
                unseen.append(sample)
        if len(unseen) >= plan.network.defaults.held_out_inputs:
            break
    return unseen


def with_usual_distances(plan: Plan, record: RunRecord) -> RunRecord:
    growth = record.plan.growth
    if growth is None or growth.usual_distances is not None:
        return record
    growth = growth.having(usual_distances=_usual_distances(plan))
    return record.having(plan=record.plan.having(growth=growth))


def _usual_distances(plan: Plan) -> list[float]:
    """Between the same inputs, whichever are analysed. Those that the model fails on are spared."""
    order = sampling.shuffled(plan.split, plan.settings.seed)
    x = plan.reader.read(order[: plan.network.defaults.growth_inputs]).x
    movement = Movement(plan.network, plan.growth_taps, plan.threats.whole.scale)

    def kept(rows: Sequence[int]) -> list[Tensor]:
        return movement.activations(x[list(rows)])

    outcomes = isolated(plan.network, kept, finite_rows(x).nonzero()[:, 0].tolist())
    batches = [found for _, found in outcomes if not isinstance(found, Exception)]
    if not batches:
        return [0.0] * (1 + len(plan.growth_taps))
    return [median_distance(torch.cat(tap)) for tap in zip(*batches, strict=True)]


def seconds_for_probes(plan: Plan) -> float:
    """About how long the model takes to read the probes' inputs, judged by one batch."""
    network = plan.network
    fitted_on = min(plan.probe_samples, (1 + MOST_COPIES) * len(plan.probe_candidates()))
    held_out = min(network.defaults.held_out_inputs, plan.split.size)
    return network.seconds_per_pass() * (fitted_on + held_out)


def with_probes(plan: Plan, store: Store, record: RunRecord, job: Job) -> tuple[RunRecord, Job]:
    """Fits them, as a rule from the cache after a run's first attempt, and scores them once."""
    fitted = FittedProbes(plan, record)
    signature = signatures.of_probes(Rungs(plan.network, fitted.probes))
    scores = _stored_scores(plan, store, record, signature)
    if scores is None:
        scored = fitted.score()
        scores = scored.scores
        store.write_held_out(record, scores.numpy())
        known = record.signatures.having(probes=signature, probe_inputs=fitted.data.fingerprint)
        record = record.having(held_out=scored.accuracy, probes=scored.probes, signatures=known)
    return record, replace(job, probes=fitted.probes, probe_scores=scores)


def _stored_scores(
    plan: Plan, store: Store, record: RunRecord, signature: list[list[float]]
) -> Tensor | None:
    """The probes' scores on held-out inputs, if an earlier attempt has measured them."""
    stored = record.signatures.probes
    if stored is None:
        return None
    if not plan.network.verdict.random and not signatures.same_probes(stored, signature):
        raise store.different_run("probes: the same names, but other scores")
    scores = store.read_held_out(record)
    return None if scores is None else torch.from_numpy(scores)


@dataclass(frozen=True)
class Scored:
    """How the model and its probes did on held-out inputs. `scores` are those of `HeldOut`."""

    accuracy: Accuracy
    probes: AboutProbes
    scores: Tensor


class FittedProbes:
    """The probes of a plan that has some, and their shuffled controls."""

    def __init__(self, plan: Plan, record: RunRecord) -> None:
        assert plan.probe is not None
        self._plan = plan
        self._probe = plan.probe
        self.data = probe_set(plan)
        exact = []
        if getattr(plan.probe.value, "own_head", False):
            exact = exact_taps(plan.network, plan.taps)
        fitted = read_through(plan.network, [tap for tap in plan.taps if tap not in exact])
        sources = {tap: fitted.get(tap) for tap in plan.taps}
        self._fitter = fitting.Fitter(
            plan.network_in(record.plan.search_precision),
            taps=list(dict.fromkeys(fitted.values())),
            features=plan.features,
            probe=plan.probe,
            seed=plan.settings.seed,
            progress=plan.settings.progress,
            made=self._rows_to_make() if fitted else 0,
        )
        identity = record.settings
        precision = str(record.plan.search_precision)
        model_key = identity.weights_hash, identity.operations, plan.classes.kept, precision
        states, control_states, self._was_cached = self._fitter.fitted(self.data, model_key)
        self.probes = Probes(plan.features.value, plan.probe.value, sources, states)
        self._controls = Probes(plan.features.value, plan.probe.value, sources, control_states)

    def _rows_to_make(self) -> int:
        """Crops, flips and mixtures make up for too few pictures, if the probe needs no labels."""
        plan = self._plan
        uses_labels = getattr(self._probe.value, "uses_labels", True)
        if not plan.settings.augment or uses_labels or not is_picture(plan.reader.example.shape):
            return 0
        pictures = len(self.data.samples)
        return min(plan.probe_samples - pictures, MOST_COPIES * pictures)

    def score(self) -> Scored:
        plan = self._plan
        network = plan.network
        samples = _unseen_by_head(plan)
        if plan.training is None:
            fitted_on = set(self.data.samples)
            samples = [sample for sample in samples if sample not in fitted_on]
        rungs = Rungs(network, self.probes)
        controls = Rungs(network, self._controls)
        held_out = HeldOut(rungs, controls, set(self.data.hashes), plan.classes)
        held_out.score(
            plan.reader, samples[: network.defaults.held_out_inputs], plan.settings.progress
        )

        taps = self._tap_scores(held_out)
        if self._fitter.taps:
            raise_doubts_about_probes(self._probe, self.data, taps, plan.classes)
        about = AboutProbes(
            fitted_on=len(self.data.samples),
            made=self._fitter.made,
            cached=self._was_cached,
            taps=taps,
        )
        return Scored(held_out.accuracy, about, held_out.scores)

    def _tap_scores(self, held_out: HeldOut) -> list[TapScores]:
        widths = self._fitter.widths(self._plan.reader.example)
        taps = []
        for place, (tap, source) in enumerate(self.probes.sources.items()):
            scores = TapScores(
                tap=tap,
                read_at=source or tap,
                is_exact=source is None,
                accuracy=held_out.of_probes.accuracy.share(place),
                accuracy_n=held_out.of_probes.accuracy.n,
                agreement=held_out.of_probes.agreement.share(place),
                agreement_n=held_out.of_probes.agreement.n,
            )
            if source is not None:
                converged = self.probes.states[source].get("converged")
                scores = scores.having(
                    features=widths[self._fitter.taps.index(source)],
                    converged=None if converged is None else bool(converged),
                    control_accuracy=held_out.of_controls.accuracy.share(place),
                    control_agreement=held_out.of_controls.agreement.share(place),
                )
            taps.append(scores)
        return taps


def probe_set(plan: Plan) -> fitting.ProbeSet:
    """A candidate that is a copy of an analysed input is left out."""
    analysed: set[str] = set()
    for batch in plan.reader.batches(sorted(plan.samples), _INPUTS_AT_ONCE):
        analysed.update(map(sampling.input_hash, batch.x))
    reader = plan.reader
    if plan.training is not None:
        reader = sampling.Reader(plan.training, plan.reader.example)
    candidates = plan.probe_candidates()
    return fitting.gather(reader, candidates, plan.probe_samples, analysed, plan.classes)
