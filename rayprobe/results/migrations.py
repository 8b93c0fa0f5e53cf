"""Brings `run.json` from any released format to today's. The folder itself is left as it is."""

from collections.abc import Callable
from typing import Any

# The step at place n turns format n + 1 into the next.
_STEPS: list[Callable[[dict[str, Any]], None]] = []
FORMAT = len(_STEPS) + 1


def migrated(info: dict[str, Any]) -> dict[str, Any]:
    for step in _STEPS[info["format"] - 1 :]:
        step(info)
    return info | {"format": FORMAT}
