"""Makes a `Model` of a zoo's network and the configuration of its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL.Image import Image
from torch import Tensor, nn

from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Model
from rayprobe.zoo.building import normalise_inside
from rayprobe.zoo.checkpoints.loading import MisshapenWeights, load_weights
from rayprobe.zoo.classes import aliases, read_class_names, with_synsets
from rayprobe.zoo.heads import AboutHead, Head, backbone_hash, with_head, with_named_head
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
    if weights is not None:
        try:
            notes = load_weights(module, weights, key=weights_key)
        except MisshapenWeights as error:
            raise RayprobeError(f"{error}\n{_remedy(error, classes)}") from error
    model = _picture_model(name, module, preprocessing, pretrained or weights is not None, notes)
    return replace(model, class_names=_first_names(synonyms), class_aliases=aliases(synonyms))


def backbone(
    name: str,
    module: nn.Module,
    preprocessing: Preprocessing,
    head: str | Path | nn.Linear,
    synonyms: Sequence[Sequence[str]] = (),
    *,
    trained: bool = True,
    notes: Sequence[str] = (),
) -> Model:
    """A zoo's image encoder under a linear head, prepared as `classifier` prepares a classifier.

    Args:
        name: What reports call it.
        module: Maps each normalised picture to one row of features. It is changed in place.
        preprocessing: What the weights were trained with.
        head: `linear`, for a head that a run fits; the file or run folder of a stored head; or a
            layer that the plugin has made. A run stores each of these.
        synonyms: For such a layer, each class's names, the one to show first.
        trained: False if `module` has random weights, which a note then says.
        notes: Lines for the summary, such as where the weights or that layer came from.
    """
    model = _picture_model(name, module, preprocessing, trained, notes)
    if not isinstance(head, nn.Linear):
        return with_named_head(model, head)
    synonyms = with_synsets(synonyms)
    about = AboutHead(
        backbone=backbone_hash(module),
        class_names=_first_names(synonyms),
        class_aliases=aliases(synonyms),
        notes=list(notes),
    )
    weight = head.weight.detach().cpu()
    bias = weight.new_zeros(len(weight)) if head.bias is None else head.bias.detach().cpu()
    return with_head(replace(model, notes=()), Head(weight, bias, about))


def _picture_model(
    name: str, module: nn.Module, preprocessing: Preprocessing, trained: bool, notes: Sequence[str]
) -> Model:
    normalise_inside(module.eval(), preprocessing.mean, preprocessing.std)
    taps, channels_last = choose_taps(module, preprocessing.input_shape)
    doubts = []
    if not trained:
        text = "The weights are random (pretrained=false), with a fixed seed."
        doubts.append(Doubt("no-weights", text, "Give --weights, or take the pretrained ones."))
    return Model(
        module,
        name,
        input_shape=preprocessing.input_shape,
        taps=taps,
        prepare_image=preprocessing,
        defaults={"features": "pool:channel_axis=-1"} if channels_last else {},
        notes=notes,
        doubts=doubts,
    )


def _first_names(synonyms: Sequence[Sequence[str]]) -> list[str] | None:
    return [names[0] for names in synonyms] or None


def _remedy(error: MisshapenWeights, classes: int) -> str:
    if error.channels is None:
        return f"If the file's head does not have {classes} classes, set num_classes."
    return (
        "The file's model takes another number of channels. With --plugin timm, set "
        f"in_chans={error.channels}; otherwise build it in a factory for --plugin torch."
    )
