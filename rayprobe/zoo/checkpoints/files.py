"""Reads a checkpoint's files, whose format is told by their content and not by their names."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.zoo.checkpoints import archives, legacy, pickles

_MOST_INDEX_BYTES = 1 << 26
# In order of preference, since a folder often holds the same weights in two formats.
_IN_A_FOLDER = (
    r".*\.safetensors\.index\.json",
    r".*\.safetensors",
    r".*\.index\.json",
    r"(?!training_args\.bin).*\.(bin|pt|pth|ckpt)",
)
_NOT_WEIGHTS = {
    rb"\Z": "is empty. Download or save it again.",
    rb"version https://git-lfs": "is a Git LFS pointer, not the file that it stands for. Run "
    "`git lfs pull` in its repository, or download the file itself.",
    rb"\s*<(!|html|HTML|\?xml)": "is a web page, and not the weights. Download the raw file.",
    rb"\x89HDF": "is an HDF5 file, as Keras writes. Export it to ONNX for --plugin onnx.",
    rb"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    rb".{257}ustar": "is a tar archive. Unpack it. If it is a checkpoint of torch 0.1, it cannot "
    f"be read safely. {pickles.RESAVE}",
    rb"\x80[\x02-\x05]": "is a plain pickle, which can run code, and not the work of torch.save. "
    f"{pickles.RESAVE}",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": "is an ONNX model. Give it as --model to "
    "--plugin onnx.",
}


def read(path: Path) -> Any:
    """The content of a file, or of the shards that an index or a folder stands for."""
    try:
        if path.is_dir():
            path = _only_checkpoint(path)
        if not path.is_file():
            raise RayprobeError(f"There is no weights file {path}.")
        return _read_shards(path) if path.suffix.lower() == ".json" else read_file(path)
    except OSError as error:
        raise RayprobeError(f"Cannot read {path}: {error.strerror}.") from error


def _only_checkpoint(folder: Path) -> Path:
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    for pattern in _IN_A_FOLDER:
        found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(found) == 1:
            return folder / found[0]
        if found:
            raise RayprobeError(
                f"{folder} holds {len(found)} checkpoints, such as {found[0]} and {found[-1]}. "
                "Name one. If they are shards of one, their .index.json file is missing."
            )
    raise RayprobeError(f"There is no weights file in the folder {folder}.")


def _read_shards(index: Path) -> dict[str, Any]:
    try:
        with index.open("rb") as file:
            shards = sorted(set(json.loads(file.read(_MOST_INDEX_BYTES))["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RayprobeError(
            f"{index} is not an index of shards, which is JSON with a 'weight_map'."
        ) from error
    merged: dict[str, Any] = {}
    for name in map(str, shards):
        if Path(name).name != name or not (index.parent / name).is_file():
            raise RayprobeError(f"{index} names the shard {name!r}, which is not in its folder.")
        shard = read_file(index.parent / name)
        if not isinstance(shard, Mapping) or merged.keys() & shard.keys():
            raise RayprobeError(f"The shard {name!r} does not belong with the others in {index}.")
        merged.update(shard)
    return merged


def read_file(path: Path) -> Any:
    """The content of one file of safetensors, or of `torch.save` in either format."""
    with path.open("rb") as file:
        start = file.read(512)
    try:
        if start.startswith(archives.MAGIC):
            return archives.read(path)
        if legacy.MAGIC in start[:32]:
            return legacy.read(path)
        if start[8:9] == b"{":
            return load_file(path)
    except RayprobeError:
        raise
    except Exception as error:
        # Later sentences of a library's message are advice for its own callers.
        cause = describe(error).partition(". ")[0][:200]
        raise RayprobeError(
            f"{path} is damaged or cut short ({cause}). Download or save it again."
        ) from error
    for pattern, reason in _NOT_WEIGHTS.items():
        if re.match(pattern, start, re.DOTALL):
            raise RayprobeError(f"{path} {reason}")
    raise RayprobeError(f"{path} is neither safetensors nor a file that torch.save wrote.")
