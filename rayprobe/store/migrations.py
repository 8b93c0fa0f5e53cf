"""Brings `run.json` and the parts from any released format to today's, as they are read."""

from collections.abc import Callable
from typing import Any

from rayprobe.common.doubts import Doubt
from rayprobe.schema.records import AttackRecord
from rayprobe.schema.run import FORMAT, PlannedAttack, Purpose, Round, RunRecord
from rayprobe.schema.settings import NEAREST_RAY

Json = dict[str, Any]

# What these said now follows from the verdict and the accuracy that a run has stored.
_DERIVED_WARNINGS = ("The model is not verified piecewise linear", "CLEAN ACCURACY IS")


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


def _to_format_4(info: Json) -> None:
    """Format 3 had one round of work, and sentences where there are now typed doubts."""
    info["accepted"] = []
    info["model"]["doubts"] = [Doubt("model", text) for text in info["model"]["doubts"]]
    info["data"] |= {"notes": [], "doubts": []}
    facts = info["verdict"]["notes"]
    info["doubts"] = _as_doubts([text for text in info["warnings"] if text not in facts])

    settings = info["settings"]
    budgets = [eps for eps in settings["at"] if eps > 0]
    has_curve = settings.get("curve", True)
    attacks = []
    for label in info["attack"]["includes"] if info["attack"] else ():
        attacks.append(
            PlannedAttack(
                attack=label,
                purpose=Purpose.ASKED,
                budgets=budgets,
                seeks_distance=has_curve and _is_minimising(label, budgets),
            )
        )
    certify_at = None if info["plan"].get("certify_work") is None else budgets
    info["plan"]["rounds"] = [Round(attacks=attacks, seeks_labels=False, certify_at=certify_at)]


def _as_doubts(warnings: list[str]) -> list[Doubt]:
    """Of the warnings that were kept, only the device's bore on the gate, and is not derived."""
    doubts = []
    for text in warnings:
        if not text.startswith(_DERIVED_WARNINGS):
            doubts.append(Doubt("warning", text, may_flatter=text.startswith("THE DEVICE")))
    return doubts


def _is_minimising(label: str, budgets: list[float]) -> bool:
    """Format 3 did not say. An attack that is not known is taken to speak of its budgets alone."""
    return not budgets or label.partition(":")[0] in ("deepfool", "ddn", "best", "strong")


def migrated_part(contents: Json, run: RunRecord) -> Json:
    """What a part's first archive says. Records keep their places, by which arrays are found."""
    if run.written_as is None:
        return contents
    contents["doubts"] = _as_doubts(contents.pop("warnings"))
    budgets = [eps for eps in run.settings.at if eps > 0]
    tries = []
    for record in contents["records"]:
        if record["kind"] == "attack":
            record["budgets"] = budgets
            is_minimising = _is_minimising(record["attack"], budgets)
            record["seeks_distance"] = run.settings.curve and is_minimising
        if record["kind"] == "draws":
            # Only the order of the trials counts. The worst point was marked at each budget.
            is_worst = record.pop("is_worst") and record["eps"] > 0
            record["correct_in_trial"] = 0 if is_worst else 1
            if record["attack"] is not None:  # It kept no record of such a try.
                tried = {"sample": record["sample"], "attack": record["attack"]}
                tries.append(AttackRecord(**tried, budgets=(record["eps"],), seeks_distance=False))
    contents["records"] += tries
    return contents


_STEP_FROM: dict[int, Callable[[Json], None]] = {1: _to_format_2, 2: _to_format_3, 3: _to_format_4}


def migrated(info: Json) -> RunRecord:
    """Raises `LookupError`, `TypeError`, `AttributeError` or `ValueError` if it is damaged."""
    if info["format"] < FORMAT:
        info.setdefault("written_as", info["format"])
    for version in range(info["format"], FORMAT):
        _STEP_FROM[version](info)
    info["format"] = FORMAT
    return RunRecord.model_validate(info)
