"""How hard to try for a proof.

Work is counted in multiplications, and never timed, so that every machine decides alike.
"""

from dataclasses import dataclass, field
from typing import Literal

from rayprobe.schema import values

WORK_PER_SECOND = 5e10
"""The multiplications that two recent cores do in about a second."""

_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Choices that change the speed of a proof, and never its truth.

    The defaults were timed on LeNet, on the published CIFAR networks and on ResNet-18.

    Attributes:
        first_prover: Which prover starts on a ray. `auto` tries bands on the network to see.
        precision: `mixed` clears easy stretches in float32. `auto` does so unless the network is so
            small that float64 costs no more.
        work_per_ray: A ray is proved if that is predicted to take no more.
        pieces_per_cell: The linear pieces that the follower hands to the bands as one cell.
        worth_bounding: With less work than this left, following is quicker than trying to avoid it.
        least_points_per_ray: Each ray's smallest share of a window.
        most_points: The size of a window, in points. By default it suits the device.
        units_per_window: Its size in units, likewise.
        opening: How far through the cuts the follower first tries bands, as a share. By default it
            learns where they hold.
        worth_patches: With less work than this to save on, patches cost more than they save.
        least_map: A patch soon covers all of a feature map with fewer positions than this.
        most_patches: The size of a window of patches. Writing them out takes work that grows with
            its square.
        most_pairs: The most pairs of a bend and a unit that may switch, in one layer.
    """

    first_prover: Literal["auto", "bands", "follower"] = "auto"
    precision: Literal["auto", "mixed"] = "auto"
    work_per_ray: float = WORK_PER_SECOND
    pieces_per_cell: int = 32
    worth_bounding: float = 3e8
    least_points_per_ray: int = 256
    most_points: int | None = None
    units_per_window: float | None = None
    opening: float | None = None
    worth_patches: float = 2e8
    least_map: int = 100
    most_patches: int = 1536
    most_pairs: float = 1e7


@dataclass(frozen=True, kw_only=True)
class Effort:
    """What the user asked of the proofs.

    Attributes:
        cells: The most cells to spend on each crossing. 0 turns proofs off.
        all_crossings: Whether a proof goes on past the margin, to the end of its ray.
        at_any_cost: Whether every ray is proved, however long that takes.
        shows_progress: Whether long proofs get a progress bar.
    """

    cells: int
    all_crossings: bool = False
    at_any_cost: bool = False
    shows_progress: bool = False
    tuning: Tuning = field(default_factory=Tuning)

    @classmethod
    def from_options(
        cls, *, budget: int, all_crossings: bool, prove: str, progress: bool
    ) -> "Effort":
        """From the public options of those names, which are checked."""
        cells = values.CELLS.checked("budget", budget)
        prove = values.WHEN_TO_PROVE.checked("prove", prove)
        values.check_proof_options(cells, prove)
        return cls(
            cells=cells,
            all_crossings=all_crossings,
            at_any_cost=prove == "always",
            shows_progress=progress,
        )


def duration(work: float) -> str:
    """Roughly how long this many multiplications take on two cores, in words."""
    seconds = work / WORK_PER_SECOND
    for unit, length in _SECONDS_IN.items():
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
