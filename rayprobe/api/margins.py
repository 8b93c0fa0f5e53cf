"""`margin`: how far rays run before the class changes."""

from typing import Any

from torch import Tensor, nn

from rayprobe.api.batches import Batch, checked_rays, network_for, placed_like
from rayprobe.graph.devices import cpu_by_default
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.effort import Effort
from rayprobe.rays.faults import clean_logits, direction_faults, input_faults
from rayprobe.rays.geometry import Rays, grid
from rayprobe.rays.measure import GridSearch, measure, with_faults
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.results import Margins
from rayprobe.rays.threat import Threat
from rayprobe.rays.threat_options import build_threat, column_names
from rayprobe.schema.defaults import PROOF_CELLS


@cpu_by_default()
def margin(
    module: nn.Module | Model,
    x: Batch,
    u: Batch,
    eps_max: float | Batch = 30,
    *,
    norm: str = "l2",
    clip: bool | tuple[Any, Any] = False,
    scale: Batch | None = None,
    mask: Batch | None = None,
    target: int | Batch | None = None,
    all_crossings: bool = False,
    prove: str = "auto",
    budget: int = PROOF_CELLS,
    require_exact: bool = False,
) -> Margins:
    """How far each ray x + εu runs before the class changes.

    Args:
        module: Any classifier, or what `load_model` gives. It is left as it was found.
        x: A batch of inputs.
        u: One direction per input, of any length.
        eps_max: Where the rays end: one number, or one per ray.
        norm: `l1`, `l2` or `linf`. ε is measured in it.
        clip: Holds the rays to `(low, high)`: numbers, or tensors that broadcast against one input.
            `True` is the model's bounds, or (0, 1) for a bare module.
        scale: Each feature's unit. The distance is the norm of δ / scale.
        mask: Only features where it is true may change. It broadcasts against the batch.
        target: A class, or one per input. The margin is then the least ε at which it leads.
        all_crossings: Goes on to `eps_max` and lists every change of class.
        prove: `auto` spends up to about a second's work on a ray. `always` has no limit; Ctrl-C
            then stops the proofs, and what was established is returned.
        budget: The cells that a proof may spend on each crossing. 0 searches a grid instead.
        require_exact: Refuses a model that is not verified piecewise linear.
    """
    model = as_model(module)
    names = column_names(x)
    x, u = checked_rays(x, u)
    ends = inputs.as_ends(eps_max, len(x))
    effort = Effort.from_options(
        budget=budget, all_crossings=all_crossings, prove=prove, progress=True
    )
    threat = build_threat(
        x.shape,
        model.bounds,
        norm=norm,
        clip=clip,
        scale=scale,
        mask=mask,
        target=target,
        names=names,
    )
    with network_for(model, x, threat) as network:
        inputs.warn_of_verdict(network.verdict, require_exact)
        return placed_like(x, margins_of(network, threat, x, u, ends, effort))


def margins_of(
    network: Network, threat: Threat, x: Tensor, u: Tensor, ends: Tensor, effort: Effort
) -> Margins:
    """An entry for every ray, whether or not it can be followed."""
    clean = clean_logits(network, x)
    both_faults = zip(input_faults(clean, threat), direction_faults(u, threat), strict=True)
    faults = [of_input or of_direction for of_input, of_direction in both_faults]
    rows = [row for row, fault in enumerate(faults) if fault is None]
    measured = None
    if rows:
        rays = Rays(network, threat[rows], x.cpu()[rows], u.cpu()[rows], clean[rows])
        searcher = GridSearch(grid(network.defaults.margin_grid), effort.all_crossings)
        measured = measure(rays, ends[rows], searcher, Provers(network, effort))

    result = with_faults(network, threat, measured, faults, clean)
    if not effort.all_crossings:
        # The grid may have seen some later ones, but a list of those would look complete.
        for crossings, distance in zip(result.crossings, result.distance.tolist(), strict=True):
            crossings[1:] = [crossing for crossing in crossings[1:] if crossing[0] <= distance]
    return result
