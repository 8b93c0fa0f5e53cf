"""The attacks of torchattacks and Foolbox, under a run's threat and with its checks."""

from importlib import import_module
from typing import Any

from rayprobe import hookimpl


@hookimpl
def rayprobe_attacks() -> dict[str, str]:
    return {
        "foolbox": f"{__name__}.foolbox_attacks:Foolbox",
        "torchattacks": f"{__name__}.torch_attacks:TorchAttacks",
    }


def __getattr__(name: str) -> Any:
    # Imported on first use, as each needs its own library.
    modules = {"Foolbox": "foolbox_attacks", "TorchAttacks": "torch_attacks"}
    if name in modules:
        return getattr(import_module(f"{__name__}.{modules[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
