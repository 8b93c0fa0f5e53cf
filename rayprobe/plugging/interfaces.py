"""What plugins implement, and what the engine hands to them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn

from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.gradients import Linearised
from rayprobe.rays.threat import Threat

if TYPE_CHECKING:
    from pandas import DataFrame
    from PIL.Image import Image

_SEED_DIGITS = 15


@dataclass(frozen=True)
class Split:
    """Inputs that are read one at a time, so that they need not fit in memory.

    Attributes:
        size: The number of inputs.
        read: Gives input `i` in the model's units, without a batch axis. If it raises, that input
            is skipped and named.
        fingerprint: Changes whenever the inputs or labels do. Resuming and the probe cache rely
            on it.
        labels: The model's class index for each input; -1 where an input has none.
        paths: Where each input came from, for the reader of `rays.csv`.
        feature_names: For a table, the name of each value of an input, which the report shows.
    """

    size: int
    read: Callable[[int], Tensor]
    fingerprint: str
    labels: Tensor | None = None
    paths: Sequence[str] | None = None
    feature_names: Sequence[str] | None = None

    @classmethod
    def of(cls, x: Tensor, labels: Tensor | None = None) -> Split:
        """A split over tensors in memory."""
        if labels is not None and labels.shape != (len(x),):
            raise RayprobeError(
                f"There are {len(x)} inputs, but the labels have shape {tuple(labels.shape)}. "
                "Give one class index per input."
            )
        return cls(len(x), x.__getitem__, digest(x, labels), labels)


def digest(*parts: object) -> str:
    """A hash of tensors, by their values, and of anything else, by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            state.update(repr((part.dtype, tuple(part.shape))).encode())
            state.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            state.update(repr(part).encode())
    return state.hexdigest()


def seed_from(*parts: object) -> int:
    """A seed that depends on all the `parts`, and that fits any generator of torch's."""
    return int(digest(*parts)[:_SEED_DIGITS], 16)


@dataclass(frozen=True)
class Data:
    """What a data reader returns.

    Attributes:
        analysed: The split that rays start from.
        training: The split that probes are fitted on, if the data has one.
        notes: Facts about how the data was read, for the summary and the report.
        class_names: For a model that `needs_head`, the name of each label, if the data has names.
        doubts: What the reader had to guess, where a wrong guess would change the figures.
    """

    analysed: Split
    training: Split | None = None
    notes: Sequence[str] = ()
    class_names: Sequence[str] | None = None
    doubts: Sequence[Doubt] = ()


@dataclass(frozen=True)
class Model:
    """A classifier, and what is known about its inputs, layers and classes.

    Attributes:
        module: Maps a batch of inputs to logits. ε is in the units of its input, so any
            normalisation belongs inside it.
        name: What reports call it.
        input_shape: The shape of one input. Without it, the data decides.
        taps: Names of the submodules to probe, in the order in which they run. The second call of
            a module is `name#2`. Without it, the engine follows the module tree.
        class_names: A name for each class, in the order of the logits.
        class_aliases: Other names that data may use for a class, such as a synset.
        prepare_image: Turns a picture, in mode L or RGB, into one input.
        prepare_array: Turns one item of an array file into one input. Bytes have already been
            scaled to [0, 1], and channels moved first.
        baseline: The input that shows nothing, for attributions. Broadcasts against one input.
        bounds: The range that `clip` holds inputs to: numbers, or tensors that broadcast against
            one input.
        data: Loads the data to use when the user names none.
        defaults: Arguments of `analyze` that suit this model. The user's own take precedence.
        notes: Lines for the summary and the report.
        facts: JSON values to keep in `run.json`, for the plugin's report section.
        doubts: What must stand beside every figure, such as that no weights were loaded. A plain
            sentence is a `Doubt` of the kind `model`.
        needs_head: Whether `module` gives a row of features instead of logits. Its classes are then
            the data's, and a run fits a linear head on inputs that it does not analyse.
        feature_names: For a table, the columns that the model takes, in its order. The data's
            columns are then matched by name.
        citation: A BibTeX entry, which the methods paragraph cites.
    """

    module: nn.Module
    name: str = "model"
    input_shape: tuple[int, ...] | None = None
    taps: Sequence[str] | None = None
    class_names: Sequence[str] | None = None
    class_aliases: Mapping[str, int] = field(default_factory=dict)
    prepare_image: Callable[[Image], Tensor] | None = None
    prepare_array: Callable[[Tensor], Tensor] | None = None
    baseline: float | Tensor = 0.0
    bounds: tuple[Any, Any] = (0.0, 1.0)
    data: Callable[[], Data] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    doubts: Sequence[Doubt | str] = ()
    needs_head: bool = False
    feature_names: Sequence[str] | None = None
    citation: str | None = None


@dataclass(frozen=True)
class References:
    """Other inputs of the data, on the CPU.

    Attributes:
        inputs: A batch.
        classes: The model's class for each.
        samples: The place of each in the data.
        kept: The model's own index of each class, if the run restricts its classes.
    """

    inputs: Tensor
    classes: Tensor
    samples: Sequence[int]
    kept: Sequence[int] | None = None


def _unavailable(*_arguments: object, **_options: object) -> Linearised:
    raise RayprobeError("This Context was made without `linearise`.")


@dataclass(frozen=True)
class Context:
    """What a direction may use, for one batch of inputs.

    Attributes:
        model: The model, with `taps` set to the run's.
        module: The model's module in eval mode, wrapped to return plain logits.
        logits: The logits of the inputs.
        generators: One seeded CPU generator per input. Draw each input's randomness from its own,
            so that its ray does not depend on the rest of the batch.
        batch_size: The most inputs to put through `module` at once.
        gradient: `gradient(x, weights)` is the gradient at `x` of `(weights * logits).sum()`.
        attack: `attack(x, method, **options)` is the perturbation that an attack finds for these
            inputs under the run's threat, or NaN. The option `subspace` holds it to a `Threat`'s.
        threat: What a perturbation may do, and how its size is measured.
        linearise: `linearise(x)` gives the logits, and a function from weights to that gradient.
            With `gradient=False` it is quicker, and gives only the logits.
        samples: The place of each input in the data.
        references: Other inputs, for an attack, or a direction that asks for them.
        budgets: The distances at which robust accuracy was asked for.
        seed: The seed of the run.
        curve: Whether distances are wanted. If not, any flip within a budget is as good as another.
        random: Whether `module` and the gradients are averages over draws of a random model. Each
            input's label then leads its `logits`, and what an attack returns is stretched to the
            budget and judged on fresh draws, whether or not it flips the average.
        rough_linearise: As `linearise`, but in bfloat16, if the run aims in low precision.
    """

    model: Model
    module: nn.Module
    logits: Tensor
    generators: Sequence[torch.Generator]
    batch_size: int
    gradient: Callable[[Tensor, Tensor], Tensor]
    attack: Callable[..., Tensor]
    threat: Threat = field(default_factory=Threat)
    linearise: Callable[..., Linearised] = _unavailable
    samples: Sequence[int] = ()
    references: References | None = None
    budgets: Sequence[float] = ()
    seed: int = 0
    curve: bool = True
    random: bool = False
    rough_linearise: Callable[..., Linearised] | None = None

    @property
    def prediction(self) -> Tensor:
        """The class of each input."""
        return self.logits.argmax(1)

    @property
    def rival(self) -> Tensor:
        """The target of each input, if there is one, and otherwise its runner-up."""
        if self.threat.target is not None:
            return self.threat.target.to(self.logits.device).expand(len(self.logits))
        return self.logits.scatter(1, self.prediction[:, None], -torch.inf).argmax(1)


@dataclass(frozen=True)
class Aim:
    """A direction together with the map that it came from, which the report shows.

    Attributes:
        direction: Has the shape of the inputs.
        explanation: Has the shape of the inputs; positive where a feature supports the class.
    """

    direction: Tensor
    explanation: Tensor


class Direction(Protocol):
    """Chooses where the rays from a batch of inputs point.

    Optional attributes describe it:

    - `random = True` makes it take `draws` rays per input.
    - `attack = True` says that it searches for the nearest boundary.
    - `path = True` says that its vector is the whole path, so that the ray ends there.
    - `references = True` asks for `Context.references`; a list of samples asks for those.
    - `citation` is a BibTeX entry, which the methods paragraph cites. A probe may have one too.

    An attack may also declare these:

    - `minimises = True` says that it looks for the nearest flip at any distance, so that finding
      none is a failure. Any other attack is called once for each budget of a run, from the least,
      with that one alone in `Context.budgets`.
    - `needs_budgets = True` says that it cannot work without one.
    - `needs_gradient = False` says that it allows for gradients that are missing or masked, and
      `True` that it cannot. Otherwise it is tried on a few inputs before a run starts.
    - `includes = ["deepfool"]` names attacks that run beside it, and whose flips count as its own.
    - `reads_budgets = True` says of one that `minimises` that it tries harder at the run's budgets,
      so that it runs again for a budget that is added later.
    - `skips` holds the samples that it has nothing to try on. They do not count as robust.
    """

    def __call__(self, x: Tensor, context: Context, /) -> Tensor | Aim:
        """One vector per input, in the shape of `x`. The engine normalises them."""


class Tap(Protocol):
    """Turns a layer's output into the features that its probe reads."""

    def __call__(self, activation: Tensor, /) -> Tensor:
        """A matrix with one row per input. It must not change `activation`."""


@dataclass(frozen=True)
class ProbeData:
    """One tap's features on clean inputs, on the CPU.

    Attributes:
        features: One row per input.
        labels: The class of each row: its label, or the model's prediction if it has none.
        logits: The model's logits for each row.
        seed: For any randomness in the fit.
        groups: If some rows were made from others, a group for each. Hold out whole groups.
    """

    features: Tensor
    labels: Tensor
    logits: Tensor
    seed: int
    groups: Tensor | None = None

    @property
    def classes(self) -> int:
        """How many classes the model has, whether or not `labels` holds them all."""
        return self.logits.shape[1]


class Probe(Protocol):
    """Reads a class from one tap's features.

    A probe that never reads `ProbeData.labels` may set `uses_labels = False`, which silences the
    warning about classes that the probe data lacks, and gets it more pictures to fit on. One that
    sets `own_head = True` gives way to the model's own head, where the logits are affine in a tap.
    """

    def fit(self, data: ProbeData, /) -> dict[str, Tensor]:
        """All that `scores` needs. An entry `converged` is recorded in the run."""

    def scores(self, state: Mapping[str, Tensor], features: Tensor, /) -> Tensor:
        """Log-probabilities, up to a constant per row, with one column per class of the model.

        A class that the probe cannot name scores `-inf`.
        """


@dataclass(frozen=True)
class Section:
    """A plugin's addition to the summary and the report. All of it is plain text.

    Attributes:
        title: The heading.
        text: A paragraph.
        table: Shown under the paragraph.
        in_summary: Whether the terminal shows it too.
    """

    title: str
    text: str = ""
    table: DataFrame | None = None
    in_summary: bool = True
