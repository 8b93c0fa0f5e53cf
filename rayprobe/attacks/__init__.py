"""Searches for the nearest boundary. They are offered through the hooks, as any plugin's are."""

from rayprobe.plugging.hookspecs import hookimpl

_SEARCHES = {
    "deepfool": f"{__name__}.classic:DeepFool",
    "ddn": f"{__name__}.classic:DDN",
    "best": f"{__name__}.best:Best",
    "strong": f"{__name__}.strong:Strong",
}
_AT_BUDGETS = {
    "fgsm": f"{__name__}.stock:FGSM",
    "pgd": f"{__name__}.stock:PGD",
    "transfer": "rayprobe.runs.transfer:Transfer",  # It reads a stored run, so it lies above these.
}


@hookimpl
def rayprobe_attacks() -> dict[str, str]:
    return _SEARCHES | _AT_BUDGETS


@hookimpl
def rayprobe_directions() -> dict[str, str]:
    return _SEARCHES
