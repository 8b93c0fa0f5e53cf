"""The records that the stages of a run leave. A stage adds records, and never edits one.

Classes are the model's own indices, even where a run keeps only some of its logits.
"""

from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import Field

from rayprobe.schema.base import Record
from rayprobe.schema.outcomes import Guarantee, Status

RayKey = tuple[int, str, int]
"""A ray's sample, direction and draw."""


class Stage(StrEnum):
    """The stages of a run, in their order. `RunPlan.steps` says which of them a run has."""

    INPUTS = "inputs"
    MARGINS = "margins"
    ATTACKS = "attacks"
    WITNESS_RAYS = "witness-rays"
    GROWTH = "growth"
    LAYERS = "layers"
    CERTIFICATES = "certificates"


class Step(NamedTuple):
    """A stage in one round of a run. Only attacks and certificates come again in later rounds."""

    stage: Stage
    round: int = 0

    def __str__(self) -> str:
        if self.round == 0:
            return self.stage
        return f"{self.stage}-{self.round + 1}"


class OfAnInput(Record):
    """What every record has.

    Attributes:
        error: What was raised instead of a result. The same command tries such an input again.
    """

    sample: int
    error: str | None = None


class OfARay(OfAnInput):
    direction: str
    draw: int

    @property
    def key(self) -> RayKey:
        return self.sample, self.direction, self.draw


class InputRecord(OfAnInput):
    """An input and the class that the model gives it.

    Attributes:
        is_usable: Whether it could be read, and holds only finite numbers.
        plain_prediction: Under smoothing, the class that the model itself gives it.
        logit_gap: Between its two highest logits.
        status: Why no ray starts from it, if none does.
        guarantee: For an input whose margin is 0.
    """

    kind: Literal["input"] = "input"
    label: int | None
    path: str | None
    target: int | None
    is_usable: bool
    input_hash: str | None = None
    prediction: int | None = None
    plain_prediction: int | None = None
    logit_gap: float | None = None
    status: Status | None = None
    guarantee: Guarantee | None = None

    @property
    def own_class(self) -> int | None:
        """Its label, or without one the model's answer."""
        return self.prediction if self.label is None else self.label

    @property
    def is_wrong(self) -> bool:
        return self.prediction is not None and self.label not in (None, self.prediction)


class RayRecord(OfARay):
    """A ray and its margin. Where a later stage meets an earlier flip, its record takes over.

    Attributes:
        crossings: Those that were known when the margin was found, each with the class after it.
    """

    kind: Literal["ray"] = "ray"
    status: Status
    eps_max: float | None
    margin: float | None = None
    realised: float | None = None
    realised_max: float | None = None
    guarantee: Guarantee | None = None
    new_class: int | None = None
    proved_to: float | None = None
    proof_passes: float | None = None
    outside: float | None = None
    crossings: tuple[tuple[float, int], ...] = ()


class SeverityRecord(OfARay):
    """The model's class at each severity of one way of a corruption; `None` where it gave none."""

    kind: Literal["severities"] = "severities"
    classes: list[int | None]


class AttackRecord(OfAnInput):
    """That one attack tried one input, and what it found. Without a record, it did not try.

    Attributes:
        budgets: Those at which it tried.
        seeks_distance: Whether it sought the nearest flip, and so speaks of every budget.
        is_audit: Whether it only checks the other attacks, and so counts towards no figure.
        distance: To its checked flip, or `None` if it found none.
        failed: Whether finding none was a failure, and so no sign of robustness.
    """

    kind: Literal["attack"] = "attack"
    attack: str
    budgets: tuple[float, ...]
    seeks_distance: bool
    is_audit: bool = False
    distance: float | None = None
    failed: bool = False


class WitnessRecord(OfAnInput):
    """A point that the module itself puts across the boundary. An input's closest is its witness.

    Attributes:
        outside: How far it lies outside the model's bounds.
        quantised_distance: To a point on 256 levels that also flips.
    """

    kind: Literal["witness"] = "witness"
    distance: float
    new_class: int
    outside: float | None
    quantised_distance: float | None = None


class DrawsRecord(OfAnInput):
    """How often a random model gave an input its own class, in fresh draws.

    Attributes:
        attack: The one whose point was judged, or `None` for the input as it is.
        correct_in_trial: In other draws, by which the worst point at a budget is chosen.
    """

    kind: Literal["draws"] = "draws"
    attack: str | None
    eps: float
    correct: int
    draws: int
    correct_in_trial: int
    is_audit: bool = False


class LabelRecord(OfAnInput):
    """The distance from a misclassified input to a point that the module gives its label."""

    kind: Literal["label"] = "label"
    distance: float


class GrowthRecord(OfARay):
    """How far the input, and then each tap, has moved at the ray's margin.

    Attributes:
        by_noise: The same for Gaussian noise of the same length.
    """

    kind: Literal["growth"] = "growth"
    moved: list[float]
    by_noise: list[float]


class DepthRecord(OfAnInput):
    """A clean input's prediction depth. It is `None` if the probes never lock."""

    kind: Literal["depth"] = "depth"
    depth: int | None


class LadderRecord(OfARay):
    """What a scan of a whole ray showed.

    Attributes:
        crossings: How many changes of class it has.
        tap_crossings: By tap, where its probe loses the first class.
        reads: By tap, how well its probe follows the model about this ray's two classes.
    """

    kind: Literal["ladder"] = "ladder"
    crossings: int | None = None
    reentry_eps: float | None = None
    tap_crossings: dict[str, float] = Field(default_factory=dict)
    reads: dict[str, float] = Field(default_factory=dict)
    forms_at: str | None = None
    forms_no_earlier: bool | None = None


class CertificateRecord(OfAnInput):
    """No change that the threat allows, up to this `radius`, flips the input."""

    kind: Literal["certificate"] = "certificate"
    radius: float


StageRecord = (
    InputRecord
    | RayRecord
    | SeverityRecord
    | AttackRecord
    | WitnessRecord
    | DrawsRecord
    | LabelRecord
    | GrowthRecord
    | DepthRecord
    | LadderRecord
    | CertificateRecord
)


class SpokeRecord(Record):
    """The fields of a plane's `Spoke`."""

    angle: float
    crossings: tuple[tuple[float, int], ...]
    guarantee: Guarantee | None


class PlaneRecord(Record):
    """The plane through a ray and its input's witness. Lengths are Euclidean.

    Attributes:
        angle: Of the ray, from the way to the witness.
        stride: The length of one unit of the ray's ε.
    """

    sample: int
    direction: str
    draw: int
    angle: float
    stride: float
    extent: float
    prediction: int
    rays: list[SpokeRecord]


class Planes(Record):
    """The content of `planes.json`. `id` is the run's."""

    id: str
    planes: list[PlaneRecord]
