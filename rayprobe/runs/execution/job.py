"""All that a process needs in order to work on any chunk of a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.certificates.bounds import ByBounds
from rayprobe.certificates.certifier import Certifier
from rayprobe.certificates.smoothing import SmoothedClassifier, Smoothing
from rayprobe.common.doubts import collecting_doubts
from rayprobe.curves.corrupter import Corrupter
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Batch
from rayprobe.graph.expectation import Averaged, Smoothed
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import Model, References
from rayprobe.probes.rungs import Probes, Rungs
from rayprobe.rays.effort import Effort
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.threat import Threat
from rayprobe.schema.defaults import Defaults
from rayprobe.schema.run import Precision, RunPlan
from rayprobe.store.entries import Entries, Part


@dataclass(frozen=True)
class Chunk:
    """Some inputs, as they were read. The threat has a row for each of the batch's samples."""

    batch: Batch
    threat: Threat


@dataclass(frozen=True)
class Job:
    """A plan, less its data. It can be sent to another process.

    Attributes:
        example: One input, on which that process opens the model.
        kept: The model's classes that the run is restricted to, if it is.
        controls: For each direction, an input on which it has worked.
        attacks: By label, all that its rounds name.
        audited: The samples that an audit tries, if they survive.
        has_curve: Whether distances are wanted, and not only the budgets decided.
        averaged_draws: For a random model that is evaluated, the draws whose mean is attacked.
        attacked_noise: Under smoothing, the fixed draws whose mean is attacked.
        probes: They have no taps until they are fitted.
        probe_scores: The probes' scores on clean inputs, by which a ray's readable taps are known.
        keeps_points: Whether witnesses and full-size pictures are stored.
    """

    model: Model
    example: Tensor
    kept: list[int] | None
    classes: Classes
    defaults: Defaults
    plan: RunPlan
    directions: Mapping[str, Choice]
    corrupters: Mapping[str, Corrupter]
    controls: Mapping[str, Chunk]
    attacks: Mapping[str, Choice]
    audited: frozenset[int]
    has_curve: bool
    averaged_draws: int | None
    smoothing: Smoothing | None
    attacked_noise: Tensor | None
    references: References | None
    budgets: Sequence[float]
    effort: Effort
    probes: Probes
    probe_scores: Tensor | None
    keeps_points: bool
    seed: int
    device: str
    batch_size: int | None


class Bench:
    """A job with its model open in this process, and the tools that stages use on it.

    Attributes:
        plain: The model itself.
        network: What is attacked: that, or a mean over its draws.
        smoothed: The classifier that the run is about, if it is a smoothed one.
    """

    def __init__(self, job: Job, network: Network) -> None:
        self.job = job
        network.defaults = job.defaults  # A worker opens the model itself, and must work alike.
        self.plain = network
        self.smoothed = None
        if job.smoothing is not None and job.attacked_noise is not None:
            self.smoothed = SmoothedClassifier(network, job.smoothing, job.seed)
            network = network.averaged(Smoothed(network.module, network.place(job.attacked_noise)))
        elif job.averaged_draws is not None:
            network = network.averaged(Averaged(network.module, job.averaged_draws))
        self.network = network
        rough = None
        if job.plan.search_precision is Precision.LOW:
            rough = network.in_low_precision()
        self.aimer = Aimer(
            network, job.model, job.seed, job.references, job.budgets, job.has_curve, rough
        )
        self.provers = Provers(network, job.effort)
        self.needs_device_check = network.device.type != "cpu" and not network.verdict.random

    @cached_property
    def rungs(self) -> Rungs:
        return Rungs(self.network, self.job.probes)

    @cached_property
    def certifier(self) -> Certifier:
        if self.smoothed is not None:
            return self.smoothed
        assert self.job.plan.certify_work is not None
        return ByBounds(self.network, self.job.plan.certify_work)


@dataclass(frozen=True)
class Task:
    """One stage's work on one chunk."""

    samples: list[int]
    work: Callable[[Bench], Entries]

    def carry_out(self, bench: Bench) -> Part:
        with collecting_doubts() as doubts:
            entries = self.work(bench)
        return Part(self.samples, entries, doubts, bench.provers.stopped)
