"""Makes a `Model` of a zoo's network and the configuration of its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL.Image import Image
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Model
from rayprobe.zoo.building import normalise_inside
from rayprobe.zoo.checkpoints.loading import MisshapenWeights, load_weights
from rayprobe.zoo.classes import aliases, read_class_names, with_synsets
from rayprobe.zoo.stages import choose_taps


@dataclass(frozen=True)
class Preprocessing:
    """How a zoo prepares a picture, split at the point where ε is measured.

    Attributes:
        input_shape: Channels, height and width.
        resize: Turns a picture into pixels in [0, 1] of that shape. It must be picklable.
        mean: Subtracted from each channel, inside the model.
        std: Divides each channel, inside the model.
    """

    input_shape: tuple[int, ...]
    resize: Callable[[Image], Tensor]
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, image: Image) -> Tensor:
        return self.resize(image.convert("L" if self.input_shape[0] == 1 else "RGB"))


def classifier(
    name: str,
    module: nn.Module,
    preprocessing: Preprocessing,
    synonyms: Sequence[Sequence[str]] = (),
    *,
    classes: int,
    weights: Path | None = None,
    weights_key: str | int | None = None,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
) -> Model:
    """A zoo's image classifier, with its normalisation inside and taps at its stages.

    Args:
        name: What reports call it.
        module: Maps normalised pictures to logits. It is changed in place.
        preprocessing: What the weights were trained with.
        synonyms: Each class's names, the one to show first. ImageNet's also get their synsets.
        classes: The number of logits.
        weights: The user's checkpoint, to load into `module`.
        weights_key: The user's choice among the sets of weights in it.
        pretrained: False if `module` has random weights, which a note then says.
        num_classes: The number of classes that the user asked for, which must be `classes`.
        class_names: The user's text file of names, which replace `synonyms`.
    """
    if classes < 1:
        raise RayprobeError(f"{name} has no classification head. Give --weights and num_classes.")
    if num_classes not in (None, classes):
        raise RayprobeError(
            f"The published weights of {name} have {classes} classes, so a head with {num_classes} "
            "would be untrained. Give your own --weights."
        )
    if class_names is not None:
        synonyms = [[line] for line in read_class_names(class_names)]
        if len(synonyms) != max(classes, 2):
            raise RayprobeError(
                f"{class_names} names {len(synonyms)} classes, but {name} has {classes}."
            )
    synonyms = with_synsets(synonyms)
    notes = []
    doubts = []
    if weights is None and not pretrained:
        doubts.append("The weights are random (pretrained=false), with a fixed seed.")
    if weights is not None:
        try:
            notes = load_weights(module, weights, key=weights_key)
        except MisshapenWeights as error:
            hint = f"\nIf the file's head does not have {classes} classes, set num_classes."
            raise RayprobeError(f"{error}{hint}") from error
    normalise_inside(module.eval(), preprocessing.mean, preprocessing.std)
    taps, channels_last = choose_taps(module, preprocessing.input_shape)
    return Model(
        module,
        name,
        input_shape=preprocessing.input_shape,
        taps=taps,
        class_names=[names[0] for names in synonyms] or None,
        class_aliases=aliases(synonyms),
        prepare_image=preprocessing,
        defaults={"features": "pool:channel_axis=-1"} if channels_last else {},
        notes=notes,
        doubts=doubts,
    )
