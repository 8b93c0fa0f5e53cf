"""Carries a run from its settings to a folder that holds all its stages."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rayprobe.common.doubts import collecting_doubts, raise_doubt
from rayprobe.common.errors import RayprobeError
from rayprobe.common.faults import PassingFault
from rayprobe.common.progress import say
from rayprobe.data import columns, sampling
from rayprobe.data.classes import check_classes, classes_of
from rayprobe.data.normalisation import Normalisation
from rayprobe.data.published import Published
from rayprobe.data.sources import as_data, with_class_map
from rayprobe.graph.devices import resolve_device, unused_accelerator
from rayprobe.plugging.interfaces import Data, Model
from rayprobe.plugging.models import open_model
from rayprobe.rays.inputs import require_piecewise_linear
from rayprobe.runs.execution.deadline import Deadline
from rayprobe.runs.execution.executors import Executor, executor_for
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.pipeline import Pipeline
from rayprobe.runs.planning import additions, heads, jobs, refusals, run_record
from rayprobe.runs.planning.directions import choose_directions
from rayprobe.runs.planning.identity import identity_of
from rayprobe.runs.planning.model_defaults import completed
from rayprobe.runs.planning.pilot import Pilot
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.run import Identity
from rayprobe.schema.settings import Preset
from rayprobe.store.folder import Store
from rayprobe.zoo.heads import HEAD_FILE, head_of
from rayprobe.zoo.options import means_and_stds

_LONGEST_NAME = 60


@contextmanager
def executed(
    model: Model, settings: Preset, parent: Path, executor: Executor | None = None
) -> Iterator[Store]:
    """Yields the store, still locked. Without `out`, it lies in `parent` under a default name.

    A mistake in the settings leaves no folder behind.
    """
    deadline = Deadline(settings.time)
    settings = completed(settings, model)
    choose_directions(settings)  # A misspelt name is found before any data is read.
    with ExitStack() as lock:
        with ExitStack() as working:
            raised = working.enter_context(collecting_doubts())
            plan = _plan(model, settings, parent, working)
            identity = identity_of(plan)
            store = _store_for(plan, identity, parent)
            record = store.same_run(identity)
            if record is not None:  # A second process is turned away before the slow part.
                lock.enter_context(store.locked())
                additions.join(plan, store, record)
            refusals.refuse_if_misleading(plan)
            if executor is None:
                executor = working.enter_context(executor_for(settings))

            aimer = jobs.aimer_for(plan)
            pilot = Pilot(plan, aimer)
            tried = [] if record is None or record.attack is None else record.attack.labels
            for attack in plan.attacks:
                if attack.label not in tried:
                    pilot.check_attack(attack)
            is_new = record is None
            if record is None:
                refusals.check_order_of_labels(plan)
                record = run_record.first_record(plan, identity, pilot)
                lock.enter_context(store.locked())
                # Another process may have begun the same run meanwhile.
                record = store.same_run(identity) or record
                additions.join(plan, store, record)
            if not is_new and (change := jobs.change_of_behaviour(plan, record, aimer)):
                raise store.different_run(change)

            record = run_record.as_declared(record, plan, raised)
            record = additions.with_additions(plan, store, record)
            if head := head_of(plan.model):
                store.write(HEAD_FILE, head.as_bytes())
            store.write_record(record)
            with _saying_where_work_is_kept(store):
                bench = Bench(jobs.job_for(plan, record, aimer), plan.network)
                Pipeline(plan, pilot, bench, store, record, executor).run(deadline)
        yield store


@contextmanager
def _saying_where_work_is_kept(store: Store) -> Iterator[None]:
    try:
        yield
    except PassingFault as fault:
        message = f"{fault}\n{store.how_to_carry_on()}"
        raise PassingFault(message) from fault.__cause__
    except BaseException as error:
        error.add_note(store.how_to_carry_on())
        raise


def _store_for(plan: Plan, identity: Identity, parent: Path) -> Store:
    """Without `out`, the same settings find the same folder, and different ones never do."""
    if plan.settings.out:
        return Store(Path(plan.settings.out).expanduser())
    name = f"{_folder_name(plan.model)}-{run_record.run_id(identity)[:8]}"
    usual = Store(parent / name)
    record = usual.same_run(identity)
    if record is not None and record.plan.samples > len(plan.samples):
        return Store(parent / f"{name}-{len(plan.samples)}")  # A run cannot shrink.
    return usual


def _folder_name(model: Model) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", model.name).strip("-.")[:_LONGEST_NAME]


def _stored_heads(model: Model, settings: Preset, parent: Path) -> list[Path]:
    """The heads in the folders that this run may turn out to resume."""
    if settings.out:
        return [Path(settings.out).expanduser() / HEAD_FILE]
    return sorted(parent.glob(f"{_folder_name(model)}-*/{HEAD_FILE}"))


def _plan(model: Model, settings: Preset, parent: Path, stack: ExitStack) -> Plan:
    """Reads the data, fits any head, and opens the model for as long as `stack` lasts."""
    model = with_class_map(model, settings.class_map)
    published = None if settings.corrupted is None else Published(settings.corrupted, model)
    source = settings.data
    if source is None and published is not None:
        source = published.first
    data, probe_data = _data(source, model, settings, stack)
    example = sampling.first_input(data.analysed, model)
    device = _local_device(settings)
    if model.needs_head:
        if probe_data is not None:
            data, probe_data = heads.with_shared_classes(data, probe_data)
        reserved = heads.reserve(data, probe_data, settings.seed)
        stored = _stored_heads(model, settings, parent)
        model = heads.with_fitted_head(model, reserved, example, settings, device, stored)
    kept = None
    if settings.restrict_classes:
        kept = classes_of(data.analysed)
        with open_model(model, example, device=device) as whole:
            check_classes(model, whole.classes, [data.analysed])
    opening = open_model(model, example, device=device, keep=kept, batch_size=settings.batch_size)
    network = stack.enter_context(opening)

    head = head_of(model)
    seen = set() if head is None else set(head.about.seen)
    plan = Plan(network, model, settings, data, probe_data, example, kept, seen, published)
    if settings.require_exact:
        require_piecewise_linear(network.verdict)
    if settings.device is None and (unused := unused_accelerator(network.device)):
        say(f"A GPU is available, and is not used. To use it: --device {unused}", settings.progress)
    return plan


def _data(
    source: Any, model: Model, settings: Preset, stack: ExitStack
) -> tuple[Data, Data | None]:
    """What is analysed, and any probe data, as the model is to get them."""
    data = as_data(source, model)
    for doubt in data.doubts:
        raise_doubt(doubt)
    probe_data = None
    if settings.probe_data is not None and (settings.probe is not None or model.needs_head):
        probe_data = as_data(settings.probe_data, model)
        for doubt in probe_data.doubts:
            if doubt.kind != "no-labels":  # Only through a head does it bear on an accuracy.
                raise_doubt(replace(doubt, may_flatter=doubt.may_flatter and model.needs_head))

    names = columns.known_order(model, data, probe_data)
    data = columns.in_order(data, names)
    probe_data = probe_data and columns.in_order(probe_data, names)
    if settings.mean is None and settings.std is None:
        return data, probe_data
    normalisation = Normalisation(*means_and_stds(settings.mean, settings.std, model))
    stack.enter_context(normalisation.inside(model))
    return normalisation.undone(data), probe_data and normalisation.undone(probe_data)


def _local_device(settings: Preset) -> torch.device | None:
    if settings.device is None:
        return None
    try:
        return resolve_device(settings.device)
    except RayprobeError:
        if not settings.scheduler:
            raise
        return torch.device("cpu")  # A login node need not have the workers' GPU.
