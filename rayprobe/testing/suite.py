"""How checks are declared and run, and how they end."""

import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import torch

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.choices import accepted_options, configure
from rayprobe.plugging.interfaces import Model
from rayprobe.testing.evidence import Failure

S = TypeVar("S", bound="Suite")


@dataclass(frozen=True)
class Outcome:
    """How one check ended.

    Attributes:
        kind: Such as `direction`.
        name: The name of what was checked.
        check: The name of the check.
        status: `passed`, `failed` or `skipped`.
        message: What is wrong and how to mend it, or why the check was skipped.
    """

    kind: str
    name: str
    check: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""


@dataclass(frozen=True)
class Subject:
    """One offer or plain object, and the settings to check it with."""

    name: str
    load: Callable[[], Any]
    options: dict[str, Any]
    model: str | None = None
    weights: Path | None = None
    on: Model | None = None
    is_installed: bool = False


class Skip(Exception):
    """The check cannot be run, for this reason."""


@dataclass(frozen=True)
class Check:
    run: Callable[[Any], None]
    remedy: str
    essential: bool


def check(remedy: str, *, essential: bool = False) -> Callable[[Callable[[S], None]], Check]:
    """Makes a method a check. Checks after an `essential` one run only if it passes."""
    return lambda method: Check(method, remedy, essential)


class Suite:
    """The checks for one kind of offer, in the order in which they are written."""

    kind: ClassVar[str]

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.crashes: dict[str, Exception] = {}
        self._outcomes: dict[str, Outcome] = {}

    @classmethod
    def names(cls) -> list[str]:
        members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
        return list(dict.fromkeys(name for name, value in members if isinstance(value, Check)))

    def outcome(self, name: str) -> Outcome:
        if name not in self._outcomes:
            self._outcomes[name] = Outcome(self.kind, self.subject.name, name, *self._run(name))
        return self._outcomes[name]

    def _run(self, name: str) -> tuple[Literal["passed", "failed", "skipped"], str]:
        names = self.names()
        for earlier in names[: names.index(name)]:
            if getattr(self, earlier).essential:
                outcome = self.outcome(earlier)
                if outcome.status == "failed":
                    return "skipped", f"The check {earlier!r} must pass first."
                if outcome.status == "skipped":
                    return "skipped", outcome.message
        chosen: Check = getattr(self, name)
        try:
            with global_seed(0), torch.inference_mode(False), torch.no_grad():
                chosen.run(self)
        except Skip as reason:
            return "skipped", str(reason)
        except (Failure, RayprobeError) as error:
            return "failed", f"{str(error).rstrip('.')}. {chosen.remedy}"
        except Exception as error:
            self.crashes[name] = error
            return (
                "failed",
                f"It raises {describe(error).rstrip('.')}{_place(error)}. {chosen.remedy}",
            )
        return "passed", ""

    @cached_property
    def value(self) -> Any:
        """The offer with its options, as the engine would get it."""
        target = self.subject.load()
        options = self.subject.options
        for key, option in accepted_options(target).items():
            if option.default is option.empty and key not in options:
                raise Skip(f"It needs an option; check it as {self.subject.name}:{key}=VALUE.")
        return configure(f"{self.kind} {self.subject.name!r}", target, options)

    @check("The hook must name an object that imports and that takes its options.", essential=True)
    def loads(self) -> None:
        if self.value is None:
            raise Failure("It is None")


def require_call(function: object, title: str, *arguments: str) -> None:
    if not callable(function):
        raise Failure(f"{title} cannot be called")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Functions written in C have none.
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise Failure(f"{title} cannot be called with ({', '.join(arguments)}): {error}") from None


def _place(error: Exception) -> str:
    """The deepest line in the first package that is not the engine, torch or Python itself."""
    lines: dict[str, str] = {}
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in {"rayprobe", "torch", *sys.stdlib_module_names}:
            lines[package] = f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return next(iter(lines.values()), "")
