"""Finds a model in a zoo, and explains what goes wrong on the way."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from safetensors import SafetensorError

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.zoo.checkpoints.files import read_file
from rayprobe.zoo.checkpoints.redirecting import replacing_torch_load


def require_known(zoo: str, name: str | None, known: Iterable[str]) -> str:
    """`name`, if it is among `known`.

    Raises:
        RayprobeError: Otherwise, with the nearest names.
    """
    names = list(known)
    if not name:
        example = "resnet18" if "resnet18" in names else min(names, default="NAME")
        raise RayprobeError(f"Name a {zoo} classifier, for example --model {example}.")
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, 5, 0.5))
        advice = f"The nearest names are: {nearest}." if nearest else f"See {zoo}'s list of models."
        raise RayprobeError(f"{zoo} has no classifier {name!r}. {advice}")
    return name


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Surrounds the call in which a zoo fetches and reads the weights of `name`.

    `name` may be a local folder. A failure becomes a `RayprobeError`. If the zoo calls
    `torch.load`, rayprobe's own reader takes its place, so that no code from the file runs.
    """
    try:
        with replacing_torch_load():
            yield
    except RayprobeError:
        raise
    except Exception as error:
        raise RayprobeError(_explained(name, error)) from error


def _explained(name: str, error: Exception) -> str:
    cause = describe(error)[:300]
    if os.path.isdir(name):
        for file in sorted(Path(name).glob("*.safetensors")):
            try:
                read_file(file)
            except RayprobeError as fault:  # Unlike the zoo's error, it names the file.
                return str(fault)
            except OSError as fault:
                return f"Cannot read {file}: {fault.strerror}."
        return (
            f"Could not load the model in the folder {name} ({cause}). Check that all its files "
            "are there and whole, or save it again."
        )
    if isinstance(error, SafetensorError):
        return (
            f"The downloaded weights of {name} are damaged or cut short ({cause}). Delete them "
            "from the zoo's cache, so that they are fetched again."
        )
    return (
        f"Could not get the pretrained weights of {name} ({cause}). Check the name and the "
        "connection, or give a local file as --weights."
    )
