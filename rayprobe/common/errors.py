"""What rayprobe raises and warns."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from rayprobe.common.flags import for_the_caller


class RayprobeError(ValueError):
    """A mistake that the user can mend. The command line prints it and exits with 2."""

    def __str__(self) -> str:
        return for_the_caller(super().__str__())


class RayprobeWarning(UserWarning):
    """Something that changes how the numbers should be read."""


def warn(message: str) -> None:
    """Of a passing event. What bears on a run's figures is a `Doubt`, which the run keeps."""
    warnings.warn(printable(for_the_caller(message)), RayprobeWarning, stacklevel=3)


@contextmanager
def blamed(culprit: str) -> Iterator[None]:
    """Reports an error in a plugin's code under the plugin's name."""
    try:
        yield
    except RayprobeError:
        raise
    except Exception as error:
        raise RayprobeError(f"{culprit} failed: {describe(error)}") from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    return "".join(
        f"Did you mean {match!r}? " for match in get_close_matches(name, sorted(known), 1)
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentences that follow "there is no such name"."""
    names = sorted(known)
    return f"{did_you_mean(name, names)}Choose from: {', '.join(names) or 'nothing'}."


def printable(text: str) -> str:
    """Control characters, such as those of an escape code in a file's name, are shown and
    not obeyed."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def describe(error: BaseException) -> str:
    """An exception on one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, RayprobeError) else f"{type(error).__name__}: {text}"
