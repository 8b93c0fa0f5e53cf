"""Finds installed plugins by entry point, and imports what they offer when it is chosen."""

import pkgutil
import re
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from rayprobe.common.errors import RayprobeError, describe, suggest, warn
from rayprobe.plugging import hookspecs

KINDS = ("model", "direction", "attack", "corruption", "tap", "probe", "reader", "rule", "section")
_KIND_OF_HOOK = {f"rayprobe_{kind}s": kind for kind in KINDS}


@dataclass
class Plugin:
    name: str
    distribution: str
    version: str
    requirements: list[str]
    offers: dict[str, dict[str, object]] = field(default_factory=dict)
    failure: str | None = None
    target: str = ""  # What its entry point names, such as `package.module`.

    def load(self, kind: str, name: str) -> Any:
        target = self.offers[kind][name]
        if not isinstance(target, str):
            return target
        try:
            return pkgutil.resolve_name(target)
        except (Exception, SystemExit) as error:
            raise RayprobeError(
                f"The {kind} {name!r} of plugin {self.name!r} failed to load: {self.explain(error)}"
            ) from error

    def explain(self, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = re.escape(error.name.partition(".")[0]).replace("_", "[-_]")
            pattern = re.compile(rf"{package}\b.*extra == ['\"](.+?)['\"]", re.IGNORECASE)
            extras = [match[1] for match in map(pattern.match, self.requirements) if match]
            if extras:
                extra = self.name if self.name in extras else extras[0]
                return f'{error}. Install it with: pip install "{self.distribution}[{extra}]"'
        return describe(error)


def _open(entry: EntryPoint) -> Plugin:
    assert entry.dist is not None
    requirements = entry.dist.requires or []
    plugin = Plugin(
        entry.name, entry.dist.name, entry.dist.version, requirements, target=entry.value
    )
    # One manager each: pluggy's own loader stops at the first plugin that is broken.
    manager = pluggy.PluginManager("rayprobe")
    manager.add_hookspecs(hookspecs)
    try:
        module = entry.load()
        manager.register(module)
        for hook in manager.get_hookcallers(module) or []:
            if hook.name not in _KIND_OF_HOOK:
                raise RayprobeError(
                    f"There is no hook {hook.name!r}. {suggest(hook.name, _KIND_OF_HOOK)}"
                )
            for offers in hook():
                plugin.offers[_KIND_OF_HOOK[hook.name]] = dict(offers)
        for name, kind in _KIND_OF_HOOK.items():
            if hasattr(module, name) and manager.parse_hookimpl_opts(module, name) is None:
                raise RayprobeError(f"Its {kind} hook {name} is not marked @rayprobe.hookimpl.")
    except (Exception, SystemExit) as error:
        plugin.offers = {}
        plugin.failure = plugin.explain(error)
        warn(f"Plugin {plugin.name!r} failed to load and is skipped: {plugin.failure}")
    return plugin


@cache
def plugins() -> tuple[Plugin, ...]:
    entries = sorted(entry_points(group="rayprobe"), key=lambda entry: entry.name)
    return tuple(map(_open, entries))


def names(kind: str) -> list[str]:
    return sorted({name for plugin in plugins() for name in plugin.offers.get(kind, {})})


def _offering(kind: str, name: str) -> list[Plugin]:
    """The plugins that offer `name`. One offer counts once, under however many entry names."""
    found: list[Plugin] = []
    for plugin in plugins():
        if name not in plugin.offers.get(kind, {}):
            continue
        if not any(_is_one_offer(plugin, other, kind, name) for other in found):
            found.append(plugin)
    return found


def _is_one_offer(first: Plugin, second: Plugin, kind: str, name: str) -> bool:
    if first.target == second.target:
        return True
    is_same_object = first.offers[kind][name] == second.offers[kind][name]
    return is_same_object and first.distribution == second.distribution


def _clash(offering: list[Plugin], kind: str, name: str) -> RayprobeError:
    if len({plugin.distribution for plugin in offering}) > 1:
        rivals = " and ".join(f"{p.distribution} (plugin {p.name!r})" for p in offering)
        return RayprobeError(f"{rivals} both offer the {kind} {name!r}. Uninstall one of them.")
    modules = " and ".join(plugin.target for plugin in offering)
    return RayprobeError(
        f"{offering[0].distribution} offers different things as the {kind} {name!r}, in {modules}. "
        "Rename one of them in that package."
    )


def provider(kind: str, name: str) -> Plugin:
    offering = _offering(kind, name)
    if len(offering) > 1:
        raise _clash(offering, kind, name)
    if offering:
        return offering[0]
    broken = {plugin.name: plugin.failure for plugin in plugins() if plugin.failure}
    if name in broken:
        raise RayprobeError(f"Plugin {name!r} failed to load: {broken[name]}")
    noun = "model plugin" if kind == "model" else kind
    message = f"There is no {noun} {name!r}. {suggest(name, names(kind))}"
    if broken:
        message += f" These plugins failed to load and may offer it: {', '.join(broken)}."
    raise RayprobeError(message)


def load(kind: str, name: str) -> Any:
    return provider(kind, name).load(kind, name)


def taught_rule(operation: str) -> Any:
    """The equivalent function that a plugin offers for a custom operation, or `None`."""
    if operation not in names("rule"):
        return None
    return load("rule", operation)
