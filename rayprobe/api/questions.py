"""The public functions on a module and a batch of inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rayprobe.attacks.aiming import Scene, choose_attack
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.graph.network import Network, open_network
from rayprobe.graph.pieces import breakpoints
from rayprobe.graph.verdict import Verdict
from rayprobe.plugging.interfaces import Model, References
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.effort import WORK_PER_SECOND, Effort, Watch, duration
from rayprobe.rays.geometry import Rays, default_grid, grid
from rayprobe.rays.measure import (
    Grid,
    clean_logits,
    direction_faults,
    input_faults,
    measure,
    with_faults,
)
from rayprobe.rays.provers.follower import Follower
from rayprobe.rays.provers.front import front_of
from rayprobe.rays.results import Margins, Nearest, Pieces
from rayprobe.rays.threat import Threat, build_threat, check_target, check_within
from rayprobe.rays.vectors import finite_rows, like

Result = TypeVar("Result", Margins, Nearest)
Batch = Tensor | ArrayLike

_ORACLE_PASSES = 40  # What `pieces` spends on each, in float32 passes.


def verify(module: nn.Module | Model, x: Batch) -> Verdict:
    """Decides whether `module` is continuous and piecewise linear in inputs shaped like `x`."""
    with open_network(
        as_model(module).module, inputs.an_example(inputs.as_batch(x, "x"))
    ) as network:
        return network.verdict


@contextmanager
def opened(model: Model, x: Tensor, **options: Any) -> Iterator[tuple[Network, Threat]]:
    threat = build_threat(x.shape, model.bounds, **options)
    check_within(threat, x)
    with open_network(model.module, inputs.an_example(x)) as network:
        check_target(threat, network.classes)
        yield network, threat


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
    budget: int = Effort.budget,
    require_exact: bool = False,
) -> Margins:
    """How far each ray x + εu runs before the class changes.

    Args:
        module: Any classifier, or what `load_model` gives. It is left as it was found.
        x: A batch of inputs.
        u: One direction per input, of any length.
        eps_max: Where the rays end: one number, or one per ray.
        norm: `l2` or `linf`. ε is measured in it.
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
    x, u = _checked_rays(x, u)
    ends = inputs.as_ends(eps_max, len(x))
    effort = Effort(budget, all_crossings, prove, Watch(True))
    effort.check()
    options = {"norm": norm, "clip": clip, "scale": scale, "mask": mask, "target": target}
    with opened(as_model(module), x, **options) as (network, threat):
        inputs.warn_of_verdict(network.verdict, require_exact)
        clean = clean_logits(network, x)
        pairs = zip(input_faults(clean, threat), direction_faults(u, threat), strict=True)
        faults = [of_input or of_direction for of_input, of_direction in pairs]
        measured = None
        if rows := [row for row, fault in enumerate(faults) if fault is None]:
            rays = Rays(network, threat[rows], x.cpu()[rows], u.cpu()[rows], clean[rows])
            measured = measure(
                rays, ends[rows], effort, Grid(grid(default_grid(network)), all_crossings)
            )
        result = with_faults(network, threat, measured, faults, clean)
    if not all_crossings:
        for found, distance in zip(result.crossings, result.distance.tolist(), strict=True):
            found[1:] = [crossing for crossing in found[1:] if crossing[0] <= distance]
    return _like(x, result)


def nearest(
    module: nn.Module | Model,
    x: Batch,
    method: Any = "deepfool",
    *,
    norm: str = "l2",
    clip: bool | tuple[Any, Any] = False,
    scale: Batch | None = None,
    mask: Batch | None = None,
    target: int | Batch | None = None,
    **options: Any,
) -> Nearest:
    """An upper bound on each input's distance to the nearest boundary.

    The threat options `norm`, `clip`, `scale`, `mask` and `target` are those of `margin`.

    Args:
        module: Any classifier, or what `load_model` gives. It is left as it was found.
        x: A batch of inputs. `strong` also starts from those of other classes among them.
        method: `deepfool`; `ddn`; `best`, the tightest for its time; `strong`, the tightest, which
            needs no gradient; or a plugin's attack.
        options: `steps` for any method; `overshoot`, `rivals` and `kept_rivals` for `deepfool`;
            `gamma` for `ddn`; `rivals` for `best` and `strong`; `queries` for `strong`.
    """
    x = inputs.as_batch(x, "x")
    model = as_model(module)
    attack = choose_attack((method, options))
    threat_options = {"norm": norm, "clip": clip, "scale": scale, "mask": mask, "target": target}
    with opened(model, x, **threat_options) as (network, threat):
        clean = clean_logits(network, x)
        usable = finite_rows(clean).nonzero()[:, 0]
        references = References(x.cpu()[usable], clean[usable].argmax(1), usable.tolist())
        scene = Scene(network, model, references=references)
        return _like(x, nearest_boundary(scene, threat, attack, x, clean, range(len(x))))


def jacobian(module: nn.Module | Model, x: Batch) -> Tensor:
    """The analytic Jacobian of a verified model, of shape (inputs, classes, *input shape)."""
    x = inputs.as_batch(x, "x")
    with opened(as_model(module), x) as (network, _):
        inputs.warn_of_verdict(network.verdict, require_exact=True)
        blocks = []
        for group in x.split(network.group_size):
            _, pullback = network.linearise(group)
            rows = [pullback(row.expand(len(group), -1)) for row in torch.eye(network.classes)]
            blocks.append(torch.stack(rows, 1))
        return like(torch.cat(blocks).to(x.device), x)


def pieces(
    module: nn.Module | Model,
    x: Batch,
    u: Batch,
    eps_max: float = 30,
    *,
    clip: bool | tuple[Any, Any] = False,
    limit: int = 100_000,
) -> list[Pieces]:
    """Every linear piece of each L2 ray through a verified model, in float64.

    It is slow, and warns first if it expects to take minutes. A ray with more than `limit` pieces
    is refused.
    """
    x, u = _checked_rays(x, u)
    ends = inputs.as_ends(eps_max, len(x))
    if not finite_rows(x).all() or any(direction_faults(u, Threat())):
        raise RayprobeError("Pieces need finite inputs and finite directions of some length.")
    with opened(as_model(module), x, clip=clip) as (network, threat):
        inputs.warn_of_verdict(network.verdict, require_exact=True)
        rays = Rays(network, threat, x, u, clean_logits(network, x))
        _weigh_pieces(rays, ends, limit)
        return [_pieces(rays, row, float(ends[row]), limit) for row in range(len(rays))]


def _weigh_pieces(rays: Rays, ends: Tensor, limit: int) -> None:
    if not (front := front_of(rays.network)):
        return
    gates = Follower(rays, front).gates(rays.rows, 0 * ends, ends).sum(1)
    if gates.max() > 2 * limit:
        raise RayprobeError(
            f"A ray has about {gates.max():,.0f} linear pieces, more than {limit:,}."
        )
    work = float(gates.sum() + 2 * len(front.cuts) * len(rays)) * _ORACLE_PASSES * rays.network.work
    if work > 60 * WORK_PER_SECOND:
        warn(
            f"Listing about {gates.sum():,.0f} pieces will take some {duration(work)} on two "
            "cores. `margin` with prove='always' proves the crossings far sooner."
        )


def _pieces(rays: Rays, row: int, eps_max: float, limit: int) -> Pieces:
    ends = torch.tensor([0, eps_max], dtype=torch.float64)
    for bound in rays.threat.box or ():
        stops = ((bound - rays.x[row].cpu().double()) / rays.u[row]).flatten()
        ends = torch.cat([ends, stops[(stops > 0) & (stops < eps_max)]]).unique()

    def point(eps: Tensor) -> Tensor:
        return rays.at(torch.full((len(eps),), row), eps, torch.float64)

    eps = breakpoints(rays.network.program(torch.float64, as_written=True), point, ends, limit)
    return Pieces(eps, rays.logits(torch.full((len(eps),), row), eps, torch.float64))


def _checked_rays(x: Any, u: Any) -> tuple[Tensor, Tensor]:
    x = inputs.as_batch(x, "x")
    u = inputs.as_batch(u, "u")
    if x.shape != u.shape:
        raise RayprobeError(f"u must have the shape of x, {tuple(x.shape)}, not {tuple(u.shape)}.")
    return x, u


def _like(x: Tensor, result: Result) -> Result:
    """Results come back on the device of `x`, and in its precision if that is float32 or more."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    moved: dict[str, Any] = {
        field.name: (value.to(dtype) if value.is_floating_point() else value).to(x.device)
        for field in fields(result)
        if isinstance(value := getattr(result, field.name), Tensor)
    }
    return replace(result, **moved)
