"""The `lenet_mnist` model plugin."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rayprobe import Data, Model, RayprobeError, Split, digest, load_weights
from rayprobe_lenet_mnist import wolfram
from rayprobe_lenet_mnist.mnist import from_ink, read_split
from rayprobe_lenet_mnist.network import lenet

_WEIGHTS = Path(__file__).parent / "weights"
_BUNDLED = {"standard": "LeNet", "robust": "LeNet (robust)"}
_ESSAY_DIGEST = "7c4650a627d95b9cad78b753bd7298a22b133f5bc712b2116340d4d3663d2e7c"
_STAND_IN = (
    "This plugin reproduces an essay, and these weights stand in for the essay's own, so per-digit "
    'figures will differ. For those, run Export["lenet.json", NetModel["LeNet Trained on MNIST '
    'Data"], "MXNet"] in Wolfram Language and pass --weights lenet.params.'
)

# Its digits are dark on white, so what comes into view is white too.
_CORRUPTIONS = [
    "gaussian_noise",
    "gaussian_blur",
    "jpeg",
    "contrast",
    "rotate:fill=1",
    "shift_x:fill=1",
]


def load(name: str | None, weights: Path | None, *, weights_key: str | int | None = None) -> Model:
    """LeNet with the bundled MNIST.

    Args:
        name: `standard`, or `robust`, which was trained with L2 PGD.
        weights: Wolfram's `.params` export, or a checkpoint of the same architecture.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
    """
    if name is not None and name not in _BUNDLED:
        raise RayprobeError(
            f"lenet_mnist has no model {name!r}. Choose from: {', '.join(_BUNDLED)}."
        )
    if name is not None and weights is not None:
        raise RayprobeError("For lenet_mnist, --model names bundled weights. Give it or --weights.")
    with torch.random.fork_rng(devices=[]):
        module = lenet().eval()
    name = name or "standard"
    taken = _load(module, weights or _WEIGHTS / f"{name}.safetensors", weights_key)
    if digest(*module.state_dict().values()) == _ESSAY_DIGEST:
        network = "essay"
        title = "LeNet (Wolfram)"
    else:
        network, title = ("other", f"LeNet ({weights.stem})") if weights else (name, _BUNDLED[name])
    notes = {
        "standard": [_STAND_IN],
        "other": ["These are not the essay's weights, so per-digit figures will differ."],
    }
    return Model(
        module,
        title,
        input_shape=(1, 28, 28),
        taps=[layer for layer, _ in module.named_children()],
        class_names=[str(digit) for digit in range(10)],
        prepare_image=_from_picture,
        prepare_array=_from_array,
        baseline=1.0,
        data=_mnist,
        defaults={
            "per_class": 50,
            "eps_max": 30.0,
            "features": "flatten",
            "corruptions": _CORRUPTIONS,
        },
        notes=[*notes.get(network, []), *taken],
        facts={"network": network},
    )


def _load(module: nn.Module, path: Path, key: str | int | None) -> list[str]:
    if not (path.is_file() and wolfram.is_mxnet(path)):
        return load_weights(module, path, key=key)
    try:
        module.load_state_dict(wolfram.read_params(path))
    except RuntimeError as error:
        raise RayprobeError(f"{path} does not fit LeNet. {error}") from error
    return []


def _mnist() -> Data:
    return Data(Split.of(*read_split("t10k")), Split.of(*read_split("train")))


def _from_picture(picture: Image.Image) -> Tensor:
    """A picture is taken as it looks, so it should show a dark digit on white."""
    grey = picture.convert("L").resize((28, 28), Image.Resampling.LANCZOS)
    return torch.tensor(np.asarray(grey))[None] / 255


def _from_array(item: Tensor) -> Tensor:
    """Arrays are taken to be in MNIST's own form."""
    if item.numel() != 28 * 28:
        raise RayprobeError(f"LeNet takes 28 × 28 grey images, not shape {tuple(item.shape)}.")
    return from_ink(item.reshape(1, 28, 28))
