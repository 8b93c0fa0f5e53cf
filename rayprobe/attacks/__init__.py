"""Searches for the nearest boundary. They are offered through the hooks, as any plugin's are."""

from rayprobe.plugging.hookspecs import hookimpl

_ATTACKS = {
    "deepfool": f"{__name__}.classic:DeepFool",
    "ddn": f"{__name__}.classic:DDN",
    "best": f"{__name__}.best:Best",
    "strong": f"{__name__}.strong:Strong",
}


@hookimpl
def rayprobe_attacks() -> dict[str, str]:
    return _ATTACKS


@hookimpl
def rayprobe_directions() -> dict[str, str]:
    return _ATTACKS
