"""Works out what a name or an object asks to have checked."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.plugging import registry
from rayprobe.plugging.choices import configure, name_of, parse
from rayprobe.plugging.interfaces import Model
from rayprobe.testing.corruptions import CorruptionChecks
from rayprobe.testing.directions import AttackChecks, DirectionChecks
from rayprobe.testing.evidence import Failure
from rayprobe.testing.extensions import ReaderChecks, RuleChecks, SectionChecks
from rayprobe.testing.models import ModelChecks
from rayprobe.testing.probes import ProbeChecks
from rayprobe.testing.suite import Subject, Suite, check
from rayprobe.testing.taps import TapChecks

SUITES = {
    suite.kind: suite
    for suite in (
        ModelChecks,
        DirectionChecks,
        AttackChecks,
        CorruptionChecks,
        TapChecks,
        ProbeChecks,
        ReaderChecks,
        RuleChecks,
        SectionChecks,
    )
}
# The two colons in a rule's name do not start options.
_OPTIONS_START = re.compile(r"(?<!:):(?!:)")


class PluginChecks(Suite):
    kind = "plugin"

    @check("Its entry point must be a module that imports, with hooks marked `@rayprobe.hookimpl`.")
    def loads(self) -> None:
        plugin = self.subject.load()
        if plugin.failure:
            raise Failure(plugin.failure)
        if not any(plugin.offers.values()):
            raise Failure("It offers nothing")


def suites(
    target: Any, kind: str | None, model: str | None, weights: str | Path | None, on: Model | None
) -> list[Suite]:
    if kind is not None and kind not in SUITES:
        raise RayprobeError(f"There is no kind {kind!r}. {suggest(kind, SUITES)}")
    target, options = target if isinstance(target, tuple) else (target, {})
    if isinstance(target, str):
        name, *text = _OPTIONS_START.split(target, maxsplit=1)
        options = {**parse("".join(text)), **options}
        found = _installed(name, kind, one_offer=bool(options))
    else:
        found = [_plain(target, kind)]
    if (model or weights) and all(kind != "model" for kind, _, _ in found):
        raise RayprobeError("A model name and weights are for a model plugin, and this is none.")
    if (
        options and found[0][0] != "corruption"
    ):  # A mistake in them is the caller's, and no failure of the plugin.
        kind, name, load = found[0]
        configure(f"{kind} {name!r}", load(), options)
    path = None if weights is None else Path(weights).expanduser()
    if path is not None and not path.is_file():
        raise RayprobeError(f"There is no weights file {path}.")
    return [
        SUITES.get(kind, PluginChecks)(
            Subject(name, load, dict(options), model, path, on, isinstance(target, str))
        )
        for kind, name, load in found
    ]


def _plain(target: Any, kind: str | None) -> tuple[str, str, Any]:
    if isinstance(target, Model) or (kind == "model" and isinstance(target, nn.Module)):
        model = target if isinstance(target, Model) else Model(target)
        return "model", model.name, lambda: lambda name, weights: model
    if kind is None:
        raise RayprobeError(f"Say which kind of object this is: {', '.join(SUITES)}.")
    return kind, name_of(target), lambda: target


def _installed(name: str, kind: str | None, one_offer: bool) -> list[tuple[str, str, Any]]:
    kinds = [kind] if kind else list(SUITES)
    plugins = [plugin for plugin in registry.plugins() if plugin.name == name]
    named = [(each, name) for each in kinds if name in registry.names(each)]
    owned = [(each, offer) for p in plugins for each in kinds for offer in p.offers.get(each, {})]
    offers = list(dict.fromkeys((named or owned) if one_offer else owned + named))
    unusable = [plugin for plugin in plugins if not any(plugin.offers.values())]
    if unusable and not offers:
        return [("plugin", name, lambda: unusable[0])]
    if not offers:
        known = {offer for each in kinds for offer in registry.names(each)}
        known |= {plugin.name for plugin in registry.plugins() if kind is None}
        raise RayprobeError(
            f"No {kind or 'plugin or offer'} named {name!r} is installed. {suggest(name, known)}"
        )
    if one_offer and len(offers) > 1:
        listed = ", ".join(f"the {each} {offer!r}" for each, offer in offers)
        raise RayprobeError(f"Options belong to one offer. Choose a name or kind from {listed}.")
    return [(each, offer, partial(registry.load, each, offer)) for each, offer in offers]
