"""Makes a `Model` of a zoo's network and the configuration of its weights."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from PIL.Image import Image
from torch import Tensor, nn

from rayprobe.checkpoints import MisshapenWeights, load_weights
from rayprobe.errors import RayprobeError, describe
from rayprobe.interfaces import Model
from rayprobe.zoo.building import normalise_inside, read_class_names
from rayprobe.zoo.stages import choose_taps


@dataclass(frozen=True)
class Preprocessing:
    """`resize` turns a picture into pixels in [0, 1] of shape `input_shape`."""

    input_shape: tuple[int, ...]
    resize: Callable[[Image], Tensor]
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, image: Image) -> Tensor:
        return self.resize(image.convert("L" if self.input_shape[0] == 1 else "RGB"))


def require_known(zoo: str, name: str | None, known: Iterable[str]) -> str:
    names = list(known)
    if not name:
        raise RayprobeError(f"Name a {zoo} classifier, for example --model resnet18.")
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, 5, 0.5))
        advice = f"The nearest names are: {nearest}." if nearest else f"See {zoo}'s list_models()."
        raise RayprobeError(f"{zoo} has no classifier {name!r}. {advice}")
    return name


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RayprobeError(
            f"Could not get the pretrained weights of {name} ({describe(error)[:300]}). Check "
            "the connection, or give a local file as --weights."
        ) from error


def classifier(
    name: str,
    module: nn.Module,
    preprocessing: Preprocessing,
    synonyms: Sequence[Sequence[str]],
    *,
    classes: int,
    num_classes: int | None = None,
    weights: Path | None,
    pretrained: bool,
    class_names: str | Path | None,
) -> Model:
    """`synonyms` holds each class's names, the one to show first. It is empty if none are known."""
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
    if weights is not None:
        try:
            load_weights(module, weights)
        except MisshapenWeights as error:
            hint = f"\nIf the file's head does not have {classes} classes, set num_classes."
            raise RayprobeError(f"{error}{hint}") from error
    normalise_inside(module.eval(), preprocessing.mean, preprocessing.std)
    taps, channels_last = choose_taps(module, preprocessing.input_shape)
    untrained = weights is None and not pretrained
    return Model(
        module,
        name,
        input_shape=preprocessing.input_shape,
        taps=taps,
        class_names=[names[0] for names in synonyms] or None,
        class_aliases=_aliases(synonyms),
        prepare_image=preprocessing,
        defaults={"features": "pool:channel_axis=-1"} if channels_last else {},
        notes=["The weights are random (pretrained=false), with a fixed seed."] * untrained,
    )


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _aliases(synonyms: Sequence[Sequence[str]]) -> dict[str, int]:
    """Further names that only one class has. An alias wins, so a shared one would mislabel."""
    owners = defaultdict(set)
    for index, names in enumerate(synonyms):
        for name in names:
            owners[_fold(name)].add(index)
    return {
        name: index
        for index, names in enumerate(synonyms)
        for name in names[1:]
        if len(owners[_fold(name)]) == 1
    }
