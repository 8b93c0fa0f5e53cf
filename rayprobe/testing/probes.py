"""Checks for probes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.plugging.interfaces import ProbeData
from rayprobe.testing import evidence
from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import CLASSES, clusters
from rayprobe.testing.suite import Suite, check, require_call


class ProbeChecks(Suite):
    kind = "probe"

    def fit(self, data: ProbeData) -> Any:
        with torch.enable_grad():
            return self.value.fit(data)

    def score(self, state: Any, features: Tensor) -> Tensor:
        return evidence.require_tensor(self.value.scores(state, features.clone()), "The result")

    def fit_and_score(self, data: ProbeData) -> Tensor:
        features = data.features.clone()
        return self.score(self.fit(data), features)

    @check("Give it the methods `fit(data)` and `scores(state, features)`.", essential=True)
    def signature(self) -> None:
        require_call(getattr(self.value, "fit", None), "Its `fit`", "data")
        require_call(getattr(self.value, "scores", None), "Its `scores`", "state", "features")

    @check("The state is cached without pickle: return a dictionary of tensors.", essential=True)
    def state(self) -> None:
        state = self.fit(clusters())
        if not isinstance(state, dict):
            raise Failure(f"`fit` returns a value of type {type(state).__name__}")
        for key, value in state.items():
            if not isinstance(key, str):
                raise Failure(f"The state's key {key!r} is not a string")
            evidence.require_tensor(value, f"The state's {key!r}")

    @check("Return one row per input and `data.classes` columns.", essential=True)
    def shape(self) -> None:
        data = clusters()
        state = self.fit(data)
        for rows in (7, 1):
            found = tuple(self.score(state, data.features[:rows]).shape)
            if found != (rows, CLASSES):
                raise Failure(f"The scores have shape {found}, not {(rows, CLASSES)}")

    @check("Convert the scores with `.to(features)`.", essential=True)
    def dtype(self) -> None:
        evidence.require_floating(self.fit_and_score(clusters()), "The result")

    @check("Smooth any counts, and guard divisions by a feature's spread, which can be zero.")
    def finite(self) -> None:
        one_dead = clusters()
        all_dead = clusters()
        one_dead.features[:, 0] = 0
        all_dead.features.zero_()
        cases = {"ordinary": clusters(), "partly constant": one_dead, "constant": all_dead}
        for title, data in cases.items():
            if not self.fit_and_score(data).isfinite().all():
                raise Failure(f"On {title} features, a class in the data scores NaN or infinity")

    @check("Return log-probabilities or logits: drop the softmax, or take the logarithm.")
    def logits(self) -> None:
        scores = self.fit_and_score(clusters())
        if (scores >= 0).all() and evidence.agree(scores.sum(1), torch.ones(len(scores))):
            raise Failure("The scores are probabilities")

    @check("Work on copies: use no methods that end in an underscore, and no `-=`.")
    def inputs_untouched(self) -> None:
        data = clusters()
        with evidence.unchanged(lambda: {f"data.{k}": value for k, value in vars(data).items()}):
            state = self.fit(data)
        features = data.features.clone()
        with evidence.unchanged(lambda: {"features": features, **state}):
            self.value.scores(state, features)

    @check("Seed any randomness in `fit` with `data.seed`; use none in `scores`.", essential=True)
    def same_seed(self) -> None:
        evidence.require_repeatable(lambda: self.fit_and_score(replace(clusters(), seed=3)))

    @check("One probe serves every tap: keep all that `fit` learns in the state, not on `self`.")
    def stateless(self) -> None:
        state = self.fit(clusters())
        before = self.score(state, clusters().features)
        self.fit(clusters(seed=1))
        if not evidence.agree(before, self.score(state, clusters().features)):
            raise Failure("Fitting a second tap changes the scores of the first")

    @check("Take statistics in `fit` and keep them in the state; take none in `scores`.")
    def batch_independent(self) -> None:
        state = self.fit(clusters())
        features = clusters().features
        evidence.require_independent(lambda rows: self.score(state, features[rows]), 8)

    @check("Column k is the model's class k: use `data.classes` columns, -inf for a missing class.")
    def class_columns(self) -> None:
        for present in (list(range(CLASSES)), [0, 2, 3], [1, 4]):
            scores = self.fit_and_score(clusters(present))
            labels = clusters(present).labels
            case = f"With classes {present} of {CLASSES} in the data"
            if scores.shape != (len(labels), CLASSES):
                raise Failure(f"{case}, the scores have shape {tuple(scores.shape)}")
            if scores.isnan().any() or scores.isposinf().any():
                raise Failure(f"{case}, a score is NaN or +inf")
            right = (scores.argmax(1) == labels).float().mean()
            if right < 0.9:
                raise Failure(f"{case}, it names {right:.0%} of well separated inputs rightly")
