"""An attack of torchattacks."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch
import torchattacks
from torch import Tensor, nn
from torchattacks.attack import Attack

from rayprobe import Context, RayprobeError
from rayprobe_peers.wrapping import Wrapper, class_named, fingerprint_of, other_norm

# The classes whose norm is fixed, from the "Distance Measure" in their docstrings.
_FIXED_NORMS = {
    "l0": "JSMA OnePixel Pixle SparseFool",
    "l1": "EADEN EADL1",
    "l2": "CW DeepFool PGDL2 PGDRSL2",
    "linf": (
        "BIM DIFGSM EOTPGD FFGSM FGSM Jitter MIFGSM NIFGSM PGD PGDRS PIFGSM PIFGSMPP RFGSM "
        "SINIFGSM SPSA TIFGSM TPGD UPGD VMIFGSM VNIFGSM"
    ),
}
# What the option `norm` takes. FAB's docstring offers L1 too, but its code fails on that.
_NORM_OPTIONS = ("l2", "linf")
_USUAL = {"l1": "EADL1", "l2": "PGDL2", "linf": "PGD"}  # Each also takes a target.
_UNFIT = {
    "GN": "adds noise that keeps to no norm",
    "LGV": "trains the model, and attacks copies with other weights",
    "VANILA": "leaves the inputs as they are",
}
_BUDGET_OPTIONS = ("eps", "max_epsilon")
# The DLR loss divides by a gap among this many top logits (Croce and Hein 2020).
_DLR_CLASSES = 3
_TARGETED_DLR_CLASSES = 4


class TorchAttacks(Wrapper):
    """`attack` is an object, or the name of a class in `torchattacks` that takes `options`.

    An object keeps its own norm and `eps`, which its step size is made for. A class gets the
    run's norm and each budget. Both get the run's model, device, classes, target and seed.
    """

    citation = """@article{kim2020torchattacks,
  author = {Kim, Hoki},
  title = {Torchattacks: A {PyTorch} Repository for Adversarial Attacks},
  journal = {arXiv preprint arXiv:2010.01950},
  year = {2020}
}"""

    def __init__(self, attack: Any, **options: Any) -> None:
        self._options = options
        if isinstance(attack, str):
            self._attack = class_named(torchattacks, attack)
            self.name = f"torchattacks.{attack}"
            self.needs_budgets = bool(_taken_by(self._attack, *_BUDGET_OPTIONS))
            _require_fit(self._attack)
            if self._attack is torchattacks.MultiAttack:
                raise RayprobeError(f"{self.name} holds other attacks, so give it as an object.")
        else:
            self.name = f"torchattacks.{type(attack).__name__}"
            self.needs_budgets = False
            for part in _parts(attack):
                _require_fit(type(part))
            self._attack = _copy_on(nn.Identity(), attack)
            for part in _parts(self._attack):
                _reset(part)
            self.fingerprint = fingerprint_of(self._attack)

    def points(self, x: Tensor, classes: Tensor, context: Context) -> Tensor:
        threat = context.threat
        if threat.box != (0.0, 1.0):
            raise RayprobeError("torchattacks needs inputs in [0, 1].")
        if isinstance(self._attack, type):
            attack = self._built(context)
        else:
            attack = _copy_on(context.module, self._attack)

        n_classes = context.logits.shape[1]
        # A lower `n_classes` is the library's way to try only the top rivals.
        n_rivals = min(n_classes, self._options.get("n_classes", n_classes)) - 1
        for part in _parts(attack):
            _require_norm(part, threat.norm)
            _fit_loss(part, n_classes)
            part.device = x.device
            if hasattr(part, "n_target_classes"):
                part.n_target_classes = n_rivals
            if hasattr(part, "seed") and self._options.get("seed") is None:
                part.seed = torch.initial_seed()  # With which the run has seeded this batch.
            if threat.target is not None:
                _aim_at_labels(part, threat.norm)
        return attack(x, classes)

    def _built(self, context: Context) -> Any:
        of_the_run: dict[str, object] = {}
        for option in _taken_by(self._attack, *_BUDGET_OPTIONS):
            of_the_run[option] = context.budgets[0]
        if _taken_by(self._attack, "norm"):
            of_the_run["norm"] = context.threat.norm.capitalize()
        try:
            return self._attack(context.module, **(of_the_run | self._options))
        except (TypeError, ValueError) as error:
            raise RayprobeError(f"torchattacks refuses these options: {error}") from error


def _taken_by(kind: type, *options: str) -> list[str]:
    return [option for option in options if option in inspect.signature(kind).parameters]


def _library_name(kind: type) -> str:
    """Of the library's class that it is, or that it derives from."""
    return next(
        base.__name__ for base in kind.__mro__ if base.__module__.startswith("torchattacks")
    )


def _parts(value: Any) -> Iterator[Any]:
    """An attack, and all that it holds. The library's own list misses any that are added later."""
    if isinstance(value, Attack):
        yield value
        yield from _parts(vars(value))
    elif isinstance(value, dict):
        yield from _parts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)


def _copy_on(module: nn.Module, attack: Any) -> Any:
    """The copy has that module in place of its own, in the attacks that it holds too."""
    return copy.deepcopy(attack, memo={id(part.model): module for part in _parts(attack)})


def _reset(attack: Any) -> None:
    """Clears what the run decides, so that it bears on neither the result nor the fingerprint."""
    attack.device = None
    attack.model_name = None
    # `set_mode_default` would print.
    attack.attack_mode = "default"
    attack.targeted = False
    attack._target_map_function = None
    # The run's module takes pixels, and stays in eval mode.
    attack.normalization_used = None
    attack._normalization_applied = None
    attack.set_model_training_mode(False)
    if hasattr(attack, "seed"):
        attack.seed = None  # AutoAttack fills it in from the clock.


def _require_fit(kind: type) -> None:
    name = _library_name(kind)
    if name in _UNFIT:
        raise RayprobeError(f"torchattacks.{name} {_UNFIT[name]}. Use an attack such as APGD.")


def _require_norm(attack: Any, norm: str) -> None:
    """A user's class that declares no norm is trusted, as a user's function is."""
    name = _library_name(type(attack))
    title = f"torchattacks.{type(attack).__name__}"
    chosen = getattr(attack, "norm", None)
    if not isinstance(chosen, str):
        for own_norm, names in _FIXED_NORMS.items():
            if name in names.split() and own_norm != norm:
                raise other_norm(title, own_norm, norm, f"Use {_USUAL[norm]}")
    elif norm not in _NORM_OPTIONS and name != Attack.__name__:
        raise other_norm(title, " or ".join(_NORM_OPTIONS), norm, f"Use {_USUAL[norm]}")
    elif chosen.lower() != norm:
        raise other_norm(title, chosen.lower(), norm, f"Give it norm={norm.capitalize()!r}")


def _aim_at_labels(attack: Any, norm: str) -> None:
    # FAB has the mode, but in it attacks only the inputs that are at their target already.
    if "targeted" not in attack.supported_mode or isinstance(attack, torchattacks.FAB):
        raise RayprobeError(
            f"torchattacks.{type(attack).__name__} cannot aim at a target. Use {_USUAL[norm]}."
        )
    attack.set_mode_targeted_by_label(quiet=True)


def _fit_loss(attack: Any, n_classes: int) -> None:
    """With too few classes for the DLR loss, one that rises with its numerator stands in."""
    if n_classes < _TARGETED_DLR_CLASSES and isinstance(attack, torchattacks.APGDT):
        attack.dlr_loss_targeted = _lead_of_target
    if n_classes < _DLR_CLASSES and getattr(attack, "loss", None) == "dlr":
        attack.loss = "ce"


def _lead_of_target(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    rows = torch.arange(len(logits), device=logits.device)
    return logits[rows, targets] - logits[rows, labels]
