"""Takes a run's chunks through its stages, skipping what is already done.

Chunks go in waves. A whole wave goes through one stage before any of it goes on to the next, so
margins come first, while what waits between the stages stays bounded. Checks on the model, and the
probes, come just before the first stage that needs them.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from rayprobe.common.errors import noting_warnings
from rayprobe.common.progress import bar, say
from rayprobe.probes.rungs import Rungs
from rayprobe.rays.threat import check_within
from rayprobe.results.reading import Results
from rayprobe.runs.execution.announcements import first_results
from rayprobe.runs.execution.deadline import Deadline
from rayprobe.runs.execution.executors import Executor
from rayprobe.runs.execution.job import Bench, Chunk, Task
from rayprobe.runs.execution.ledger import Ledger
from rayprobe.runs.execution.waves import Waves
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.pilot import Pilot
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.planning.run_record import read_chunk
from rayprobe.runs.stages.attacks import attack_inputs
from rayprobe.runs.stages.certificates import certify_inputs
from rayprobe.runs.stages.growth import measure_growth
from rayprobe.runs.stages.inputs import Inputs, classify
from rayprobe.runs.stages.layers import read_layers
from rayprobe.runs.stages.margins import find_margins, follow_witnesses
from rayprobe.runs.stages.planes import map_planes
from rayprobe.runs.stages.probes import (
    FittedProbes,
    clean_accuracy,
    seconds_for_probes,
    usual_distances,
)
from rayprobe.schema.records import (
    AttackRecord,
    InputRecord,
    RayRecord,
    Stage,
    StageRecord,
    WitnessRecord,
)
from rayprobe.schema.run import RunRecord
from rayprobe.store.entries import Entries, Entry, of_kind
from rayprobe.store.folder import Store

_MOST_OVERRUN = 0.25  # Of fitting probes, as a share of the time allowed.

_TITLES = {
    Stage.INPUTS: "Classifying",
    Stage.MARGINS: "Finding margins",
    Stage.ATTACKS: "Attacking",
    Stage.WITNESS_RAYS: "Following witnesses",
    Stage.GROWTH: "Measuring growth",
    Stage.LAYERS: "Reading along rays",
    Stage.CERTIFICATES: "Certifying",
}


@dataclass
class _InFlight:
    """A chunk of the present wave, with the records of the stages that it has been through."""

    number: int
    chunk: Chunk
    entries: list[Entry[StageRecord]] = field(default_factory=list)


class _OutOfTime(Exception):
    pass


def _task(plan: Plan, stage: Stage, pool: Sequence[_InFlight]) -> Task:
    samples = [sample for one in pool for sample in one.chunk.batch.samples]
    earlier = [entry for one in pool for entry in one.entries]
    chunk = pool[0].chunk if len(pool) == 1 else read_chunk(plan, samples)
    return Task(samples, _work_of(stage, chunk, earlier))


def _work_of(stage: Stage, chunk: Chunk, earlier: Entries) -> Callable[[Bench], Entries]:
    """The function of a stage, given the records that it takes from the earlier ones."""
    if stage is Stage.INPUTS:
        return partial(classify, chunk=chunk)
    if stage is Stage.CERTIFICATES:
        return partial(certify_inputs, chunk=chunk, records=[entry.record for entry in earlier])
    inputs = Inputs(chunk, of_kind(earlier, InputRecord))
    rays = of_kind(earlier, RayRecord)
    witnesses = of_kind(earlier, WitnessRecord)
    match stage:
        case Stage.MARGINS:
            return partial(find_margins, inputs=inputs)
        case Stage.ATTACKS:
            return partial(attack_inputs, inputs=inputs, rays=rays)
        case Stage.WITNESS_RAYS:
            return partial(follow_witnesses, inputs=inputs, witnesses=witnesses)
        case Stage.GROWTH:
            return partial(measure_growth, inputs=inputs, rays=rays)
        case Stage.LAYERS:
            return partial(read_layers, inputs=inputs, rays=rays, witnesses=witnesses)


class Pipeline:
    """One attempt to finish the run in a locked folder."""

    def __init__(
        self,
        plan: Plan,
        pilot: Pilot,
        bench: Bench,
        store: Store,
        record: RunRecord,
        executor: Executor,
    ) -> None:
        self._plan = plan
        self._pilot = pilot
        self._bench = bench
        self._store = store
        self._record = record
        if plan.settings.name is not None:
            self._update([], model=record.model.having(name=plan.settings.name))
        self._executor = executor
        self._ledger = Ledger(store.part_files(record), record.plan.stages)
        self._ledger.add_missing(plan.samples, record.plan.chunk_size)
        self._waves = Waves(plan, record.plan, executor.workers)
        self._has_added_results = False
        self._announced: set[Stage] = set()

    def run(self, deadline: Deadline) -> None:
        """Stops early once the `deadline` has passed, but never before it has added a result."""
        unfinished = self._ledger.unfinished()
        has_new_rays = self._ledger.inputs_done(Stage.LAYERS) < len(self._plan.samples)
        try:
            if unfinished:
                with self._progress_bars() as advance:
                    for numbers in self._waves.of(unfinished, deadline):
                        self._run_wave(list(map(self._read, numbers)), advance, deadline)
        except _OutOfTime:
            say("The time is up. The same command goes on from here.", self._plan.settings.progress)
            return
        self._add_planes(has_new_rays)

    @contextmanager
    def _progress_bars(self) -> Iterator[dict[Stage, Callable[[float], None]]]:
        total = len(self._plan.samples)
        is_shown = self._plan.settings.progress
        with ExitStack() as bars:
            advance = {}
            for stage in self._record.plan.stages:
                done = self._ledger.inputs_done(stage)
                one = bar(_TITLES[stage], total, is_shown, done, stays=True)
                advance[stage] = bars.enter_context(one)
            yield advance

    def _read(self, number: int) -> _InFlight:
        chunk = read_chunk(self._plan, self._ledger.chunks[number])
        check_within(chunk.threat, chunk.batch.x)
        return _InFlight(number, chunk)

    def _run_wave(
        self,
        wave: list[_InFlight],
        advance: dict[Stage, Callable[[float], None]],
        deadline: Deadline,
    ) -> None:
        for stage in self._record.plan.stages:
            waiting = self._waiting_for(stage, wave)
            if not waiting:
                continue
            self._stop_if(deadline.left <= 0)
            if stage is Stage.ATTACKS:
                self._check_model()
            if stage is Stage.GROWTH:
                self._find_usual_distances()
            if stage is Stage.LAYERS:
                self._check_gradients(wave)
                self._stop_if(self._probes_would_overrun(deadline))
                self._fit_probes()
            with closing(self._run_stage(stage, waiting)) as counts:
                for count in counts:
                    advance[stage](count)
                    self._stop_if(deadline.left <= 0 and bool(self._ledger.unfinished()))
            self._announce(stage)

    def _stop_if(self, is_out_of_time: bool) -> None:
        """Work in hand is always finished, so that slow inputs are no less likely to count."""
        if is_out_of_time and self._has_added_results:
            raise _OutOfTime

    def _waiting_for(self, stage: Stage, wave: list[_InFlight]) -> list[_InFlight]:
        """The chunks that lack this stage. The others get its stored records."""
        waiting = []
        for one in wave:
            if self._ledger.has_done(stage, one.number):
                one.entries += self._ledger.read(stage, one.number).entries
            else:
                waiting.append(one)
        return waiting

    def _run_stage(self, stage: Stage, waiting: list[_InFlight]) -> Generator[int, None, None]:
        """Stores each task's results as they come, and then yields how many inputs it had."""
        size = self._waves.chunks_per_pool if stage is Stage.ATTACKS else 1
        # By number, so that a resumed run pools the same inputs as an unbroken one.
        pools = [list(pool) for _, pool in groupby(waiting, lambda one: one.number // size)]
        tasks = (_task(self._plan, stage, pool) for pool in pools)
        with closing(self._executor.carry_out(self._bench, tasks)) as parts:
            for pool, whole in zip(pools, parts, strict=True):
                for one in pool:
                    part = whole.about(one.chunk.batch.samples)
                    self._ledger.write(stage, one.number, part)
                    # Later stages need no previews or points, so those are let go.
                    one.entries += [Entry(own.record, pending=own.pending) for own in part.entries]
                if whole.was_stopped:
                    raise KeyboardInterrupt
                self._has_added_results |= stage is not Stage.INPUTS
                yield len(whole.samples)

    def _announce(self, stage: Stage) -> None:
        """The first time that a stage ends. The run's summary follows the last."""
        if stage in self._announced or not self._plan.settings.progress:
            return
        self._announced.add(stage)
        for line in first_results(self._store, stage):
            say(line, shown=True)

    def _probes_would_overrun(self, deadline: Deadline) -> bool:
        """Fitting cannot be stopped halfway, so it is left for an attempt that it suits."""
        if not deadline.is_set or self._plan.probe is None or self._record.probes is not None:
            return False
        overrun = seconds_for_probes(self._plan) - deadline.left
        return overrun > _MOST_OVERRUN * deadline.allowed

    def _update(self, warnings: list[str], **fields: object) -> None:
        """Adds to `run.json` what has been found out about the run as a whole."""
        all_warnings = list(dict.fromkeys([*self._record.warnings, *warnings]))
        self._record = self._record.having(warnings=all_warnings, **fields)
        self._store.write_record(self._record)

    def _check_model(self) -> None:
        """Once for a run: its Jacobian, its gradients, and without probes its clean accuracy."""
        if self._record.is_model_checked:
            return
        plan = self._plan
        with noting_warnings() as warnings:
            held_out = clean_accuracy(plan) if plan.probe is None else None
            jacobian_error = self._pilot.jacobian_error() if plan.has_curve else None
        if plan.has_curve:
            self._look_for_masking()
        self._update(
            warnings, held_out=held_out, jacobian_error=jacobian_error, is_model_checked=True
        )

    def _check_gradients(self, wave: list[_InFlight]) -> None:
        """Where only budgets are decided, masking matters only once an input has survived one."""
        if self._plan.has_curve or self._plan.judges_by_draws or self._record.masking is not None:
            return
        entries = [entry for one in wave for entry in one.entries]
        attacked = {entry.record.sample for entry in of_kind(entries, AttackRecord)}
        witnesses = [entry.record for entry in of_kind(entries, WitnessRecord)]
        least_budget = min(self._bench.job.budgets)
        if attacked - {witness.sample for witness in witnesses if witness.distance <= least_budget}:
            self._look_for_masking()

    def _look_for_masking(self) -> None:
        if self._plan.attacks:
            with noting_warnings() as warnings:
                masking = self._pilot.masking()
            self._update(warnings, masking=masking)

    def _find_usual_distances(self) -> None:
        growth = self._record.plan.growth
        if growth is not None and growth.usual_distances is None:
            growth = growth.having(usual_distances=usual_distances(self._plan))
            self._update([], plan=self._record.plan.having(growth=growth))

    def _fit_probes(self) -> None:
        """Once for each attempt, as a rule from the cache after the first."""
        job = self._bench.job
        if self._plan.probe is None or job.probe_scores is not None:
            return
        with noting_warnings() as warnings:
            fitted = FittedProbes(self._plan, self._record.settings)
            signature = signatures.of_probes(Rungs(self._plan.network, fitted.probes))
            scores = self._stored_scores(signature)
            if scores is None:
                scored = fitted.score()
                scores = scored.scores
                self._store.write_held_out(self._record, scores.numpy())
                self._update(
                    warnings,
                    held_out=scored.accuracy,
                    probes=scored.probes,
                    signatures=self._record.signatures.having(
                        probes=signature, probe_inputs=fitted.data.fingerprint
                    ),
                )
        self._bench = Bench(
            replace(job, probes=fitted.probes, probe_scores=scores), self._bench.network
        )

    def _stored_scores(self, signature: list[list[float]]) -> Tensor | None:
        """The probes' scores on held-out inputs, if an earlier attempt has measured them."""
        stored = self._record.signatures.probes
        if stored is None:
            return None
        if not self._plan.network.verdict.random and not signatures.same_probes(stored, signature):
            raise self._store.different_run("probes: the same names, but other scores")
        scores = self._store.read_held_out(self._record)
        return None if scores is None else torch.from_numpy(scores)

    def _add_planes(self, has_new_rays: bool) -> None:
        settings = self._plan.settings
        count = self._plan.network.defaults.planes if settings.planes is None else settings.planes
        if not count or not settings.witnesses:
            return
        is_current = not has_new_rays and self._store.read_planes(self._record) is not None
        if is_current and settings.planes is None:
            return
        planes = map_planes(self._bench, self._plan, Results(self._store), count)
        self._store.write_planes(self._record, planes)
