"""Brings `run.json` from any released format to today's. The folder itself is left as it is.

Chunks need no migration: a column or an array that an older one lacks reads as missing.
"""

from collections.abc import Callable
from typing import Any


def _to_format_2(info: dict[str, Any]) -> None:
    """Format 1 knew only L2 and a box, and kept no witnesses."""
    info["settings"] |= {"norm": "l2", "scale": None, "mask": None, "target": None}
    info["settings"] |= {"prove": "auto", "at": [], "witnesses": False}
    reasons = info["verdict"]["reasons"]
    random = any(" is random;" in reason for reason in reasons)
    info["verdict"] |= {"random": random, "provable": info["verdict"]["piecewise_linear"]}
    info["data"]["feature_names"] = None
    info["model"]["work"] = None
    for course in info["plan"]["courses"]:
        course |= {"random": course["direction"].startswith("gaussian"), "path": False}
    for tap in info["probes"]["taps"] if info["probes"] else ():
        tap |= {"read_at": tap["tap"], "control_accuracy": None, "control_agreement": None}
    if info["probes"]:
        info["probes"]["made"] = 0
    info |= {"command": "analyze", "masking": None, "written_as": 1}


# The step at place n turns format n + 1 into the next.
_STEPS: list[Callable[[dict[str, Any]], None]] = [_to_format_2]
FORMAT = len(_STEPS) + 1

# What is read from today's format without asking first.
_REQUIRED = {
    "": "id command versions device held_out probes jacobian_error masking signatures warnings",
    "settings": "data directions classes eps_max norm clip scale mask target all_crossings "
    "isotropic at witnesses probe taps seed plugin_code",
    "model": "name plugin input_shape bounds classes class_names notes facts work",
    "data": "size own feature_names",
    "verdict": "piecewise_linear reasons random provable",
    "plan": "samples chunk_size chunks courses",
    "held_out": "accuracy n",
}


def migrated(info: dict[str, Any]) -> dict[str, Any]:
    """Raises `KeyError` or `TypeError` if something is missing."""
    for step in _STEPS[info["format"] - 1 :]:
        step(info)
    parts = [(info[part] if part else info, keys) for part, keys in _REQUIRED.items()]
    parts += [(course, "direction eps_max random path") for course in info["plan"]["courses"]]
    if info["masking"]:
        parts += [(info["masking"], "inputs zero_gradient restarts gradient_free")]
    if info["probes"]:
        parts += [(info["probes"], "fitted_on made taps")]
        parts += [
            (
                tap,
                "tap read_at features converged accuracy accuracy_n agreement agreement_n "
                "control_agreement control_accuracy",
            )
            for tap in info["probes"]["taps"]
        ]
    for part, keys in parts:
        if missing := [key for key in keys.split() if key not in part]:
            raise KeyError(missing[0])
    return info | {"format": FORMAT}
