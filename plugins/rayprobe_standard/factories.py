"""Imports the user's `package.module:factory` or `file.py:factory` and calls it."""

import importlib
import importlib.util
import operator
import sys
import traceback
from pathlib import Path
from types import ModuleType

from torch import nn

from rayprobe import Model, RayprobeError, digest
from rayprobe.zoo import seeded

_ADVICE_FOR_FILES = {
    ".onnx": "{} is an ONNX model. Use --plugin onnx.",
    ".pt2": "{} is a torch.export archive, and torch.export.load can run code from one. If you "
    "trust it, name a factory that returns torch.export.load(path).module(), as --model "
    "file.py:factory. Otherwise ask for ONNX or safetensors.",
}


def build(name: str | None) -> nn.Module | Model:
    # The last colon, since a Windows path has one of its own.
    source, _, attribute = (name or "").rpartition(":")
    if not source or not all(part.isidentifier() for part in attribute.split(".")):
        if advice := _ADVICE_FOR_FILES.get(Path(name or "").suffix.lower()):
            raise RayprobeError(advice.format(name))
        raise RayprobeError(
            "Name the function or class that builds your model, as --model file.py:factory or "
            "--model package.module:factory" + (f", not {name!r}." if name else ".")
        )
    file = Path(source).expanduser().resolve() if source.lower().endswith(".py") else None
    if file and not file.is_file():
        raise RayprobeError(f"There is no file {source}.")
    home = file.parent if file else Path.cwd()
    # It stays on the path, for imports that the model makes only when it runs.
    if str(home) not in sys.path:
        sys.path.insert(0, str(home))
    importlib.invalidate_caches()
    with seeded():
        try:
            module = _import_file(file) if file else importlib.import_module(source)
        except (Exception, SystemExit) as error:
            raise RayprobeError(f"Importing {source} failed: {_located(error, home)}") from error
        factory = _attribute(module, attribute, source)
        try:
            built = (
                factory if isinstance(factory, nn.Module) or not callable(factory) else factory()
            )
        except (Exception, SystemExit) as error:
            raise RayprobeError(f"Calling {attribute}() failed: {_located(error, home)}") from error
    if not isinstance(built, nn.Module | Model):
        raise RayprobeError(
            f"{name} must give a torch.nn.Module or a rayprobe.Model, not {type(built).__name__}."
        )
    return built


def _import_file(file: Path) -> ModuleType:
    # A name of its own, so that one `model.py` hides neither another nor an installed package.
    name = f"_model_{digest(str(file))[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _attribute(module: ModuleType, attribute: str, source: str) -> object:
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        defined = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "").startswith(module.__name__)
        ]
        raise RayprobeError(
            f"{source} has no {attribute!r}. It defines: {', '.join(defined[:20]) or 'nothing'}."
        ) from None


def _located(error: BaseException, home: Path) -> str:
    """The error and the user's last line before it, since no traceback is shown."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames[1:] if _is_local(Path(frame.filename), home)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _is_local(file: Path, home: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_relative_to(home) and not installed and file.parent != Path(__file__).parent
