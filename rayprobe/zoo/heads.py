"""A linear head for a model that gives features: its file, and how it joins the model."""

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors
import torch
from pydantic import BaseModel
from safetensors.torch import save
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.plugging.interfaces import Model, digest

HEAD_FILE = "head.safetensors"
HEAD_TAP = "linear_head"
TO_BE_FITTED = "linear"


class AboutHead(BaseModel, frozen=True):
    """What a head's file holds beside its weights.

    Attributes:
        backbone: The `backbone_hash` of the model whose features it reads.
        notes: Say how it was made.
        seen: The hashes of the inputs that it was fitted on, which no run may analyse.
        recipe: A hash of all that decided the fit.
    """

    backbone: str
    class_names: list[str] | None
    class_aliases: dict[str, int] = {}
    notes: list[str] = []
    seen: list[str] = []
    recipe: str | None = None


@dataclass(frozen=True)
class Head:
    """An affine map from features to logits, on the CPU."""

    weight: Tensor
    bias: Tensor
    about: AboutHead

    def as_bytes(self) -> bytes:
        tensors = {"weight": self.weight.contiguous(), "bias": self.bias.contiguous()}
        about = self.about.model_dump_json()
        return save(tensors, {"about": about, "checksum": digest(self.weight, self.bias, about)})


def read_head(path: Path) -> Head:
    """`path` is a head's file, or the run folder that holds it."""
    file = path / HEAD_FILE if path.is_dir() else path
    if not file.is_file():
        raise RayprobeError(
            f"There is no head {file}. Give head=linear to fit one, or the folder of a run that "
            "had one."
        )
    try:
        with safetensors.safe_open(file, "pt") as content:
            weight = content.get_tensor("weight").clone()
            bias = content.get_tensor("bias").clone()
            metadata = content.metadata()
        if metadata["checksum"] != digest(weight, bias, metadata["about"]):
            raise ValueError("wrong checksum")
        return Head(weight, bias, AboutHead.model_validate(json.loads(metadata["about"])))
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise RayprobeError(
            f"{file} is damaged, or is not a run's head ({describe(error)[:200]}). The command of "
            "that run stores it again."
        ) from error


def backbone_hash(module: nn.Module) -> str:
    """Leaves out the weights' names and order, which a zoo may change between its releases."""
    weights = [value for value in module.state_dict().values() if isinstance(value, Tensor)]
    return digest(sorted(digest(weight) for weight in weights))


def with_named_head(model: Model, name: str | Path) -> Model:
    """For the option `head`: `linear` leaves the head to a run, and a path loads a stored one."""
    if name == TO_BE_FITTED:
        return replace(model, needs_head=True, class_names=None, class_aliases={})
    if name == "zero-shot":
        raise RayprobeError(
            "head=zero-shot needs the text encoder of a CLIP or SigLIP model of --plugin "
            "huggingface. For this model, give head=linear."
        )
    head = read_head(Path(name).expanduser())
    if head.about.backbone != backbone_hash(model.module):
        raise RayprobeError(
            f"The head in {name} was made for other weights than those of {model.name}. Give the "
            "model and options of its run, or head=linear to fit a new one."
        )
    return with_head(model, head)


class _HeadLayer(nn.Linear):
    """A head as a layer. It keeps the head's record, so that a run can store it."""

    def __init__(self, head: Head, like: Tensor) -> None:
        classes, features = head.weight.shape
        super().__init__(features, classes, device="meta")  # This draws no random numbers.
        self.weight = nn.Parameter(head.weight.to(like, copy=True))
        self.bias = nn.Parameter(head.bias.to(like, copy=True))
        self.head = head
        self.eval()


def with_head(model: Model, head: Head) -> Model:
    """A classifier that shares the weights of `model`, which stays as it is."""
    floats = (weight for weight in model.module.parameters() if weight.is_floating_point())
    layer = _HeadLayer(head, like=next(floats, torch.empty(0)))
    return replace(
        model,
        module=_followed_by(model.module, layer),
        taps=[*model.taps, HEAD_TAP] if model.taps else None,
        class_names=head.about.class_names,
        class_aliases=head.about.class_aliases,
        notes=[*model.notes, *head.about.notes],
        needs_head=False,
    )


def head_of(model: Model) -> Head | None:
    """The head that `with_head` gave it, if any."""
    layer = getattr(model.module, HEAD_TAP, None)
    return layer.head if isinstance(layer, _HeadLayer) else None


def _followed_by(backbone: nn.Module, layer: nn.Module) -> nn.Module:
    """The layer joins a copy of the top module, since a wrapper would put a prefix on every tap."""
    module: nn.Module
    if isinstance(backbone, torch.jit.ScriptModule):  # It takes no hooks, and so has no taps.
        module = nn.Sequential(backbone)
    else:
        module = copy.copy(backbone)
        for name, value in vars(backbone).items():
            if isinstance(value, dict | set):  # Its tables of layers, weights and hooks.
                vars(module)[name] = copy.copy(value)
    module.add_module(HEAD_TAP, layer)
    if type(module).forward is not nn.Sequential.forward:  # That would call the layer itself.
        module.register_forward_hook(_apply_head)
    return module


def _apply_head(module: nn.Module, _inputs: object, features: Tensor) -> Tensor:
    return module.get_submodule(HEAD_TAP)(features)
