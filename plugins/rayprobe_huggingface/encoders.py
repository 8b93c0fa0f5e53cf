"""Makes an image encoder give one row of features for each picture."""

from typing import Any

from torch import Tensor, nn

from rayprobe import RayprobeError
from rayprobe_huggingface.kinds import has_two_towers
from rayprobe_huggingface.sources import Source

_FEATURES = "pooled_features"
_OF_TEXT = ("text_", "logit_")


class UnitLength(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings / embeddings.square().sum(1, keepdim=True).sqrt()


def mend_gaps(source: Source, whole: Any, gaps: list[str], needs_text: bool) -> None:
    """Refuses to use a weight that is not trained."""
    if not needs_text:
        gaps = [name for name in gaps if not name.startswith(_OF_TEXT)]
    if any(name.startswith("pooler.dense.") for name in gaps):
        whole.pooler = None  # A ViT that was saved as a classifier has none.
        gaps = [name for name in gaps if not name.startswith("pooler.")]
    # BEiT's pretraining saves no norm for the mean of the patches. A new one only standardises.
    gaps = [name for name in gaps if not name.startswith("pooler.layernorm.")]
    # This token only stands in for the patches that pretraining hides.
    gaps = [name for name in gaps if not name.endswith("mask_token")]
    source.require_no_gaps(gaps, "image encoder")


def image_encoder(source: Source, whole: Any) -> nn.Module:
    """Of a model with two towers, the features are the embedding that it compares with a text's."""
    encoder = whole
    last: nn.Module = nn.Identity()
    if has_two_towers(whole.config):
        if not hasattr(whole, "vision_model"):
            raise RayprobeError(
                f"The image encoder of {source} cannot be told from the rest. Return it from a "
                "factory, for --plugin torch:head=linear."
            )
        encoder = whole.vision_model
        projection = getattr(whole, "visual_projection", nn.Identity())
        last = nn.Sequential(projection, UnitLength())
    if whole.config.model_type == "vit_mae":
        # Even in eval mode, and with a `mask_ratio` of 0, it would shuffle the patches.
        encoder.embeddings.random_masking = _all_patches
    # As a layer, the features can be tapped. A hook calls it, so that other taps keep their names.
    encoder.add_module(_FEATURES, last)
    encoder.register_forward_hook(_features)
    return encoder


def _all_patches(patches: Tensor, _noise: object = None) -> tuple[Tensor, None, None]:
    """In place of ViT-MAE's masking. Only its decoder reads the mask and the order."""
    return patches, None, None


def _features(encoder: nn.Module, _inputs: object, output: Any) -> Tensor:
    return encoder.get_submodule(_FEATURES)(_pooled(encoder, output))


def _pooled(encoder: nn.Module, output: Any) -> Tensor:
    """The model's own pooling, or else its class token, or else the mean over its positions."""
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    hidden = output[0]
    if hidden.ndim > 3:
        return hidden.flatten(2).mean(2)
    if getattr(getattr(encoder, "embeddings", None), "cls_token", None) is not None:
        return hidden[:, 0]
    return hidden.mean(1)
