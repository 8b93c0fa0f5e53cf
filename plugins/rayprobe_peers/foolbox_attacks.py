"""An attack of Foolbox."""

from typing import Any

import foolbox
from foolbox.attacks.base import MinimizationAttack
from foolbox.criteria import Misclassification, TargetedMisclassification
from foolbox.models.pytorch import PyTorchModel
from torch import Tensor

from rayprobe import Context, RayprobeError
from rayprobe_peers.wrapping import Wrapper, class_named, fingerprint_of

_NORMS = {1: "l1", 2: "l2", float("inf"): "linf"}


class Foolbox(Wrapper):
    """`attack` is an object, or the name of a class in `foolbox.attacks` that takes `options`."""

    def __init__(self, attack: Any, **options: Any) -> None:
        if isinstance(attack, str):
            try:
                attack = class_named(foolbox.attacks, attack)(**options)
            except TypeError as error:
                raise RayprobeError(f"Foolbox refuses these options: {error}") from error
        self._attack = attack
        self.name = f"foolbox.{type(attack).__name__}"
        self.fingerprint = fingerprint_of(attack)
        self.minimises = isinstance(attack, MinimizationAttack)
        self.needs_budgets = not self.minimises

    def points(self, x: Tensor, classes: Tensor, context: Context) -> Tensor:
        threat = context.threat
        assert threat.box is not None
        bounds = (float(threat.box[0]), float(threat.box[1]))
        model = PyTorchModel(context.module, bounds, device=x.device)
        criterion: Any = Misclassification(classes)
        if threat.target is not None:
            criterion = TargetedMisclassification(classes)
        if self.minimises:
            return self._attack.run(model, x, criterion)

        own_norm = _NORMS.get(self._attack.distance.p)
        if own_norm != threat.norm:
            raise RayprobeError(f"{self.name} works in {own_norm}, and the run in {threat.norm}.")
        _, within_budget, _ = self._attack(model, x, criterion, epsilons=context.budgets[0])
        return within_budget
