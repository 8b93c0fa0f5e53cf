"""Takes a normalisation out of the data and into the model, so that ε is in pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Data, Model, Split, digest
from rayprobe.zoo.building import normalise_inside

_ROUNDING = 1e-5  # By which undoing it may leave a pixel outside [0, 1].


@dataclass(frozen=True)
class Normalisation:
    """One value for all channels, or one for each."""

    mean: list[float]
    std: list[float]

    def undone(self, data: Data) -> Data:
        training = None if data.training is None else self._undone(data.training)
        note = f"The data's normalisation (mean {self.mean}, std {self.std}) is part of the model."
        return replace(
            data, analysed=self._undone(data.analysed), training=training, notes=[*data.notes, note]
        )

    def _undone(self, split: Split) -> Split:
        def read(sample: int) -> Tensor:
            x = split.read(sample)
            if not {len(self.mean), len(self.std)} <= {1, len(x)}:
                raise RayprobeError(f"mean and std need one value, or {len(x)}: one a channel.")
            by_channel = (-1, *[1] * (x.ndim - 1))
            x = x * x.new_tensor(self.std).view(by_channel)
            x = x + x.new_tensor(self.mean).view(by_channel)
            clipped = x.clamp(0, 1)
            return clipped.where((clipped - x).abs() <= _ROUNDING, x)

        return replace(split, read=read, fingerprint=digest(split.fingerprint, self))

    @contextmanager
    def inside(self, model: Model) -> Iterator[None]:
        """The user's module is left as it was found."""
        module = model.module
        if hasattr(module, "rayprobe_mean"):
            raise RayprobeError(
                "This model normalises its own input. Give it pictures that are not normalised, "
                "and leave out mean and std."
            )
        hook = normalise_inside(module, self.mean, self.std)
        assert hook is not None
        try:
            yield
        finally:
            hook.remove()
            del module.rayprobe_mean, module.rayprobe_std
