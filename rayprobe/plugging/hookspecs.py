"""The hooks. Each only registers names, so that listing plugins imports nothing heavy.

A hook returns a mapping from a name to an object, or to a `"module:attribute"` string that is
imported when the name is chosen. A class is constructed with the user's options. A function
receives them as its keyword-only arguments.
"""

from collections.abc import Mapping

import pluggy

_hookspec = pluggy.HookspecMarker("rayprobe")
hookimpl = pluggy.HookimplMarker("rayprobe")
"""Marks a function in a plugin's entry-point module as one of the hooks."""

Offers = Mapping[str, object]


@_hookspec
def rayprobe_models() -> Offers | None:
    """Values of `--plugin`: functions `(name: str | None, weights: Path | None) -> Model`."""


@_hookspec
def rayprobe_directions() -> Offers | None:
    """Values of `--direction`: each a `Direction`."""


@_hookspec
def rayprobe_attacks() -> Offers | None:
    """Values of `--attack`: each a `Direction` whose vectors reach another class, or are NaN."""


@_hookspec
def rayprobe_corruptions() -> Offers | None:
    """Values of `--corruption`: functions `(shape) -> Corruption`, or to a list of named ones.

    `shape` is that of one input.
    """


@_hookspec
def rayprobe_taps() -> Offers | None:
    """Values of `--features`: each a `Tap`."""


@_hookspec
def rayprobe_probes() -> Offers | None:
    """Values of `--probe`: each a `Probe`."""


@_hookspec
def rayprobe_readers() -> Offers | None:
    """Readers of `--data`: functions `(path: Path, model: Model) -> Data | None`.

    A reader returns `None` for a path that is not in its format.
    """


@_hookspec
def rayprobe_rules() -> Offers | None:
    """Custom operations, as `"namespace::name"`, each with an equivalent function.

    The function takes the operation's arguments and computes the same result from operations that
    the rule table knows. Verification checks numerically that the two agree.
    """


@_hookspec
def rayprobe_sections() -> Offers | None:
    """Additions to the summary and the report: functions `(run: Run) -> Section | None`."""
