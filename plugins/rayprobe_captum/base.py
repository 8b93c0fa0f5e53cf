"""What every attribution shares: one map per input, its checks, and how it becomes a ray."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

import torch
from torch import Tensor

from rayprobe import Aim, Context, RayprobeError
from rayprobe_captum.explained import Explained, Target
from rayprobe_captum.isolation import quiet, restored, seeded_from

Kind = Literal["gradient", "contribution"]


class AttributionDirection(ABC):
    """The base of the directions that follow an attribution's map.

    It explains inputs one by one, since Captum's draws and max-pool rule mix a batch's rows.
    """

    name: str
    kind: Kind
    target: Target
    random = False
    citation = """@article{kokhlikyan2020captum,
  author = {Kokhlikyan, Narine and Miglani, Vivek and Martin, Miguel and Wang, Edward and
    Alsallakh, Bilal and Reynolds, Jonathan and Melnikov, Alexander and Kliushkina, Natalia and
    Araya, Carlos and Yan, Siqi and Reblitz-Richardson, Orion},
  title = {Captum: A Unified and Generic Model Interpretability Library for {PyTorch}},
  journal = {arXiv preprint arXiv:2009.07896},
  year = {2020}
}"""

    @abstractmethod
    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        """The map of a batch of one input. `baseline` has the same shape."""

    def network(self, context: Context) -> Callable[[Tensor], Tensor]:
        return context.module

    def reference(self, x: Tensor, context: Context) -> Tensor | float:
        """The input from which contributions are measured."""
        return context.model.baseline

    def prepare(self, explained: Explained, x: Tensor) -> None:
        """Checks and hooks the network, given the batch's first input. Changes are undone later."""
        return

    def __call__(self, x: Tensor, context: Context) -> Aim:
        explained = Explained(self.network(context), context, self.target)
        maps = []
        with (
            self.refusing(),
            quiet(),
            restored(explained),
            restored(context.module),
            explained.hooks,
        ):
            explained.eval()
            baseline = _like_one_input(self.reference(x, context), x)
            self.prepare(explained, x[:1])
            for row, source in enumerate(context.generators):
                explained.select(row)
                with seeded_from(source, x.device):
                    found = self.explain(explained, x[row, None].detach().clone(), baseline.clone())
                maps.append(_checked(found, baseline.shape).detach().to(x))
        explanation = torch.cat(maps)
        if self.kind == "gradient":
            return Aim(-explanation, explanation)
        return Aim(explanation * (baseline - x).sign(), explanation)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Puts the plugin's and the direction's name on whatever goes wrong inside."""
        title = f"The direction {self.name!r} of plugin 'captum'"
        try:
            yield
        except RayprobeError as error:
            raise RayprobeError(f"{title} is refused. {error}") from error
        except torch.cuda.OutOfMemoryError:
            raise
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise RayprobeError(f"{title} failed. {type(error).__name__}: {cause}") from error


def require_choice(option: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        names = ", ".join(get_args(choices))
        raise RayprobeError(f"Option {option!r} must be one of {names}, not {value!r}.")


def require_at_least(option: str, value: float, least: float) -> None:
    if isinstance(value, bool) or not least <= value < math.inf:
        raise RayprobeError(f"Option {option!r} must be a number from {least} up, not {value!r}.")


def _like_one_input(baseline: Tensor | float, x: Tensor) -> Tensor:
    values = torch.as_tensor(baseline, dtype=x.dtype, device=x.device)
    try:
        return values.detach().broadcast_to(x[:1].shape)
    except RuntimeError:
        raise RayprobeError(
            f"The baseline has shape {tuple(values.shape)}, which does not broadcast to an input "
            f"of shape {tuple(x.shape[1:])}."
        ) from None


def _checked(found: object, shape: torch.Size) -> Tensor:
    if not isinstance(found, Tensor):
        raise RayprobeError(f"It returned a {type(found).__name__}; a ray needs a single tensor.")
    if found.shape != shape:
        raise RayprobeError(
            f"Its map has shape {tuple(found.shape)} for an input of shape {tuple(shape)}."
        )
    if not found.isfinite().all():
        raise RayprobeError("Its map contains NaN or infinity.")
    return found
