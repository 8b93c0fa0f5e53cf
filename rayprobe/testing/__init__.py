"""The conformance kit: named checks that a plugin keeps the promises that the engine relies on."""

from functools import partial
from pathlib import Path
from typing import Any

from rayprobe.plugging.interfaces import Model
from rayprobe.testing.subjects import suites
from rayprobe.testing.suite import Outcome, Suite

__all__ = ["Outcome", "parametrize_with_checks", "run_checks"]


def run_checks(
    target: Any,
    kind: str | None = None,
    *,
    model: str | None = None,
    weights: str | Path | None = None,
    on: Model | None = None,
) -> list[Outcome]:
    """Runs every check that applies. A failed check is an outcome, not an exception.

    Args:
        target: An installed plugin's name, which checks all that it offers; one offer, as `"name"`
            or `"name:key=value,…"`; a plain function, class or object; or a pair of one of those
            and a dictionary of options.
        kind: `model`, `direction`, `attack`, `corruption`, `tap`, `probe`, `reader`, `rule` or
            `section`. A plain object needs it, unless it is a `Model`. With a name, it leaves out
            the other kinds.
        model: The name to give a model plugin, as in `--model`.
        weights: The checkpoint to give a model plugin.
        on: The model to try directions on, in place of the kit's small convolutional network.
    """
    found = suites(target, kind, model, weights, on)
    return [suite.outcome(name) for suite in found for name in suite.names()]


def parametrize_with_checks(
    target: Any,
    kind: str | None = None,
    *,
    model: str | None = None,
    weights: str | Path | None = None,
    on: Model | None = None,
) -> Any:
    """A pytest decorator that makes one test per check. Its arguments are those of `run_checks`.

    The test takes an argument named `check`, and calls it.
    """
    import pytest

    def enforce(suite: Suite, name: str) -> None:
        __tracebackhide__ = True
        outcome = suite.outcome(name)
        if outcome.status == "skipped":
            pytest.skip(outcome.message)
        if outcome.status == "failed":
            raise AssertionError(outcome.message) from suite.crashes.get(name)

    cases = [
        pytest.param(partial(enforce, suite, name), id=f"{suite.kind}-{suite.subject.name}-{name}")
        for suite in suites(target, kind, model, weights, on)
        for name in suite.names()
    ]
    return pytest.mark.parametrize("check", cases)
