"""Describes all the Python code that an object can reach, so that any edit to it shows.

It follows classes to their bases and methods, and functions to the globals, modules, closures and
defaults that they name. It reads compiled code, so comments and layout do not count, and code that
was typed at a prompt does. An installed library is known by its version, and is not entered.
"""

import functools
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from enum import Enum
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_SCALARS = (bool, int, float, complex, str, bytes, Enum, type(None))
_LIBRARY_FOLDERS = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_ALWAYS_LIBRARIES = ("rayprobe", "torch")
# What Python and its decorators put on a class, and which says nothing of what the class does.
_BOOKKEEPING = {"__doc__", "__module__", "__firstlineno__", "__static_attributes__"}


def is_library(module_name: str | None) -> bool:
    """Whether a module belongs to Python or to an installed package, and not to the user."""
    if module_name is None:
        return False
    package = module_name.partition(".")[0]
    if package in _ALWAYS_LIBRARIES or package in sys.stdlib_module_names:
        return True
    # A plain getattr would wake the modules that import themselves lazily.
    file = str(getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__"))
    return file.startswith(_LIBRARY_FOLDERS) or "-packages" in file


class Reachable:
    """Collects facts about code, and about the plain values that it names.

    Lists, dictionaries and sets are where programs keep state, so only the code in them counts.

    Attributes:
        facts: By a name that says where each was found.
    """

    def __init__(self) -> None:
        self.facts: dict[str, object] = {}
        self._seen: dict[int, object] = {}  # The objects are held so that no id is reused.

    def add_object(self, place: str, value: Any) -> None:
        """Its class's own code, even if that is a library's, and its public plain attributes."""
        if not self._is_new(value):
            return
        self.add_definition(f"{place} class", type(value))
        for name, attribute in getattr(value, "__dict__", {}).items():
            if not name.startswith("_") or callable(attribute):
                self.add(f"{place}.{name}", attribute)

    def add_definition(self, place: str, definition: type | FunctionType) -> None:
        """The code of a class or function, even if that is a library's."""
        self.facts[place] = definition.__qualname__
        if not self._is_new(definition):
            return
        if isinstance(definition, FunctionType):
            self._add_function(place, definition)
            return
        for base in definition.__mro__:
            if base.__module__.partition(".")[0] in ("torch", *sys.stdlib_module_names):
                continue
            for name, member in vars(base).items():
                if name not in _BOOKKEEPING:
                    self._add_member(f"{place} {base.__name__}.{name}", member)

    def add(self, place: str, value: Any) -> None:
        """Whatever a name stands for."""
        if isinstance(value, _SCALARS):
            self.facts[place] = repr(value)
        elif isinstance(value, tuple):
            for index, item in enumerate(value):
                self.add(f"{place}[{index}]", item)
        elif isinstance(value, list | dict):
            self._add_callables(place, value)
        elif isinstance(value, functools.partial):
            self.add(place, (value.func, value.args, tuple(value.keywords.items())))
        elif isinstance(value, MethodType):
            self.add(place, (value.__func__, value.__self__))
        elif isinstance(value, type | FunctionType) and not is_library(value.__module__):
            self.add_definition(place, value)
        elif isinstance(value, type) or inspect.isroutine(value):
            self._add_from_a_library(place, value)
        elif not is_library(type(value).__module__):
            self.add_object(place, value)

    def _is_new(self, value: object) -> bool:
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value
        return True

    def _add_callables(self, place: str, values: list[Any] | dict[Any, Any]) -> None:
        items = values.items() if isinstance(values, dict) else enumerate(values)
        for key, item in items:
            if inspect.isroutine(item) and isinstance(key, int | str):
                self.add(f"{place}[{key}]", item)

    def _add_from_a_library(self, place: str, value: Any) -> None:
        package = str(getattr(value, "__module__", None)).partition(".")[0]
        version = None
        if package not in _ALWAYS_LIBRARIES:  # A run may go on under another torch.
            version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
        self.facts[place] = (getattr(value, "__name__", ""), str(version))
        if hasattr(value, "__wrapped__"):  # A library's decorator, round the user's function.
            self.add(f"{place} wrapped", value.__wrapped__)

    def _add_member(self, place: str, member: Any) -> None:
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        elif isinstance(member, property):
            member = member.fget
        if isinstance(member, FunctionType):
            self.add_definition(place, member)
        else:
            self.add(place, member)

    def _add_function(self, place: str, function: FunctionType) -> None:
        codes = list(_with_nested(function.__code__))
        self.facts[f"{place} code"] = [_instructions(code, function.__doc__) for code in codes]
        self.add(f"{place} defaults", function.__defaults__)
        self.add(f"{place} keywords", tuple((function.__kwdefaults__ or {}).items()))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                self.add(f"{place} {name}", cell.cell_contents)
            except ValueError:  # The variable has not been set yet.
                continue
        if is_library(function.__globals__.get("__name__")):
            return
        names = sorted({name for code in codes for name in code.co_names})
        self._add_named(place, function.__globals__, names, entered=set())

    def _add_named(
        self, place: str, namespace: dict[str, Any], names: list[str], entered: set[str]
    ) -> None:
        """What `names` stand for in a namespace, and in the user's modules that they lead to."""
        for name in names:
            value = namespace.get(name, sys.modules.get(name))  # It may be imported on the spot.
            if not isinstance(value, ModuleType):
                if name in namespace:
                    self.add(f"{place} {name}", value)
            elif value.__name__ not in entered and not is_library(value.__name__):
                self._add_named(f"{place} {name}", vars(value), names, entered | {value.__name__})


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _instructions(code: CodeType, docstring: str | None) -> object:
    """What a code object does, without its line numbers."""
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, frozenset):
            constants.append(repr(sorted(map(repr, constant))))  # Its order differs by process.
        elif not isinstance(constant, CodeType) and constant is not docstring:
            constants.append(repr(constant))
    return code.co_code, code.co_names, constants
