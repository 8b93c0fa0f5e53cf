"""Computes chunks on Dask workers. They get the job once and each chunk's inputs with it."""

import os
import pickle
import re
import signal
import sys
import sysconfig
import threading
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any
from unittest import mock

import torch

import rayprobe
from rayprobe.common.errors import RayprobeError, describe, noting_warnings, warn
from rayprobe.common.faults import PassingFault
from rayprobe.graph.borrow import borrowed
from rayprobe.graph.devices import resolve_device
from rayprobe.graph.network import Network
from rayprobe.plugging.registry import plugins
from rayprobe.probes.rungs import Rungs
from rayprobe.runs import chunk
from rayprobe.runs.job import Job, Task
from rayprobe.store.arrays import Arrays

try:
    import cloudpickle
    import dask
    import distributed
    from distributed.core import Status
except ImportError as error:
    raise RayprobeError(
        f'Workers need Dask ({error}). Install it with: pip install "rayprobe[dask]"'
    ) from error


CONNECT_SECONDS = 15

# Dask has glibc return freed memory at once. Every activation is then paged in anew, which makes a
# worker take half as long again.
_KEEP_FREED_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


class _Resident(distributed.WorkerPlugin):
    """The scheduler hands this to every worker, including those that join or restart later."""

    def __init__(self, job: bytes, threads: int | None) -> None:
        self._job = job
        self._threads = threads
        self._version = rayprobe.__version__

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._name = worker.name
        self._threads = self._threads or worker.state.nthreads
        self._opened: tuple[Job, Rungs] | None = None

    def compute(self, task: Task) -> tuple[Arrays, list[str]]:
        # Hooks make a module unsafe to share, so a worker's threads go to torch instead.
        with self._lock, noting_warnings() as messages:
            job, rungs = self._opened = self._opened or self._open()
            torch.set_num_threads(self._threads or 1)
            with borrowed(job.model.module, rungs.network.device):
                arrays = chunk.compute(job, rungs, task)
        return arrays, messages

    def _open(self) -> tuple[Job, Rungs]:
        if self._version != rayprobe.__version__:
            raise RayprobeError(f"It has rayprobe {rayprobe.__version__}, not {self._version}.")
        job: Job = pickle.loads(self._job)
        job.effort.watch.shown = False
        device = resolve_device(own_device(job.device, self._name, torch.cuda.device_count()))
        module = job.model.module.to(device)
        with borrowed(module, device):
            network = Network(
                module, job.example.to(device), job.classes.kept if job.restricted else None
            )
            network.batch_size = job.batch_size or network.batch_size
            return job, Rungs(network, job.probes)


def own_device(device: str, worker: object, gpus: int) -> str:
    """Numbered workers, as a local cluster's are, take the GPUs that they can see in turn."""
    number = re.search(r"(?:^|-)(\d+)$", str(worker))
    return f"cuda:{int(number[1]) % gpus}" if device == "cuda" and gpus and number else device


def _compute(name: str, task: Task) -> tuple[Arrays, list[str]]:
    resident: Any = distributed.get_worker().plugins[name]
    return resident.compute(task)


def _pickled(job: Job) -> bytes:
    """Code from the user's own files travels by value, as workers may not share this disk."""
    installed = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
    ours = {"__main__", "torch", "rayprobe"}
    ours |= {f"rayprobe_{p.name}" for p in plugins() if p.distribution == "rayprobe"}
    with ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            # A plain getattr would wake the modules that import themselves lazily.
            about = getattr(module, "__dict__", {})
            file = str(about.get("__file__"))
            local = (
                file.endswith(".py") and not file.startswith(installed) and "-packages" not in file
            )
            if local and about.get("__name__") == name and name.partition(".")[0] not in ours:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(job)
        except Exception as error:
            raise RayprobeError(
                f"The model cannot be sent to workers: {describe(error)}"
            ) from error


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))  # Dask sets its workers' variables here.
        stack.enter_context(dask.config.set(_KEEP_FREED_MEMORY))
        with _deaf_to_ctrl_c():
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                # Dask would kill a worker at its share of memory; rayprobe shrinks the batch.
                memory_limit=0,
                silence_logs=50,
            )
            stack.enter_context(cluster)
        try:
            yield cluster
        except BaseException:
            for nanny in cluster.workers.values():  # Its chunk is no longer wanted.
                nanny.status = Status.closing_gracefully
                with suppress(OSError, TypeError):
                    os.kill(nanny.pid, signal.SIGTERM)
            raise


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes that start in here keep that for life, and leave Ctrl-C to this one."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would undo the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    with ExitStack() as stack:
        address: Any = scheduler
        if workers:
            address = stack.enter_context(_local_cluster(workers))
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RayprobeError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        yield stack.enter_context(client)


def compute_all(
    client: Any, job: Job, tasks: Iterable[tuple[int, Task]], local_workers: int | None
) -> Iterator[tuple[int, Arrays]]:
    """Only a few chunks per worker are read and in flight, so memory does not grow with the run."""
    name = f"rayprobe-{uuid.uuid4().hex}"
    cores = min(torch.get_num_threads(), os.cpu_count() or 1)
    threads = max(1, cores // local_workers) if local_workers else None
    waiting = iter(tasks)
    running = dict[Any, int]()
    finished = threading.Event()
    try:
        client.register_plugin(_Resident(_pickled(job), threads), name=name)
        while True:
            room = 2 * max(1, len(client.nthreads())) - len(running)
            for _, (index, task) in zip(range(room), waiting, strict=False):
                future = _submit(client, name, index, task)
                future.add_done_callback(lambda _: finished.set())
                running[future] = index
            if not running:
                return
            # The timeout lets workers that have just joined be given chunks.
            finished.wait(timeout=2)
            finished.clear()
            for future in [future for future in running if future.done()]:
                arrays, messages = future.result()
                for message in messages:
                    warn(message)
                yield running.pop(future), arrays
    except PassingFault:
        raise
    except Exception as error:
        raise RayprobeError(
            f"The cluster failed. {describe(error)}\nFinished work is kept, and the same command "
            "carries on."
        ) from error
    finally:
        with suppress(Exception):  # The scheduler may be what has gone.
            client.cancel(list(running))
            client.unregister_worker_plugin(name)


def _submit(client: Any, name: str, index: int, task: Task) -> Any:
    with warnings.catch_warnings():
        # Inputs go through the scheduler on purpose: scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_compute, name, task, key=f"{name}-{index}", priority=-index)
