"""Declares an option once, for Python, the command line, resuming and comparing alike."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Concatenate, ParamSpec, TypeVar

from rayprobe.schema.values import Requirement

P = ParamSpec("P")
Declared = TypeVar("Declared")
First = TypeVar("First")
Result = TypeVar("Result")

_DOCSTRING_WIDTH = 96


@dataclass(frozen=True)
class Difference:
    """What it means for a comparison if its runs differ in an option.

    Attributes:
        is_fatal: Whether ε is then not the same distance in them, so that they do not compare.
        caveat: Otherwise, what a reader is told. `{values}` stands for the values.
    """

    is_fatal: bool = False
    caveat: str | None = None


INCOMPARABLE = Difference(is_fatal=True)
ALLOWED_FOR = Difference()
"""The comparison allows for it by itself, or it changes nothing that is compared."""


@dataclass(frozen=True)
class Option:
    """One option of a run.

    Attributes:
        panel: Its heading in `--help`.
        metavar: What its value is called there. Without one, it is a switch.
        flags: By default, its name. With none at all, it is for Python alone.
        parse: Turns the command line's text into its value, where `requires` cannot.
        repeats: Whether its flag may be given several times.
        requires: What any value but `None` must be.
        identifies: Whether a run with another value is another run, which must not resume this one.
        key: Where it stands among the settings in `run.json`, if not under its own name.
        if_different: What a comparison of runs makes of different values.
    """

    panel: str
    help: str
    metavar: str | None = None
    flags: tuple[str, ...] | None = None
    parse: Callable[[Any], Any] = lambda text: text
    repeats: bool = False
    requires: Requirement | None = None
    identifies: bool = True
    key: str | None = None
    if_different: Difference = Difference(caveat="The runs differ in {name} ({values}).")

    def default(self, value: Any) -> Any:
        """The dataclass field that holds this option."""
        return field(default=value, metadata={"option": self})


def options_of(settings: Any) -> dict[str, Option]:
    """By name, for a dataclass of options."""
    return {one.name: one.metadata["option"] for one in fields(settings)}


def with_options_as_arguments(
    declared: Callable[P, Declared],
) -> Callable[[Callable[[First, Declared], Result]], Callable[Concatenate[First, P], Result]]:
    """Gives a function of `(module, settings)` the settings' fields as its own arguments."""

    def decorate(function: Callable[[First, Declared], Result]) -> Any:
        def public(module: First, *args: P.args, **kwargs: P.kwargs) -> Result:
            return function(module, declared(*args, **kwargs))

        own = inspect.signature(function)
        parameters = [own.parameters["module"], *inspect.signature(declared).parameters.values()]
        vars(public)["__signature__"] = own.replace(parameters=parameters)
        public.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{_described(declared)}"
        public.__name__ = function.__name__
        public.__qualname__ = function.__name__
        public.__module__ = function.__module__
        return public

    return decorate


def _described(settings: Any) -> str:
    wrapper = textwrap.TextWrapper(_DOCSTRING_WIDTH, " " * 4, " " * 8)
    lines = [f"{name}: {option.help}" for name, option in options_of(settings).items()]
    return "\n".join(map(wrapper.fill, lines))
