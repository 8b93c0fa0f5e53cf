"""Writes a new plugin: a small installable package with one working offer and its tests."""

import keyword
import re
import shutil
import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging import registry

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*")


class PluginKind(StrEnum):
    DIRECTION = "direction"
    CORRUPTION = "corruption"
    MODEL = "model"
    TAP = "tap"
    PROBE = "probe"


_ATTRIBUTE_AND_ARGUMENTS = {
    PluginKind.DIRECTION: (
        "aim",
        "analyze --plugin lenet_mnist --direction {} --direction mfgm --probe none",
    ),
    PluginKind.CORRUPTION: ("vignette", "stress --plugin lenet_mnist --corruption {}"),
    PluginKind.MODEL: ("load", "analyze --plugin {}"),
    PluginKind.TAP: ("features", "analyze --plugin lenet_mnist --features {}"),
    PluginKind.PROBE: ("NearestMean", "analyze --plugin lenet_mnist --probe {}"),
}


def write_plugin(name: str, kind: PluginKind, parent: Path) -> Path:
    """Makes the folder `name` in `parent`, and returns the file that its author will edit."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    folder = parent / name
    package = name.replace("-", "_")
    _require_usable(name, package, kind, folder)
    source = f"src/{package}/{kind}.py"
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{package}/__init__.py": "hooks.py",
        source: f"{kind}.py",
        f"tests/test_{package}.py": f"test_{kind}.py",
    }
    attribute, arguments = _ATTRIBUTE_AND_ARGUMENTS[kind]
    environment = Environment(
        loader=PackageLoader(__name__, "templates"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        name=name, package=package, kind=kind, attribute=attribute, arguments=arguments.format(name)
    )
    files = {path: environment.get_template(f"{t}.jinja").render() for path, t in templates.items()}
    _write(folder, files)
    return folder / source


def _require_usable(name: str, package: str, kind: PluginKind, folder: Path) -> None:
    if not _NAME.fullmatch(name):
        why = "it must be letters and digits, from a letter on, with single - or _ between them"
    elif keyword.iskeyword(package):
        why = "it is a Python keyword"
    elif name == "none":
        why = "the command line reads it as no choice at all"
    elif folder.is_symlink() or folder.exists():
        why = f"{folder} already exists, and is never overwritten"
    elif name in registry.names(kind):
        why = f"an installed plugin already offers a {kind} of that name"
    elif any(plugin.name == name for plugin in registry.plugins()):
        why = "an installed plugin already has that name"
    elif package in sys.stdlib_module_names or find_spec(package):
        why = f"its package would shadow the module {package!r}"
    else:
        return
    raise RayprobeError(f"A new plugin cannot be called {name!r}: {why}. Choose another name.")


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir()
        try:
            for path, text in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, encoding="utf-8")
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise RayprobeError(f"Cannot write {folder}: {error.strerror}.") from error
