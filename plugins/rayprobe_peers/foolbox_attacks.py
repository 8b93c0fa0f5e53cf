"""An attack of Foolbox."""

import copy
import re
from typing import Any

import foolbox
from foolbox.attacks.base import (
    AttackWithDistance,
    FlexibleDistanceMinimizationAttack,
    MinimizationAttack,
    Repeated,
)
from foolbox.attacks.deepfool import DeepFoolAttack
from foolbox.attacks.hop_skip_jump import HopSkipJumpAttack
from foolbox.attacks.pointwise import PointwiseAttack
from foolbox.criteria import Misclassification, TargetedMisclassification
from foolbox.models.pytorch import PyTorchModel
from torch import Tensor

from rayprobe import Context, RayprobeError
from rayprobe_peers.wrapping import Wrapper, class_named, fingerprint_of, other_norm

# How the name of a class starts, for each norm.
_PREFIXES = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L[Ii]nf(?:inity)?"}


class Foolbox(Wrapper):
    """`attack` is an object, or the name of a class in `foolbox.attacks` that takes `options`.

    It gets the run's norm, if it has none yet. One that works in another is refused.
    """

    citation = """@article{rauber2020foolbox,
  author = {Rauber, Jonas and Zimmermann, Roland and Bethge, Matthias and Brendel, Wieland},
  title = {{Foolbox Native}: Fast Adversarial Attacks to Benchmark the Robustness of Machine
    Learning Models in {PyTorch}, {TensorFlow}, and {JAX}},
  journal = {Journal of Open Source Software},
  volume = {5},
  number = {53},
  pages = {2607},
  year = {2020}
}"""

    def __init__(self, attack: Any, **options: Any) -> None:
        self._is_named = isinstance(attack, str)
        self._options = options
        if self._is_named:
            attack = _built(class_named(foolbox.attacks, attack), options)
        self._attack = copy.deepcopy(attack)
        self.name = f"foolbox.{type(attack).__name__}"
        if not isinstance(attack, AttackWithDistance):
            raise RayprobeError(
                f"{self.name} bounds its changes by no norm, so it cannot test a budget: even a "
                "small shift or rotation is a long way in pixels. Use an attack such as LinfPGD."
            )
        self.fingerprint = fingerprint_of(attack)
        self.minimises = isinstance(_single(attack), MinimizationAttack)
        self.needs_budgets = not self.minimises

    def points(self, x: Tensor, classes: Tensor, context: Context) -> Tensor:
        threat = context.threat
        attack = self._in_norm(threat.norm)
        # Foolbox compares the inputs with the bounds exactly, so both are rounded alike.
        low, high = x.new_tensor(threat.box).tolist()
        model = PyTorchModel(context.module, (low, high), device=x.device)
        criterion: Any = Misclassification(classes)
        if threat.target is not None:
            # DeepFool accepts a target, but still heads for the nearest boundary.
            if isinstance(_single(attack), DeepFoolAttack):
                raise self._other_goal(context)
            criterion = TargetedMisclassification(classes)

        budget = None if self.minimises else context.budgets[0]
        try:
            _, within_budget, _ = attack(model, x, criterion, epsilons=budget)
        except ValueError as error:
            if str(error) == "unsupported criterion":
                raise self._other_goal(context) from error
            raise
        return within_budget

    def _in_norm(self, norm: str) -> Any:
        """A copy of the attack that works in that norm."""
        attack = copy.deepcopy(self._attack)
        single = _single(attack)
        if _takes_any_distance(single) and single._distance is None:
            single._distance = getattr(foolbox.distances, norm)
        elif isinstance(single, HopSkipJumpAttack) and self._is_named and norm != "l1":
            attack = single = _built(HopSkipJumpAttack, {"constraint": norm} | self._options)

        own_norm = _norm_of(single)
        if own_norm != norm:
            name = f"foolbox.{type(single).__name__}"
            raise other_norm(name, own_norm, norm, _remedy(single, norm))
        return attack

    def _other_goal(self, context: Context) -> RayprobeError:
        fault = "needs a target" if context.threat.target is None else "cannot aim at a target"
        instead = _usual(self._attack, context.threat.norm)
        return RayprobeError(f"{self.name} {fault}. Use {instead}.")


def _built(kind: type, options: dict[str, Any]) -> Any:
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise RayprobeError(f"Foolbox refuses these options: {error}") from error
    except ModuleNotFoundError as error:
        raise RayprobeError(
            f"foolbox.{kind.__name__} needs another package: pip install {error.name}"
        ) from error


def _single(attack: Any) -> Any:
    """The attack itself, or the one that it repeats."""
    return _single(attack.attack) if isinstance(attack, Repeated) else attack


def _takes_any_distance(attack: Any) -> bool:
    if isinstance(attack, PointwiseAttack):
        return False
    return isinstance(attack, FlexibleDistanceMinimizationAttack)


def _norm_of(attack: Any) -> str:
    if isinstance(attack, PointwiseAttack):
        return "l0"  # It resets one feature at a time, and declares no distance.
    if isinstance(attack.distance, foolbox.distances.LpDistance):
        return f"l{attack.distance.p:g}"
    return "a distance of its own"


def _remedy(attack: Any, norm: str) -> str:
    if isinstance(attack, HopSkipJumpAttack) and norm != "l1":
        return f"Give it constraint={norm!r}"
    if _takes_any_distance(attack):
        return f"Give it distance=foolbox.distances.{norm}"
    family = re.sub(f"^({'|'.join(_PREFIXES.values())})", "", type(attack).__name__)
    for name in vars(foolbox.attacks):
        if re.fullmatch(_PREFIXES[norm] + family, name):
            return f"Use {name}"
    return f"Use {_usual(attack, norm)}"


def _usual(attack: Any, norm: str) -> str:
    """An attack of the same kind in that norm, which works with or without a target."""
    if isinstance(_single(attack), MinimizationAttack):
        return {"l1": "L1FMNAttack", "l2": "DDNAttack", "linf": "LInfFMNAttack"}[norm]
    return {"l1": "SparseL1DescentAttack", "l2": "L2PGD", "linf": "LinfPGD"}[norm]
