"""Takes a run's chunks through its stages, skipping what is already done.

Chunks go in waves. A whole wave goes through one stage before any of it goes on to the next, so
margins come first, while what waits between the stages stays bounded. The checks on the model, and
the probes, come just before the first stage that needs them.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from rayprobe.common.doubts import collecting_doubts
from rayprobe.common.progress import bar, say
from rayprobe.rays.threat import check_within
from rayprobe.results.reading import Results
from rayprobe.runs.execution.announcements import first_results
from rayprobe.runs.execution.deadline import Deadline
from rayprobe.runs.execution.executors import Executor
from rayprobe.runs.execution.job import Bench, Chunk, Task
from rayprobe.runs.execution.ledger import Ledger
from rayprobe.runs.execution.waves import Waves
from rayprobe.runs.planning.jobs import read_chunk
from rayprobe.runs.planning.pilot import Pilot
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.stages.attacks import attack_inputs
from rayprobe.runs.stages.certificates import certify_inputs
from rayprobe.runs.stages.curves import follow_curves
from rayprobe.runs.stages.frames import frames_of_shown_curves
from rayprobe.runs.stages.growth import measure_growth
from rayprobe.runs.stages.inputs import LOGITS, Inputs, classify
from rayprobe.runs.stages.layers import read_layers
from rayprobe.runs.stages.margins import find_margins, follow_witnesses
from rayprobe.runs.stages.model_checks import with_model_checked
from rayprobe.runs.stages.planes import map_planes
from rayprobe.runs.stages.probes import (
    seconds_for_probes,
    with_probes,
    with_usual_distances,
)
from rayprobe.schema.records import (
    InputRecord,
    RayRecord,
    Stage,
    StageRecord,
    Step,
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


def _for_later_stages(entry: Entry[StageRecord]) -> Entry[StageRecord]:
    """They need no previews, ladders or points, so those are let go."""
    logits = {name: array for name, array in entry.arrays.items() if name == LOGITS}
    return Entry(entry.record, arrays=logits, pending=entry.pending)


def _task(plan: Plan, step: Step, pool: Sequence[_InFlight]) -> Task:
    samples = [sample for one in pool for sample in one.chunk.batch.samples]
    earlier = [entry for one in pool for entry in one.entries]
    chunk = pool[0].chunk if len(pool) == 1 else read_chunk(plan, samples)
    return Task(samples, _work_of(plan, step, chunk, earlier))


def _work_of(plan: Plan, step: Step, chunk: Chunk, earlier: Entries) -> Callable[[Bench], Entries]:
    """The function of a stage, given the records that it takes from the earlier ones."""
    inputs = Inputs(chunk, of_kind(earlier, InputRecord))
    rays = of_kind(earlier, RayRecord)
    witnesses = of_kind(earlier, WitnessRecord)
    match step.stage:
        case Stage.INPUTS:
            return partial(classify, chunk=chunk)
        case Stage.MARGINS if plan.corrupters:
            return partial(follow_curves, inputs=inputs)
        case Stage.MARGINS:
            return partial(find_margins, inputs=inputs)
        case Stage.ATTACKS:
            return partial(attack_inputs, inputs=inputs, number=step.round, earlier=earlier)
        case Stage.WITNESS_RAYS:
            return partial(follow_witnesses, inputs=inputs, witnesses=witnesses)
        case Stage.GROWTH:
            return partial(measure_growth, inputs=inputs, rays=rays)
        case Stage.LAYERS:
            return partial(read_layers, inputs=inputs, rays=rays, witnesses=witnesses)
        case Stage.CERTIFICATES:
            return partial(certify_inputs, inputs=inputs, number=step.round, earlier=earlier)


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
        self._executor = executor
        self._ledger = Ledger(store.part_files(record), record.plan.steps)
        self._ledger.add_missing(plan.samples, record.plan.chunk_size)
        self._waves = Waves(plan, record.plan, executor.workers)
        self._has_added_results = False
        self._announced: set[Step] = set()
        self._said: set[str] = set()

    def run(self, deadline: Deadline) -> None:
        """Stops early once the `deadline` has passed, but never before it has added a result."""
        unfinished = self._ledger.unfinished()
        has_new_rays = self._ledger.inputs_done(Step(Stage.LAYERS)) < len(self._plan.samples)
        try:
            if unfinished:
                with self._progress_bars() as advance:
                    for numbers in self._waves.of(unfinished, deadline):
                        self._run_wave(list(map(self._read, numbers)), advance, deadline)
        except _OutOfTime:
            say("The time is up. The same command goes on from here.", self._plan.settings.progress)
            return
        self._add_planes(has_new_rays)
        self._add_frames(has_new_rays)

    @contextmanager
    def _progress_bars(self) -> Iterator[dict[Step, Callable[[float], None]]]:
        total = len(self._plan.samples)
        is_shown = self._plan.settings.progress
        with ExitStack() as bars:
            advance = {}
            for step in self._record.plan.steps:
                done = self._ledger.inputs_done(step)
                has_bar = is_shown and self._record.has_work_in(step.stage)
                one = bar(_TITLES[step.stage], total, has_bar, done, stays=True)
                advance[step] = bars.enter_context(one)
            yield advance

    def _read(self, number: int) -> _InFlight:
        chunk = read_chunk(self._plan, self._ledger.chunks[number])
        check_within(chunk.threat, chunk.batch.x)
        return _InFlight(number, chunk)

    def _run_wave(
        self,
        wave: list[_InFlight],
        advance: dict[Step, Callable[[float], None]],
        deadline: Deadline,
    ) -> None:
        for step in self._record.plan.steps:
            waiting = self._waiting_for(step, wave)
            if not waiting:
                continue
            self._stop_if(deadline.left <= 0)
            if step.stage is Stage.LAYERS:
                self._stop_if(self._probes_would_overrun(deadline))
            self._prepare(step.stage)
            advance[step](0)
            with closing(self._run_step(step, waiting)) as counts:
                for count in counts:
                    advance[step](count)
                    self._stop_if(deadline.left <= 0 and bool(self._ledger.unfinished()))
            self._announce(step)

    def _prepare(self, stage: Stage) -> None:
        """Finds out what the stage needs of the run as a whole, unless that is known already."""
        plan = self._plan
        record = self._record
        with collecting_doubts() as raised:
            if stage is Stage.ATTACKS and not record.is_model_checked:
                record = with_model_checked(plan, self._pilot, self._bench.aimer, record)
            if stage is Stage.GROWTH:
                record = with_usual_distances(plan, record)
            if stage is Stage.LAYERS and plan.probe and self._bench.job.probe_scores is None:
                record, job = with_probes(plan, self._store, record, self._bench.job)
                self._bench = Bench(job, self._bench.plain)
        record = record.having(doubts=list(dict.fromkeys([*record.doubts, *raised])))
        if record != self._record:
            self._record = record
            self._store.write_record(record)

    def _stop_if(self, is_out_of_time: bool) -> None:
        """Work in hand is always finished, so that slow inputs are no less likely to count."""
        if is_out_of_time and self._has_added_results:
            raise _OutOfTime

    def _waiting_for(self, step: Step, wave: list[_InFlight]) -> list[_InFlight]:
        """The chunks that lack this step. The others get its stored records."""
        waiting = []
        for one in wave:
            if self._ledger.has_done(step, one.number):
                one.entries += map(_for_later_stages, self._ledger.read(step, one.number).entries)
            else:
                waiting.append(one)
        return waiting

    def _run_step(self, step: Step, waiting: list[_InFlight]) -> Generator[int, None, None]:
        """Stores each task's results as they come, and then yields how many inputs it had."""
        size = self._waves.chunks_per_pool if step.stage is Stage.ATTACKS else 1
        # By number, so that a resumed run pools the same inputs as an unbroken one.
        pools = [list(pool) for _, pool in groupby(waiting, lambda one: one.number // size)]
        tasks = (_task(self._plan, step, pool) for pool in pools)
        with closing(self._executor.carry_out(self._bench, tasks)) as parts:
            for pool, whole in zip(pools, parts, strict=True):
                for one in pool:
                    part = whole.about(one.chunk.batch.samples)
                    self._ledger.write(step, one.number, part)
                    one.entries += map(_for_later_stages, part.entries)
                if whole.was_stopped:
                    raise KeyboardInterrupt
                self._has_added_results |= step.stage is not Stage.INPUTS
                yield len(whole.samples)

    def _announce(self, step: Step) -> None:
        """What the first wave shows. The run's summary follows the last."""
        if step in self._announced or not self._plan.settings.progress:
            return
        self._announced.add(step)
        for line in first_results(self._store, step):
            if line not in self._said:
                self._said.add(line)
                say(line, shown=True)

    def _probes_would_overrun(self, deadline: Deadline) -> bool:
        """Fitting cannot be stopped halfway, so it is left for an attempt that it suits."""
        if not deadline.is_set or self._plan.probe is None or self._record.probes is not None:
            return False
        overrun = seconds_for_probes(self._plan) - deadline.left
        return overrun > _MOST_OVERRUN * deadline.allowed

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

    def _add_frames(self, has_new_rays: bool) -> None:
        plan = self._plan
        if not plan.corrupters or not plan.has_curve or not plan.settings.witnesses:
            return
        if has_new_rays or not self._store.read_frames(self._record):
            frames = frames_of_shown_curves(plan, Results(self._store))
            self._store.write_frames(self._record, frames)
