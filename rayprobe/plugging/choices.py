"""Turns the ways of naming a plugin's offer, with options, into the configured object."""

import ast
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.plugging import registry

# A comma starts the next option only before `key=`, so that `window=(3,3)` stays whole.
_NEXT_OPTION = re.compile(r",\s*(?=[\w-]+\s*=)")
_ATTACK_LIBRARIES = ("foolbox", "torchattacks")


@dataclass(frozen=True)
class Choice:
    """A configured direction, tap, probe or model factory."""

    name: str
    options: dict[str, Any]
    value: Any
    version: str | None  # Of the distribution that offers it; None for a plain object.

    @property
    def installed(self) -> bool:
        return self.version is not None

    @property
    def label(self) -> str:
        options = ",".join(f"{key}={value}" for key, value in sorted(self.options.items()))
        return f"{self.name}:{options}" if options else self.name


def choose(kind: str, spec: Any) -> Choice:
    """`spec` is `"name"`, `"name:key=value,…"`, an object, or a name or object and its options."""
    target, options = spec if isinstance(spec, tuple) else (spec, {})
    if isinstance(target, str):
        name, _, text = target.partition(":")
        options = {**parse(text), **options}
        plugin = registry.provider(kind, name)
        target = plugin.load(kind, name)
        version = plugin.version
    else:
        target = _wrapped(kind, target)
        name = name_of(target)
        version = None
    return Choice(name, dict(options), configure(f"{kind} {name!r}", target, options), version)


def _wrapped(kind: str, target: Any) -> Any:
    """Another library's attack object goes to the offer that has that library's name."""
    if kind == "attack":
        for base in type(target).__mro__:
            library = base.__module__.partition(".")[0]
            if library in _ATTACK_LIBRARIES:
                return registry.load(kind, library)(target)
    return target


def name_of(target: object) -> str:
    name = getattr(target, "name", None) or getattr(target, "__name__", type(target).__name__)
    return str(name).strip("<>")


def configure(title: str, target: Any, options: Mapping[str, Any]) -> Any:
    accepted = accepted_options(target)
    for key, value in options.items():
        if key not in accepted and _takes_any_option(target):
            continue
        if key not in accepted:
            advice = suggest(key, accepted) if accepted else "It takes none."
            raise RayprobeError(f"The {title} has no option {key!r}. {advice}")
        if not _fits(value, accepted[key].annotation):
            wanted = inspect.formatannotation(accepted[key].annotation)
            raise RayprobeError(f"Option {key!r} of the {title} must be {wanted}, not {value!r}.")
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in options:
            raise RayprobeError(f"The {title} needs the option {key!r}.")
    if inspect.isclass(target):
        return target(**options)
    if options:
        return functools.update_wrapper(functools.partial(target, **options), target)
    return target


def _takes_any_option(target: Any) -> bool:
    """Such a class says so by `passes_options_on`, and checks them itself."""
    return inspect.isclass(target) and getattr(target, "passes_options_on", False)


def accepted_options(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    kinds: list[object] = [inspect.Parameter.KEYWORD_ONLY]
    if inspect.isclass(target):
        kinds.append(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    elif not inspect.isfunction(target):
        return {}
    try:  # Under `from __future__ import annotations`, each annotation is a string.
        parameters = inspect.signature(target, eval_str=True).parameters
    except Exception:
        parameters = inspect.signature(target).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind in kinds}


def parse(text: str) -> dict[str, Any]:
    options = {}
    for part in _NEXT_OPTION.split(text) if text else []:
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals:
            raise RayprobeError(f"Options are written name:key=value,key=value; got {part!r}.")
        options[key.replace("-", "_")] = _literal(value)
    return options


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError):
        return text


def _fits(value: Any, annotation: Any) -> bool:
    """False only where a simple annotation plainly rules the value out."""
    origin = typing.get_origin(annotation)
    members = typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is typing.Literal:
        return value in members
    if origin in (tuple, list):
        return isinstance(value, tuple | list)
    if annotation in (bool, int, float, str, types.NoneType):
        return isinstance(value, (int, float) if annotation is float else annotation)
    return True
