"""Declares an option once, with its default and help, for Python and the command line alike."""

import inspect
import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Concatenate, ParamSpec, TypeVar

from rayprobe.common.errors import RayprobeError

P = ParamSpec("P")
Declared = TypeVar("Declared")
First = TypeVar("First")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Option:
    """`flags` default to the option's name. Without a `metavar`, it is a switch."""

    panel: str
    help: str
    metavar: str | None = None
    flags: tuple[str, ...] | None = None
    parse: Callable[[Any], Any] = lambda text: text
    repeats: bool = False

    def default(self, value: Any) -> Any:
        return field(default=value, metadata={"option": self})


def whole(text: str) -> int | str:
    """Anything else is passed on, to be judged with the other settings."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def real(text: str) -> float | str:
    try:
        return budget(text) if "/" in text else float(text)
    except ValueError:
        return text


def budget(value: Any) -> float:
    """A distance, which may be written as a fraction such as 8/255."""
    try:
        top, _, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
        number = float(top) / float(bottom or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise RayprobeError(f"A budget is a distance, such as 0.5 or 8/255, not {value!r}.")
    return number


def budgets(values: Any) -> list[float]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return sorted({budget(value) for value in (values if several else [values])})


def indices(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise RayprobeError(f"--indices takes whole numbers, such as 3,17, not {text!r}.") from None


def taking(
    declared: Callable[P, Declared],
) -> Callable[[Callable[[First, Declared], Result]], Callable[Concatenate[First, P], Result]]:
    """Gives a function of `(module, settings)` the settings' fields as its own arguments."""

    def decorate(function: Callable[[First, Declared], Result]) -> Any:
        def spread(module: First, *args: P.args, **kwargs: P.kwargs) -> Result:
            return function(module, declared(*args, **kwargs))

        own = inspect.signature(function)
        public = vars(spread)
        parameters = [own.parameters["module"], *inspect.signature(declared).parameters.values()]
        public["__signature__"] = own.replace(parameters=parameters)
        lines = (f"{f.name}: {f.metadata['option'].help}" for f in fields(declared))  # type: ignore[arg-type]
        listed = [
            textwrap.fill(line, 96, initial_indent="    ", subsequent_indent=" " * 8)
            for line in lines
        ]
        spread.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *listed])
        spread.__name__ = spread.__qualname__ = function.__name__
        spread.__module__ = function.__module__
        return spread

    return decorate
