"""Finds a model in a zoo, and explains what goes wrong on the way."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any
from unittest.mock import patch

import torch

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.zoo.checkpoints.pickles import warn_if_unsafe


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

    A failure becomes a `RayprobeError`. If the zoo falls back to a pickle, and this version of
    torch cannot read one safely, the user is warned.
    """
    load = torch.load

    # Zoos choose between safetensors and a pickle deep inside, and do not say which they took.
    def watched_load(*arguments: Any, **options: Any) -> Any:
        if options.get("weights_only"):
            warn_if_unsafe(f"the weights of {name}")
        return load(*arguments, **options)

    try:
        with patch.object(torch, "load", watched_load):
            yield
    except RayprobeError:
        raise
    except pickle.UnpicklingError as error:
        raise RayprobeError(
            f"The weights of {name} are a pickle that is damaged or holds code, which is never "
            "run. If the file has only settings beside its weights, give it as --weights."
        ) from error
    except Exception as error:
        cause = describe(error)[:300]
        raise RayprobeError(
            f"Could not get the pretrained weights of {name} ({cause}). Check the name and the "
            "connection, or give a local file as --weights."
        ) from error
