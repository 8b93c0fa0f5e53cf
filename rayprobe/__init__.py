"""How far along a ray a classifier flips, whether that is provably first, and in which layer."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rayprobe.errors import RayprobeError, RayprobeWarning
from rayprobe.hookspecs import hookimpl

if TYPE_CHECKING:
    from rayprobe.analysis import analyze
    from rayprobe.checkpoints import load_weights
    from rayprobe.comparison import Comparison, compare
    from rayprobe.graph.verdict import Verdict
    from rayprobe.interfaces import (
        Aim,
        Context,
        Data,
        Direction,
        Model,
        Probe,
        ProbeData,
        Section,
        Split,
        Tap,
        digest,
    )
    from rayprobe.rays.api import jacobian, margin, nearest, pieces, verify
    from rayprobe.rays.ladder import Ladder
    from rayprobe.rays.results import Guarantee, Margins, Nearest, Pieces, Status
    from rayprobe.run import Run, load
    from rayprobe.runs.models import load_model

__version__ = version("rayprobe")

__all__ = [
    "Aim",
    "Comparison",
    "Context",
    "Data",
    "Direction",
    "Guarantee",
    "Ladder",
    "Margins",
    "Model",
    "Nearest",
    "Pieces",
    "Probe",
    "ProbeData",
    "RayprobeError",
    "RayprobeWarning",
    "Run",
    "Section",
    "Split",
    "Status",
    "Tap",
    "Verdict",
    "analyze",
    "compare",
    "digest",
    "hookimpl",
    "jacobian",
    "load",
    "load_model",
    "load_weights",
    "margin",
    "nearest",
    "pieces",
    "verify",
]

# Imported on first use, so that `--help` and a plugin's hook module do not wait for torch.
_HOMES = {
    "checkpoints": "load_weights",
    "graph.verdict": "Verdict",
    "interfaces": "Aim Context Data Direction Model Probe ProbeData Section Split Tap digest",
    "rays.api": "jacobian margin nearest pieces verify",
    "rays.results": "Guarantee Margins Nearest Pieces Status",
    "analysis": "analyze",
    "comparison": "Comparison compare",
    "runs.models": "load_model",
    "run": "Run load",
    "rays.ladder": "Ladder",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"rayprobe.{home}"), name)
    raise AttributeError(f"module 'rayprobe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
