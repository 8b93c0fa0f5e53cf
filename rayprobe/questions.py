"""The public functions on a module and a batch of inputs."""

from dataclasses import fields, replace
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rayprobe.attacks.aiming import Scene, choose_attack
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.errors import RayprobeError
from rayprobe.graph.network import open_network
from rayprobe.graph.pieces import breakpoints
from rayprobe.graph.verdict import Verdict
from rayprobe.interfaces import Model
from rayprobe.rays import inputs
from rayprobe.rays.effort import Effort
from rayprobe.rays.geometry import Rays, default_grid, grid
from rayprobe.rays.measure import (
    Grid,
    clean_logits,
    direction_faults,
    input_faults,
    measure,
    with_faults,
)
from rayprobe.rays.results import Margins, Nearest, Pieces
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import finite_rows

Result = TypeVar("Result", Margins, Nearest)


def verify(module: nn.Module, x: Tensor | ArrayLike) -> Verdict:
    """Decides whether `module` is continuous and piecewise linear in inputs shaped like `x`."""
    with open_network(module, inputs.an_example(inputs.as_batch(x, "x"))) as network:
        return network.verdict


def margin(
    module: nn.Module,
    x: Tensor | ArrayLike,
    u: Tensor | ArrayLike,
    eps_max: float = 30,
    *,
    clip: bool | tuple[float, float] = False,
    all_crossings: bool = False,
    budget: int = Effort.budget,
    require_exact: bool = False,
) -> Margins:
    """How far each ray x + εu runs before the class changes.

    Args:
        module: Any classifier. It is left as it was found.
        x: A batch of inputs.
        u: One direction per input, of any length.
        eps_max: Where the rays end.
        clip: Holds the rays to a range; `True` is (0, 1).
        all_crossings: Goes on to `eps_max` and lists every change of class.
        budget: The cells that a proof may spend on each crossing. 0 searches a grid instead.
        require_exact: Refuses a model that is not verified piecewise linear.
    """
    x, u, threat = _checked_rays(x, u, eps_max, clip)
    effort = Effort(budget, all_crossings)
    effort.check()
    with open_network(module, inputs.an_example(x)) as network:
        inputs.warn_of_verdict(network.verdict, require_exact)
        clean = clean_logits(network, x)
        pairs = zip(input_faults(clean), direction_faults(u), strict=True)
        faults = [of_input or of_direction for of_input, of_direction in pairs]
        rows = [row for row, fault in enumerate(faults) if fault is None]
        measured = None
        if rows:
            rays = Rays(network, threat, x[rows], u[rows], clean[rows])
            ends = torch.full((len(rows),), eps_max, dtype=torch.float64)
            measured = measure(rays, ends, effort, Grid(grid(default_grid(network)), all_crossings))
        result = with_faults(network, measured, faults, clean)
    if not all_crossings:
        result = replace(result, crossings=[found[:1] for found in result.crossings])
    return _like(x, result)


def nearest(
    module: nn.Module,
    x: Tensor | ArrayLike,
    method: str = "deepfool",
    *,
    clip: bool | tuple[float, float] = False,
    **options: Any,
) -> Nearest:
    """An upper bound on each input's distance to the nearest boundary.

    Args:
        module: Any differentiable classifier. It is left as it was found.
        x: A batch of inputs.
        method: `deepfool`, `ddn`, or `best`, which is the tightest for its time.
        clip: Searches within a range; `True` is (0, 1).
        options: `steps` for any method; `overshoot`, `rivals` and `kept_rivals` for `deepfool`;
            `gamma` for `ddn`; `rivals` for `best`.
    """
    x, threat = inputs.as_batch(x, "x"), Threat.of(clip)
    threat.check(x)
    with open_network(module, inputs.an_example(x)) as network:
        clean = clean_logits(network, x)
        return _like(
            x,
            nearest_boundary(
                Scene(network, Model(module), threat), x, clean, choose_attack((method, options))
            ),
        )


def jacobian(module: nn.Module, x: Tensor | ArrayLike) -> Tensor:
    """The analytic Jacobian of a verified model, of shape (inputs, classes, *input shape)."""
    x = inputs.as_batch(x, "x")
    with open_network(module, inputs.an_example(x)) as network:
        inputs.warn_of_verdict(network.verdict, require_exact=True)
        blocks = []
        for group in x.split(network.group_size):
            _, pullback = network.linearise(group)
            rows = [pullback(row.expand(len(group), -1)) for row in torch.eye(network.classes)]
            blocks.append(torch.stack(rows, 1))
        return torch.cat(blocks).to(x)


def pieces(
    module: nn.Module,
    x: Tensor | ArrayLike,
    u: Tensor | ArrayLike,
    eps_max: float = 30,
    *,
    clip: bool | tuple[float, float] = False,
    limit: int = 100_000,
) -> list[Pieces]:
    """Every linear piece of each ray through a verified model, in float64.

    A ray with more than `limit` pieces is refused.
    """
    x, u, threat = _checked_rays(x, u, eps_max, clip)
    if not finite_rows(x).all() or any(direction_faults(u)):
        raise RayprobeError("Pieces need finite inputs and finite directions of some length.")
    with open_network(module, x[0]) as network:
        inputs.warn_of_verdict(network.verdict, require_exact=True)
        rays = Rays(network, threat, x, u, clean_logits(network, x))
        return [_pieces(rays, row, eps_max, limit) for row in range(len(rays))]


def _pieces(rays: Rays, row: int, eps_max: float, limit: int) -> Pieces:
    ends = torch.tensor([0, eps_max], dtype=torch.float64)
    for bound in rays.threat.box or ():
        stops = ((bound - rays.x[row].cpu().double()) / rays.u[row]).flatten()
        ends = torch.cat([ends, stops[(stops > 0) & (stops < eps_max)]]).unique()

    def point(eps: Tensor) -> Tensor:
        return rays.at(torch.full((len(eps),), row), eps, torch.float64)

    eps = breakpoints(rays.network.program(torch.float64, as_written=True), point, ends, limit)
    return Pieces(eps, rays.logits(torch.full((len(eps),), row), eps, torch.float64))


def _checked_rays(
    x: Any, u: Any, eps_max: float, clip: bool | tuple[float, float]
) -> tuple[Tensor, Tensor, Threat]:
    x, u, threat = inputs.as_batch(x, "x"), inputs.as_batch(u, "u"), Threat.of(clip)
    if x.shape != u.shape:
        raise RayprobeError(f"u must have the shape of x, {tuple(x.shape)}, not {tuple(u.shape)}.")
    inputs.check_eps_max(eps_max)
    threat.check(x)
    return x, u, threat


def _like(x: Tensor, result: Result) -> Result:
    """Results come back on the device of `x`, and in its precision if that is float32 or more."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    moved: dict[str, Any] = {
        field.name: (value.to(dtype) if value.is_floating_point() else value).to(x.device)
        for field in fields(result)
        if isinstance(value := getattr(result, field.name), Tensor)
    }
    return replace(result, **moved)
