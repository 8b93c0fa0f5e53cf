"""`rayprobe.margin` with a chosen prover and precision, which users leave to the engine."""

from dataclasses import replace

from rayprobe.api.batches import placed_like
from rayprobe.api.margins import margins_of
from rayprobe.plugging.models import as_model, open_model
from rayprobe.rays.effort import Effort, Tuning
from rayprobe.rays.inputs import as_ends
from rayprobe.rays.threat_options import build_threat

# A tiny network is otherwise proved in float64 throughout.
PRECISIONS = {"float64": Tuning(), "float32": Tuning(precision="mixed", first_prover="bands")}
FOLLOWING = Tuning(first_prover="follower")
PATCHES_AT_ANY_SIZE = replace(FOLLOWING, worth_patches=1, least_map=0)


def margin_with(
    tuning,
    module,
    x,
    u,
    eps_max=30,
    *,
    all_crossings=False,
    prove="auto",
    budget=500,
    device=None,
    **threat,
):
    effort = Effort.from_options(
        budget=budget, all_crossings=all_crossings, prove=prove, progress=False
    )
    threat = build_threat(x.shape, (0.0, 1.0), **threat)
    with open_model(as_model(module), x[0], device=device) as network:
        ends = as_ends(eps_max, len(x))
        found = margins_of(network, threat, x, u, ends, replace(effort, tuning=tuning))
    return placed_like(x, found)
