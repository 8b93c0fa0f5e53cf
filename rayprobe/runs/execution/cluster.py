"""Carries out tasks on Dask workers. They get the job once, and each chunk's inputs with it."""

import os
import pickle
import re
import signal
import sys
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from multiprocessing import resource_tracker
from typing import Any
from unittest import mock

import torch

import rayprobe
from rayprobe.common.errors import RayprobeError, describe
from rayprobe.common.faults import PassingFault
from rayprobe.graph.borrow import borrowed
from rayprobe.graph.devices import resolve_device
from rayprobe.graph.network import Network
from rayprobe.plugging import registry
from rayprobe.plugging.reachable import is_library
from rayprobe.runs.execution.job import Bench, Job, Task
from rayprobe.store.entries import Part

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
_TASKS_PER_WORKER = 2
_SECONDS_BETWEEN_LOOKS = 2  # At the cluster, so that workers that have just joined get tasks.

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
        self._bench: Bench | None = None

    def carry_out(self, task: Task) -> Part:
        # Hooks make a module unsafe to share, so a worker's threads go to torch instead.
        with self._lock:
            if self._bench is None:
                self._bench = self._open()
            torch.set_num_threads(self._threads or 1)
            with borrowed(self._bench.job.model.module, self._bench.network.device):
                return task.carry_out(self._bench)

    def _open(self) -> Bench:
        if self._version != rayprobe.__version__:
            raise RayprobeError(f"It has rayprobe {rayprobe.__version__}, not {self._version}.")
        job: Job = pickle.loads(self._job)
        job = replace(job, effort=replace(job.effort, shows_progress=False))
        device = resolve_device(own_device(job.device, self._name, torch.cuda.device_count()))
        module = job.model.module.to(device)
        with borrowed(module, device):
            example = job.example.to(device)
            network = Network(module, example, job.kept, job.batch_size, registry.taught_rule)
        return Bench(job, network)


def own_device(device: str, worker: object, gpus: int) -> str:
    """Numbered workers, as a local cluster's are, take the GPUs that they can see in turn."""
    number = re.search(r"(?:^|-)(\d+)$", str(worker))
    return f"cuda:{int(number[1]) % gpus}" if device == "cuda" and gpus and number else device


def _carry_out(name: str, task: Task) -> Part:
    resident: Any = distributed.get_worker().plugins[name]
    return resident.carry_out(task)


def _users_modules() -> Iterator[Any]:
    """The imported modules that come from the user's own files."""
    ours = [plugin for plugin in registry.plugins() if plugin.distribution == "rayprobe"]
    on_every_worker = {"__main__", *(f"rayprobe_{plugin.name}" for plugin in ours)}
    for name, module in list(sys.modules.items()):
        # A plain getattr would wake the modules that import themselves lazily.
        about = getattr(module, "__dict__", {})
        is_source = str(about.get("__file__")).endswith(".py") and about.get("__name__") == name
        if is_source and not is_library(name) and name.partition(".")[0] not in on_every_worker:
            yield module


def _pickled(job: Job) -> bytes:
    """Code from the user's own files travels by value, as workers may not share this disk."""
    with ExitStack() as undo:
        for module in _users_modules():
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
def connect(workers: int | None, scheduler: str | None) -> Iterator["OnWorkers"]:
    """Starts so many local `workers`, or joins the `scheduler` at an address."""
    with ExitStack() as stack:
        address: Any = scheduler
        threads = None
        if workers:
            address = stack.enter_context(_local_cluster(workers))
            cores = min(torch.get_num_threads(), os.cpu_count() or 1)
            threads = max(1, cores // workers)
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RayprobeError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        executor = OnWorkers(stack.enter_context(client), threads)
        stack.callback(executor.withdraw_job)
        yield executor


class OnWorkers:
    """An `Executor` for a Dask cluster. Without `threads`, each worker gives torch all its own."""

    def __init__(self, client: Any, threads: int | None) -> None:
        self._client = client
        self._threads = threads
        self._job: Job | None = None
        self._name_of_job = ""

    @property
    def workers(self) -> int:
        return max(1, len(self._client.nthreads()))

    def carry_out(self, bench: Bench, tasks: Iterable[Task]) -> Generator[Part, None, None]:
        """Parts come in order, however long each takes, so that those stored are a fair sample."""
        in_flight: deque[Any] = deque()
        try:
            self._send_job(bench.job)
            yield from self._parts(iter(tasks), in_flight)
        except PassingFault:
            raise
        except Exception as error:
            raise PassingFault(f"The cluster failed. {describe(error)}") from error
        finally:
            with suppress(Exception):  # The scheduler may be what has gone.
                self._client.cancel(list(in_flight))

    def _parts(self, waiting: Iterator[Task], in_flight: deque[Any]) -> Iterator[Part]:
        one_has_ended = threading.Event()
        while True:
            running = sum(not future.done() for future in in_flight)
            room = max(0, _TASKS_PER_WORKER * self.workers - running)
            for task in islice(waiting, room):
                in_flight.append(self._submit(task))
                in_flight[-1].add_done_callback(lambda _: one_has_ended.set())
            if not in_flight:
                return
            one_has_ended.wait(timeout=_SECONDS_BETWEEN_LOOKS)
            one_has_ended.clear()
            while in_flight and in_flight[0].done():
                yield in_flight.popleft().result()

    def _send_job(self, job: Job) -> None:
        if job is self._job:
            return
        self.withdraw_job()
        self._name_of_job = f"rayprobe-{uuid.uuid4().hex}"
        # A worker may not have the GPU that the weights lie on here.
        with borrowed(job.model.module, torch.device("cpu")):
            resident = _Resident(_pickled(job), self._threads)
        self._client.register_plugin(resident, name=self._name_of_job)
        self._job = job

    def withdraw_job(self) -> None:
        """Frees the workers' memory of it."""
        if self._job is not None:
            self._job = None
            with suppress(Exception):
                self._client.unregister_worker_plugin(self._name_of_job)

    def _submit(self, task: Task) -> Any:
        with warnings.catch_warnings():
            # Inputs go through the scheduler on purpose: scattered data is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(_carry_out, self._name_of_job, task, pure=False)
