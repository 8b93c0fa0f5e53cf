"""The content of `run.json`: all that is known about a run as a whole."""

import math
from enum import StrEnum
from typing import Any, Literal

from pydantic import ConfigDict, Field

from rayprobe.common.doubts import Doubt
from rayprobe.schema.base import Record, plain
from rayprobe.schema.records import Stage, Step

FORMAT = 4


class Identity(Record):
    """All that a run's results depend on.

    Every option that identifies a run stands here. The fields are those that are read again; the
    others are only compared.
    """

    model_config = ConfigDict(extra="allow")

    weights_hash: str
    operations: str | None = None
    data: str
    classes: list[int] | None
    directions: list[str]
    eps_max: float | Literal["auto"]
    norm: str
    clip: tuple[float, float] | str | None
    scale: str | None
    mask: str | None
    target: int | str | None
    attack: str | None = Field(alias="isotropic")
    at: list[float]
    curve: bool = True
    smoothing: float | None = None
    alpha: float | None = None
    most_draws: int | None = None
    witnesses: bool
    probe: str | None
    taps: list[str]
    plugin_code: dict[str, str]

    def by_key(self) -> dict[str, Any]:
        """As it stands in `run.json`."""
        return plain(self)

    @property
    def common_box(self) -> tuple[float, float] | None:
        """The range that every feature is clipped to, if they share one."""
        return self.clip if isinstance(self.clip, tuple) else None


class AboutModel(Record):
    """The model. `work` is one pass in multiplications, if it has a graph."""

    name: str
    plugin: str | None
    weights_hash: str
    parameters: int
    work: int | None
    seconds_per_pass: float | None = None
    input_shape: tuple[int, ...]
    bounds: tuple[float, float]
    classes: int
    class_names: list[str] | None
    notes: list[str]
    doubts: list[Doubt]
    facts: dict[str, Any]


class PerFeature(Record):
    """Bounds and scales that differ by feature, with which the report redraws a changed row."""

    low: list[float] | None = None
    high: list[float] | None = None
    scale: list[float] | None = None


class AboutData(Record):
    """The analysed split.

    Attributes:
        name: Of its file or folder.
        own: Whether it came with the model.
        classes_present: How many different labels it has.
        is_clean: False if a benchmark's corrupted files stand in for the clean pictures.
    """

    name: str | None = None
    size: int
    classes_present: int | None = None
    is_clean: bool = True
    own: bool
    per_feature: PerFeature | None
    feature_names: list[str] | None
    notes: list[str]
    doubts: list[Doubt]


class AboutAttack(Record):
    """What the run's attacks declared.

    Attributes:
        includes: For each attack in order, the others whose flips count as its own.
        allows_for_masking: Whether any of them also searches without gradients.
        averaged_draws: For a random model, the draws over which its gradients were averaged.
        options: For each attack that ran, those of its settings that are numbers or switches.
    """

    includes: dict[str, list[str]]
    allows_for_masking: bool
    averaged_draws: int | None = None
    options: dict[str, dict[str, int | float | bool]] = Field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return list(self.includes)

    @property
    def with_included(self) -> list[str]:
        """The labels of all attacks whose flips count as theirs."""
        return [*self.includes, *(name for names in self.includes.values() for name in names)]


class Verification(Record):
    """The fields of the model's `Verdict`."""

    piecewise_linear: bool
    reasons: list[str]
    notes: list[str]
    random: bool
    provable: bool


class JacobianError(Record):
    """The analytic Jacobian's relative error against two other ways of finding it."""

    finite_differences: float | None
    autograd: float | None


class MaskingSigns(Record):
    """How many inputs were tried for masked gradients, and on how many each sign showed."""

    inputs: int
    zero_gradient: int
    restarts: int
    gradient_free: int
    not_finite: int = 0
    flat: int = 0  # Of those with a zero gradient, even with rounding taken as the identity.

    def __add__(self, other: "MaskingSigns") -> "MaskingSigns":
        return MaskingSigns(
            inputs=self.inputs + other.inputs,
            zero_gradient=self.zero_gradient + other.zero_gradient,
            restarts=self.restarts + other.restarts,
            gradient_free=self.gradient_free + other.gradient_free,
            not_finite=self.not_finite + other.not_finite,
            flat=self.flat + other.flat,
        )


class Accuracy(Record):
    """The model's accuracy on `n` labelled inputs of the analysed split."""

    accuracy: float | None
    n: int


class TapScores(Record):
    """How one tap's probe, and its shuffled control, did on held-out inputs.

    Attributes:
        read_at: The tap whose probe it uses.
        is_exact: Whether the model's own head reads it, so that nothing is fitted.
        converged: `None` for a probe that is fitted in closed form.
        accuracy: Against the labels.
        agreement: With the model.
    """

    tap: str
    read_at: str
    is_exact: bool = False
    features: int | None = None
    converged: bool | None = None
    accuracy: float | None
    accuracy_n: int
    agreement: float | None
    agreement_n: int
    control_accuracy: float | None = None
    control_agreement: float | None = None


class AboutProbes(Record):
    """The probes. `made` counts the crops, flips and mixtures that were added to their inputs."""

    fitted_on: int
    made: int
    cached: bool
    taps: list[TapScores]


class DirectionPlan(Record):
    """How the rays of one direction are run. It is decided once, for the whole run.

    Attributes:
        eps_max: `None` where each ray has its own end.
        provable: Whether proofs are tried.
        through_witness: Whether its rays wait for the attack, and run through its witnesses.
        worked_on: A sample that it gave a ray, by which a fault of the machine is told apart.
    """

    direction: str
    draws: int
    eps_max: float | None
    provable: bool
    attack: bool
    random: bool
    path: bool
    through_witness: bool
    worked_on: int | None


class CurvePlan(Record):
    """One corruption of a stress test. Most fields are those of its `Corruption`.

    Its rays have the same label. Their ε is the distance from `start`, and draw 1 is the other way.

    Attributes:
        strengths: At each severity.
        deviation: For a table's column, its standard deviation.
        is_published: Whether its pictures are the benchmark's own files.
        missing: The severities that those files lack.
    """

    corruption: str
    unit: str
    start: float
    end: float
    both_ways: bool
    whole_steps: bool
    strengths: list[float]
    wording: str
    deviation: float | None
    benchmark: str | None
    note: str | None
    is_published: bool = False
    missing: list[int] = Field(default_factory=list)

    @property
    def reach(self) -> float:
        return abs(self.end - self.start)

    @property
    def draws(self) -> int:
        return 2 if self.both_ways else 1

    @property
    def distances(self) -> list[float]:
        """The ε of each severity."""
        return [abs(strength - self.start) for strength in self.strengths]

    def strength(self, eps: float, draw: int = 0) -> float:
        """NaN for an ε that is not finite."""
        if not math.isfinite(eps):
            return math.nan
        if draw == 0 and eps in self.distances:  # So that 1 − 0.9 does not read 0.0999….
            return self.strengths[self.distances.index(eps)]
        return self.start + math.copysign(eps, (self.end - self.start) * (-1) ** draw)


class GrowthPlan(Record):
    """Where growth is measured.

    Attributes:
        units: Of the input, and then of each tap.
        usual_distances: The same for the median distance between two clean inputs, once known.
    """

    taps: list[str]
    units: list[int]
    usual_distances: list[float] | None = None


class Purpose(StrEnum):
    """Why an attack runs."""

    ASKED = "asked"
    COMPANION = "companion"  # It runs beside those that were asked for, to give shorter distances.
    AUDIT = "audit"  # It tries a sample of the inputs that the others left standing.


class PlannedAttack(Record):
    """An attack's work in one round. The other fields are those of the `AttackRecord`s it gives."""

    attack: str
    purpose: Purpose
    budgets: list[float]
    seeks_distance: bool


class Round(Record):
    """The work that one command gave a run, beyond what the run had already.

    Attributes:
        attacks: In the order in which they run.
        seeks_labels: Whether it measures how far each misclassified input lies from its label.
        certify_at: The budgets that it certifies; none for a radius; `None` for no certificates.
    """

    attacks: list[PlannedAttack]
    seeks_labels: bool
    certify_at: list[float] | None


class Precision(StrEnum):
    """Of the work that only aims. Every reported number comes from full precision."""

    FULL = "full"
    LOW = "low"


class RunPlan(Record):
    """The size of the run, and what its first few inputs decided.

    Attributes:
        seen_classes: The classes that the model gave those inputs.
        rounds: The first is that of the command that began the run.
        certify_work: What bounds may spend on one input's certificate, if it has those.
    """

    samples: int
    chunk_size: int
    chunks: int
    directions: list[DirectionPlan] = Field(
        validation_alias="courses", serialization_alias="courses"
    )
    seen_classes: list[int]
    rounds: list[Round]
    curves: list[CurvePlan] = Field(default_factory=list)
    growth: GrowthPlan | None = None
    certify_work: float | None = None
    search_precision: Precision = Precision.FULL

    @property
    def rays_per_input(self) -> int:
        return sum(direction.draws for direction in self.directions)

    @property
    def certifies(self) -> bool:
        return any(one.certify_at is not None for one in self.rounds)

    @property
    def seeks_radii(self) -> bool:
        """Whether it certifies as far as it can, and not only at some budgets."""
        return any(one.certify_at == [] for one in self.rounds)

    @property
    def attacks(self) -> list[PlannedAttack]:
        """Of all rounds."""
        return [attack for one in self.rounds for attack in one.attacks]

    @property
    def steps(self) -> list[Step]:
        """What each chunk goes through, in order."""
        has_stage = {
            Stage.WITNESS_RAYS: any(direction.through_witness for direction in self.directions),
            Stage.GROWTH: self.growth is not None,
            Stage.CERTIFICATES: False,
        }
        steps = [Step(stage) for stage in Stage if has_stage.get(stage, True)]
        for number, one in enumerate(self.rounds):
            if number > 0 and one.attacks:
                steps.append(Step(Stage.ATTACKS, number))
            if one.certify_at is not None:
                steps.append(Step(Stage.CERTIFICATES, number))
        return steps


class Signatures(Record):
    """A little of how the model, the directions and the probes behave, to tell if they change."""

    logits: list[float]
    directions: dict[str, list[float]]
    probes: list[list[float]] | None
    probe_inputs: str | None = None


class StoredTable(Record):
    columns: list[Any]
    data: list[list[Any]]


class StoredSection(Record):
    """A plugin's `Section`."""

    title: str
    text: str
    table: StoredTable | None
    in_summary: bool = True


class RunRecord(Record):
    """The whole of `run.json`. What is `None` has not been measured, or not yet.

    Attributes:
        doubts: Those that were raised about the run as a whole. `Run.doubts` has all.
        warnings: The text of every doubt, for other programs. It is derived, as `summary` is.
        accepted: The kinds of doubt that the user has settled.
        references: The BibTeX entries that plugins gave, by their role and label.
        is_model_checked: Whether it has been through `stages/model_checks.py`.
        written_as: The format that the folder is in, if that is an earlier one.
    """

    format: int = FORMAT
    id: str
    command: Literal["analyze", "evaluate", "stress"]
    complete: bool = False
    versions: dict[str, str]
    device: str
    settings: Identity
    model: AboutModel
    data: AboutData
    attack: AboutAttack | None
    verdict: Verification
    plan: RunPlan
    signatures: Signatures
    doubts: list[Doubt]
    accepted: list[str]
    references: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    is_model_checked: bool = False
    jacobian_error: JacobianError | None = None
    masking: MaskingSigns | None = None
    held_out: Accuracy | None = None
    probes: AboutProbes | None = None
    summary: dict[str, Any] = Field(default_factory=dict)
    sections: list[StoredSection] = Field(default_factory=list)
    written_as: int | None = None

    def has_work_in(self, stage: Stage) -> bool:
        """Every run goes through the first stages, but may have nothing to do in some."""
        if stage is Stage.ATTACKS:
            return self.attack is not None
        if stage is Stage.MARGINS:
            return bool(self.plan.directions or self.plan.curves)
        if stage is Stage.LAYERS:
            return bool(self.plan.directions)
        return True

    @property
    def has_flat_chunks(self) -> bool:
        """Whether it is in format 1 or 2, which kept a row for each ray, and no stages."""
        return self.written_as in (1, 2)
