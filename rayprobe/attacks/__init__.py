"""Searches for the nearest boundary. They are offered through the hooks, as any plugin's are."""

from rayprobe.hookspecs import hookimpl

_ATTACKS = {name: f"{__name__}.searches:{name}" for name in ("deepfool", "ddn", "best")}


@hookimpl
def rayprobe_attacks() -> dict[str, str]:
    return _ATTACKS


@hookimpl
def rayprobe_directions() -> dict[str, str]:
    return _ATTACKS
