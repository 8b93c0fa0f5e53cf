"""Brings `run.json` from any released format to today's. The folder itself is left as it is."""

from collections.abc import Callable
from typing import Any

from rayprobe.schema.run import FORMAT, RunRecord
from rayprobe.schema.settings import NEAREST_RAY

Json = dict[str, Any]


def _to_format_2(info: Json) -> None:
    """Format 1 knew only L2 and a box, and kept no witnesses."""
    info["command"] = "analyze"
    info["settings"] |= {"norm": "l2", "scale": None, "mask": None, "target": None}
    info["settings"] |= {"prove": "auto", "at": [], "witnesses": False}
    verdict = info["verdict"]
    verdict["random"] = any(" is random;" in reason for reason in verdict["reasons"])
    verdict["provable"] = verdict["piecewise_linear"]
    info["data"] |= {"feature_names": None, "per_feature": None}
    info["model"]["work"] = None
    for plan in info["plan"]["courses"]:
        plan["random"] = plan["direction"].startswith("gaussian")
        plan["path"] = False
    if info["probes"]:
        info["probes"]["made"] = 0
        for tap in info["probes"]["taps"]:
            tap |= {"read_at": tap["tap"], "control_accuracy": None, "control_agreement": None}


def _to_format_3(info: Json) -> None:
    """Format 2 did not store what its attack declared, and kept doubts among the model's notes."""
    attack = info["settings"]["isotropic"]
    info["attack"] = None
    if attack is not None:
        # Its `attack_margin` already takes in the attacks that this one included.
        is_strong = attack.partition(":")[0] == "strong"
        info["attack"] = {"includes": {attack: []}, "allows_for_masking": is_strong}

    model = info["model"]
    of_no_weights = ("No --weights were given", "The weights are random")
    model["doubts"] = [note for note in model["notes"] if note.startswith(of_no_weights)]
    model["notes"] = [note for note in model["notes"] if note not in model["doubts"]]

    info["is_model_checked"] = True
    info["plan"]["seen_classes"] = []
    for plan in info["plan"]["courses"]:
        plan["through_witness"] = plan["direction"] == NEAREST_RAY
        plan["worked_on"] = None
    *probes, logits = info["signatures"].pop("rungs")
    info["signatures"] |= {"logits": logits, "probes": probes}


_STEP_FROM: dict[int, Callable[[Json], None]] = {1: _to_format_2, 2: _to_format_3}


def migrated(info: Json) -> RunRecord:
    """Raises `LookupError`, `TypeError`, `AttributeError` or `ValueError` if it is damaged."""
    if info["format"] < FORMAT:
        info.setdefault("written_as", info["format"])
    for version in range(info["format"], FORMAT):
        _STEP_FROM[version](info)
    info["format"] = FORMAT
    return RunRecord.model_validate(info)
