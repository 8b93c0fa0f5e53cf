"""Checks on what callers pass in."""

import textwrap
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.graph.verdict import Verdict
from rayprobe.rays.vectors import as_tensor, finite_rows

_LONGEST_REASON = 200


def as_batch(values: Any, name: str) -> Tensor:
    batch = as_tensor(values, name)
    if batch.ndim < 2 or not batch.numel():
        raise RayprobeError(
            f"{name} must be a batch of at least one input, with the batch first; it has shape "
            f"{tuple(batch.shape)}. For one input, pass {name}[None]."
        )
    if batch.dtype == torch.uint8 and name == "x":
        raise RayprobeError("x holds bytes. Give floats in the model's units, such as x / 255.")
    if batch.is_inference():  # Autograd refuses these.
        with torch.inference_mode(False):
            batch = batch.clone()
    if batch.is_floating_point():
        return batch
    return batch.float() if batch.is_mps else batch.double()


def an_example(x: Tensor) -> Tensor:
    """The first finite input, if there is one."""
    return x[int(finite_rows(x).long().argmax())]


def as_ends(eps_max: Any, rays: int) -> Tensor:
    ends = as_tensor(eps_max, "eps_max").cpu().double().reshape(-1)
    if len(ends) not in (1, rays) or not ((ends > 0) & ends.isfinite()).all():
        raise RayprobeError(
            f"eps_max must be a positive, finite number, or one for each ray, not {eps_max}."
        )
    return ends.expand(rays).clone()


def _not_verified(verdict: Verdict, consequence: str) -> str:
    reasons = "".join(f"\n  {_briefly(reason)}" for reason in verdict.reasons)
    return f"The model is not verified piecewise linear. {consequence} The reasons:{reasons}"


def _briefly(reason: str) -> str:
    what, _, listed = reason.partition("; in ")
    first, *others = listed.split(", ")
    text = textwrap.shorten(what, _LONGEST_REASON, placeholder=" …").rstrip(".")
    if first:
        text += f"; in {first}"
    if others:
        text += f" and {len(others)} more"
    return f"{text}."


def require_piecewise_linear(verdict: Verdict) -> None:
    if not verdict:
        raise RayprobeError(_not_verified(verdict, "Exact results need one that is."))


def warn_of_verdict(verdict: Verdict, require_exact: bool) -> None:
    """Tells the caller of a single function what the verdict means for its margins."""
    if require_exact:
        require_piecewise_linear(verdict)
    if verdict.random:
        consequence = "Its margins are single draws; another pass may not flip there."
    elif verdict.provable:
        consequence = "Its margins can still be proved, to within their tolerance."
    else:
        consequence = "Its margins are only bracketed; earlier flips may exist."
    if not verdict:
        warn(_not_verified(verdict, consequence))
