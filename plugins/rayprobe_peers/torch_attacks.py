"""An attack of torchattacks."""

import copy
import inspect
from typing import Any

import torchattacks
from torch import Tensor, nn

from rayprobe import Context, RayprobeError
from rayprobe_peers.wrapping import Wrapper, class_named, fingerprint_of


class TorchAttacks(Wrapper):
    """`attack` is an object, or the name of a class in `torchattacks` that takes `options`.

    An object keeps its own `eps`, which its step size is made for. A class gets each budget.
    """

    def __init__(self, attack: Any, **options: Any) -> None:
        self._attack = attack
        self._options = options
        self.needs_budgets = False
        if isinstance(attack, str):
            self._attack = class_named(torchattacks, attack)
            self.needs_budgets = "eps" in inspect.signature(self._attack).parameters
            self.name = f"torchattacks.{attack}"
        else:
            self.name = f"torchattacks.{type(attack).__name__}"
            self.fingerprint = fingerprint_of(attack)

    def points(self, x: Tensor, classes: Tensor, context: Context) -> Tensor:
        if context.threat.box != (0.0, 1.0):
            raise RayprobeError("torchattacks needs inputs in [0, 1].")
        attack = self._on(context.module, context)
        attack.set_device(x.device)
        if context.threat.target is not None:
            attack.set_mode_targeted_by_label(quiet=True)
        return attack(x, classes)

    def _on(self, module: nn.Module, context: Context) -> Any:
        if isinstance(self._attack, type):
            budget = {"eps": context.budgets[0]} if self.needs_budgets else {}
            try:
                return self._attack(module, **(budget | self._options))
            except TypeError as error:
                raise RayprobeError(f"torchattacks refuses these options: {error}") from error
        # The copy gets the run's module in place of its own, in the attacks that it holds too.
        return copy.deepcopy(self._attack, memo={id(self._attack.model): module})
