"""Carries a run from its settings to its last chunk, skipping what is already done."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from rayprobe.api.planes import add_planes
from rayprobe.common.errors import RayprobeError, noting_warnings, warn
from rayprobe.common.progress import track
from rayprobe.data import sampling
from rayprobe.data.classes import check_classes, classes_of
from rayprobe.data.sources import as_data, with_class_map
from rayprobe.graph.devices import resolve_device
from rayprobe.graph.network import open_network
from rayprobe.plugging.interfaces import Model
from rayprobe.probes.rungs import Rungs
from rayprobe.rays.inputs import warn_of_verdict
from rayprobe.runs import chunk, signatures
from rayprobe.runs.directions import choose_directions
from rayprobe.runs.job import Job
from rayprobe.runs.plan import Plan
from rayprobe.runs.preparing import prepare
from rayprobe.schema.settings import Settings
from rayprobe.store.folder import Store
from rayprobe.store.migrations import FORMAT


def default_name(plan: Plan) -> str:
    """The same settings find the same folder, and different ones never do."""
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', plan.model.name).strip('-.')[:60]}-{plan.id[:8]}"


@contextmanager
def executed(model: Model, settings: Settings, parent: Path, client: Any = None) -> Iterator[Store]:
    """Yields the store, still locked. Without `out`, it lies in `parent` under a default name."""
    settings = settings.completed(model)
    choose_directions(settings)  # A misspelt name is found before any data is read.
    with ExitStack() as held:
        with ExitStack() as working:
            warned = working.enter_context(noting_warnings())
            plan = _plan(model, settings, working)
            store = Store(Path(settings.out or parent / default_name(plan)).expanduser())
            earlier = store.earlier_run(plan.identity) if store.folder.is_dir() else None
            if earlier:  # A second process is turned away before the slow part.
                held.enter_context(store.locked())
            client = client or working.enter_context(cluster_for(settings))
            job, info = prepare(plan, earlier)
            if earlier and (change := signatures.change(earlier["signatures"], info["signatures"])):
                raise store.different_run(change)
            if not earlier:  # A mistake in the settings leaves no folder behind.
                held.enter_context(store.locked())
                earlier = store.earlier_run(plan.identity)
            if earlier:
                info = earlier
            else:
                store.write_info(
                    {"format": FORMAT} | info | {"warnings": list(dict.fromkeys(warned))}
                )
            _compute(plan, job, store, info["plan"]["chunk_size"], client)
            add_planes(plan, job, store)
        yield store


def _plan(model: Model, settings: Settings, stack: ExitStack) -> Plan:
    model = with_class_map(model, settings.class_map)
    data = as_data(settings.data, model)
    wanted = settings.probe_data is not None and settings.probe is not None
    probe_data = as_data(settings.probe_data, model) if wanted else None
    for note in (*data.notes, *(probe_data.notes if probe_data else ())):
        warn(note)
    example = sampling.first_input(data.analysed, model)
    kept = classes_of(data.analysed) if settings.restrict_classes else None
    device = _local_device(settings)
    if kept:
        with open_network(model.module, example, device) as whole:
            check_classes(model, whole.classes, [data.analysed])
    network = stack.enter_context(open_network(model.module, example, device, kept))
    network.batch_size = settings.batch_size or network.batch_size
    warn_of_verdict(network.verdict, settings.require_exact)
    return Plan(network, model, settings, data, probe_data, example, kept)


def _local_device(settings: Settings) -> torch.device | None:
    try:
        return None if settings.device is None else resolve_device(settings.device)
    except RayprobeError:
        if not settings.scheduler:
            raise
        return torch.device("cpu")  # A login node need not have the workers' GPU.


@contextmanager
def cluster_for(settings: Settings) -> Iterator[Any]:
    if not (settings.workers or settings.scheduler):
        yield None
        return
    from rayprobe.runs import cluster

    with cluster.connect(settings.workers, settings.scheduler) as client:
        yield client


def _compute(plan: Plan, job: Job, store: Store, size: int, client: Any) -> None:
    chunks = sampling.groups(plan.samples, size)
    missing = [index for index in range(len(chunks)) if not store.is_final(plan.id, index)]
    tasks = ((index, plan.task(chunks[index])) for index in missing)
    if client:
        from rayprobe.runs import cluster

        results: Any = cluster.compute_all(client, job, tasks, plan.settings.workers)
    else:
        rungs = Rungs(plan.network, job.probes)
        results = ((index, chunk.compute(job, rungs, task)) for index, task in tasks)
    done = len(chunks) - len(missing)
    title = "Resuming rays" if done else "Following rays"
    shown: Any = track(results, title, len(chunks), plan.settings.progress, done)
    with closing(results), closing(shown):
        for index, arrays in shown:
            store.write_chunk(plan.id, index, arrays)
            if job.effort.watch.stopped:
                raise KeyboardInterrupt
