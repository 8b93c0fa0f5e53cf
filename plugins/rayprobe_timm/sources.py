"""Finds a timm model by its name, on the Hub or in a folder, and builds it."""

import os
from typing import Any

import timm

from rayprobe import RayprobeError
from rayprobe.zoo import downloading, require_known

_HUB = "hf-hub:"
_FOLDER = "local-dir:"


def checked_name(name: str | None, revision: str | int | None, download: bool) -> str:
    """The name as timm reads it. One with a colon carries its source."""
    if name is None or ":" not in name:
        name = _listed(name, download)
    if name.startswith(_FOLDER):
        folder = os.path.expanduser(name.removeprefix(_FOLDER))
        if not os.path.isfile(os.path.join(folder, "config.json")):
            raise RayprobeError(
                f"{folder} is not a folder with a config.json. For weights alone, name their "
                "architecture as --model, and give them as --weights."
            )
        name = _FOLDER + folder
    if revision is None:
        return name
    return f"{_on_the_hub(name).partition('@')[0]}@{revision}"


def _listed(name: str | None, download: bool) -> str:
    if "/" in (name or "").removeprefix("timm/"):
        raise RayprobeError(
            f"For a timm model, write {_HUB}{name} or {_FOLDER}{name}. For a transformers model, "
            "use --plugin huggingface."
        )
    known = [*timm.list_models(), *timm.list_models(include_tags=True)]
    name = require_known("timm", name and name.removeprefix("timm/"), known)
    if download and not timm.is_model_pretrained(name):
        raise RayprobeError(f"timm has no weights for {name}. Give --weights, or pretrained=false.")
    return name


def _on_the_hub(name: str) -> str:
    if name.startswith((_HUB, "hf_hub:")):
        return name
    published = None if ":" in name else timm.get_pretrained_cfg(name)
    if published is None or not published.hf_hub_id:
        raise RayprobeError(f"{name} is not on the Hub, so it has no revisions.")
    return _HUB + published.hf_hub_id


def create(name: str, download: bool, num_classes: int | None, in_chans: int | None) -> Any:
    options: dict[str, Any] = {"num_classes": num_classes, "in_chans": in_chans}
    if not download and ":" not in name:
        return timm.create_model(name, **options)
    with downloading(name.removeprefix(_FOLDER)):
        try:
            return timm.create_model(name, pretrained=download, **options)
        except RuntimeError as error:
            if '"timm_model.' not in str(error):  # The wrapper's prefix on every weight's name.
                raise
            raise RayprobeError(
                f"{name} was saved by transformers, in its wrapper for timm. Use --plugin "
                f"huggingface --model {name.partition(':')[2]}."
            ) from error
        except KeyError as error:
            if error.args != ("architecture",):
                raise
            raise RayprobeError(
                f"{name} is not a timm model: its config.json names no architecture. For a "
                f"transformers model, use --plugin huggingface --model {name.partition(':')[2]}."
            ) from error
