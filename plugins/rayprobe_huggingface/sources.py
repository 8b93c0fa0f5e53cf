"""Reads a model's config, image processor and weights, from the Hub or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from rayprobe import RayprobeError

# Naming the attention also overrules a config that would fetch a kernel from the Hub.
_PLAIN: Any = {"trust_remote_code": False, "attn_implementation": "eager", "dtype": torch.float32}
# In the order in which transformers looks for them.
_SAVED_AS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Source:
    """A name on the Hub, at some revision, or a folder that `save_pretrained` wrote."""

    place: str
    revision: str | None = None

    @classmethod
    def named(cls, name: str, revision: str | int | None) -> "Source":
        path = Path(name).expanduser()
        if (path / "config.json").is_file():
            if revision is not None:
                raise RayprobeError(f"{name} is a folder, and only the Hub has revisions.")
            return cls(str(path))
        place, _, in_the_name = name.partition("@")  # As timm writes a revision.
        if path.is_file() or path.is_absolute() or name.startswith(".") or place.count("/") > 1:
            raise RayprobeError(
                f"{name} is not a folder with a config.json, nor a name on the Hub."
            )
        if revision is None:
            return cls(place, in_the_name or None)
        return cls(place, str(revision))

    def __str__(self) -> str:
        return self.place if self.revision is None else f"{self.place}@{self.revision}"

    @property
    def is_folder(self) -> bool:
        return Path(self.place).is_dir()

    @property
    def title(self) -> str:
        return Path(self.place).resolve().name if self.is_folder else str(self)

    def config(self) -> Any:
        settings = self._settings()
        if not settings:
            raise RayprobeError(f"{self} has no config.json, so it is no model of transformers.")
        if "auto_map" in settings and settings.get("model_type") not in transformers.CONFIG_MAPPING:
            raise RayprobeError(
                f"{self} needs code of its own, which is never run. If you trust it, build the "
                "model in a factory for --plugin torch."
            )
        if "quantization_config" in settings:
            raise RayprobeError(f"{self} is quantised. Give its floating-point version.")
        return self.read(transformers.AutoConfig)

    def processor(self) -> Any:
        # A wrapped timm model keeps its preprocessing in config.json, and saves no processor.
        lacks_file = self.is_folder and not any(Path(self.place).glob("*processor_config.json"))
        if lacks_file and "pretrained_cfg" not in self._settings():
            raise RayprobeError(
                f"{self} has no preprocessor_config.json. Save the image processor there too, or "
                "give the folder as --weights, and the model that it was tuned from as --model."
            )
        return self.read(transformers.AutoImageProcessor)

    def module(self, auto: Any, config: Any) -> tuple[nn.Module, list[str]]:
        """Also names the weights that the files lack, which transformers leaves random."""
        module, report = auto.from_pretrained(
            self.place,
            revision=self.revision or "main",
            config=config,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # So that they are reported by name.
            **_PLAIN,
        )
        misshapen = [entry[0] for entry in report["mismatched_keys"]]
        return module, sorted([*report["missing_keys"], *misshapen])

    def require_no_gaps(self, gaps: list[str], kind: str) -> None:
        if gaps:
            raise RayprobeError(
                f"{self} is not a trained {kind} of the kind that its config describes. "
                f"{len(gaps)} weights are missing or of another shape, such as "
                f"{', '.join(gaps[:3])}."
            )

    def read(self, reader: Any) -> Any:
        return reader.from_pretrained(self.place, revision=self.revision, trust_remote_code=False)

    def _settings(self) -> dict[str, Any]:
        return transformers.PretrainedConfig.get_config_dict(self.place, revision=self.revision)[0]


def untrained(auto: Any, config: Any) -> nn.Module:
    return auto.from_config(config, **_PLAIN)


def pretrained_folder(weights: Path | None) -> str | None:
    """The folder of `save_pretrained` that `weights` stands for, if any.

    transformers renames weights as it saves and loads them, so it must read its own files.
    """
    if weights and weights.is_file():
        present = [name for name in _SAVED_AS if weights.with_name(name).is_file()]
        weights = weights.parent if present[:1] == [weights.name] else None
    return str(weights) if weights and (weights / "config.json").is_file() else None


@contextmanager
def quiet() -> Iterator[None]:
    """Hides transformers' log and progress bars while a model loads.

    What matters in its report on loading becomes an error in `require_no_gaps`.
    """
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    # Downloads keep their bars, which are the Hub client's.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **{**options, "disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(hook)
