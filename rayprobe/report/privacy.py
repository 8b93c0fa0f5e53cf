"""What a page holds of the user's data, and the same results with all of that taken out."""

import copy
import re
from dataclasses import replace

from rayprobe.common.doubts import Doubt
from rayprobe.report.attack_names import paper_names
from rayprobe.results.reading import Results, domain_of
from rayprobe.schema.run import Identity, RunRecord

_NAME_AND_HASH = re.compile(r"^(?!std \(|range \()(outside )?.*( \([0-9a-f]{8}\))", re.DOTALL)
_FOLDERS = re.compile(r".*[/\\]", re.DOTALL)


def what_it_holds(results: Results) -> str:
    """Nothing needs saying of the data that came with the model."""
    if not results.shows_inputs:
        return "This page holds none of the inputs, and no name of a file."
    if results.record.data.own:
        return ""
    return (
        "The report holds some of your inputs, and the names of their files. Before you send it "
        "on, `rayprobe report DIR --no-inputs` leaves those out."
    )


def without_inputs(results: Results) -> Results:
    """Free text may quote a file or a value, so all that came from a reader or a plugin goes."""
    labels = results.attack_labels
    # An attack's options may name a folder.
    names = {label: label for label in labels} | paper_names(one for one in labels if ":" in one)
    private = copy.copy(results)
    private.shows_inputs = False
    private.record = _record(results.record, names)
    private.settings = private.record.settings
    private.domain = domain_of(private.settings)
    private.raised = list(map(_doubt, results.raised))
    private.rays = results.rays.assign(path=None, reason=None)
    by_attack = results.inputs.by_attack.map(
        lambda own: {names[label]: outcome for label, outcome in own.items()}
    )
    private.inputs = results.inputs.assign(path=None, reason=None, by_attack=by_attack)
    return private


def _record(record: RunRecord, names: dict[str, str]) -> RunRecord:
    model = record.model
    attack = record.attack
    if attack is not None:
        attack = attack.having(includes={names[one]: own for one, own in attack.includes.items()})
    return record.having(
        model=model.having(
            name=_FOLDERS.sub("", model.name), notes=[], doubts=list(map(_doubt, model.doubts))
        ),
        data=record.data.having(
            name=None, per_feature=None, notes=[], doubts=list(map(_doubt, record.data.doubts))
        ),
        doubts=list(map(_doubt, record.doubts)),
        attack=attack,
        settings=_settings(record.settings, names),
        sections=[],
    )


def _settings(settings: Identity, names: dict[str, str]) -> Identity:
    declared = {name: getattr(settings, name) for name in Identity.model_fields}
    for name in ("scale", "mask", "target"):
        if isinstance(declared[name], str):
            declared[name] = _NAME_AND_HASH.sub(r"\1given\2", declared[name])
    declared["attack"] = " + ".join(names.values()) or None
    declared["plugin_code"] = {}
    return Identity(**declared)


def _doubt(doubt: Doubt) -> Doubt:
    text = f"There is a doubt of the kind “{doubt.kind}”, whose words may quote the inputs."
    return replace(doubt, text=text, remedy="The full report has them.")
