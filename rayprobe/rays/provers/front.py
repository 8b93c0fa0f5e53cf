"""How far into a network a ray's pieces can be followed, and in what windows."""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Switching
from rayprobe.graph.rules.curved import Curved
from rayprobe.graph.steps import units
from rayprobe.rays.provers.local import is_local

_UNITS_PER_WINDOW = {"cpu": 12e6, "cuda": 4e8}
_POINTS_PER_WINDOW = {"cpu": 1536, "cuda": 65_536}
_OVERSHOOT = 4  # The widest cut may hold this many times a window's units.
_MOST_PATCHES = 1536  # Writing them out as points takes work that grows with their square.
_LEAST_MAP = 100  # Positions. On a smaller map, a patch soon covers it all.
_WORTH_PATCHES = 2e8  # With less work than this to save on, their bookkeeping costs more.


@dataclass
class Front:
    """The part of a network whose pieces can be followed. Places count the program's steps.

    Attributes:
        cuts: The places of its switching steps.
        end: Where the bands must take over, if that is before the logits.
        remaining: The work from each place on, for one point.
        points: How many to hold at once.
        handover: Before this cut, pieces are followed as patches; 0 if they never are.
        patches: How many of those to hold at once.
        opening: The first cut to try, by its place in `cuts`. It affects only speed.
    """

    cuts: list[int]
    end: int
    remaining: list[int]
    points: int
    handover: int
    patches: int
    opening: int = 0

    @property
    def is_whole(self) -> bool:
        return self.end == len(self.remaining) - 1


def front_of(network: Network) -> Front | None:
    if "front" not in network.learnt:
        network.learnt["front"] = _find_front(network)
    return network.learnt["front"]


def _find_front(network: Network) -> Front | None:
    """It ends at the first curve, or where a layer's rows stop being the batch's inputs."""
    program = network.program()
    x = program.cast(network.example).expand(4, *network.example.shape).clone()
    x[1] = torch.nan

    def by_input(value: Tensor) -> bool:
        return value.shape[:1] == (4,) and not value[torch.tensor([0, 2, 3])].isnan().any()

    values = {0: x}
    cuts = list[int]()
    end = len(program.steps)
    held: dict[int, int] = {}  # Before each step, the units of every value that is still needed.
    for place, step in enumerate(program.steps):
        held[place] = sum(value.numel() for value in values.values()) // 4
        is_cut = isinstance(step.rule, Switching | Curved)
        if is_cut and not all(map(by_input, values.values())):
            end = cuts.pop() if cuts else 0
            break
        program.walk(values, 4, program.run, [step])
        arranged = not is_cut or by_input(values[step.index])
        if isinstance(step.rule, Curved) or not arranged:
            end = place
            break
        cuts += [place] * is_cut
    if not cuts:
        return None
    remaining = [*accumulate((step.work for step in reversed(program.steps)), initial=0)][::-1]
    kind = "cuda" if network.device.type == "cuda" else "cpu"
    handover = _handover(program, cuts, remaining)

    def fitting(places: list[int], most: int) -> int:
        mean = sum(units(program.steps[place].node.shape) for place in places) / len(places)
        width = max(mean, max(held[place] for place in places) / _OVERSHOOT)
        return max(32, min(most, int(_UNITS_PER_WINDOW[kind] / width)))

    later = [cut for cut in cuts if cut >= handover]
    points = fitting(cuts, _POINTS_PER_WINDOW[kind])
    patches = fitting(later, _MOST_PATCHES)
    return Front(cuts, end, remaining, points, handover, patches)


def _handover(program: Program, cuts: list[int], remaining: list[int]) -> int:
    """The last cut that only local steps lead to, or else the first on a small map."""
    handover = 0
    for place, step in enumerate(program.steps[: cuts[-1] + 1]):
        if place in cuts:
            handover = place
            if units(step.node.shape[2:]) < _LEAST_MAP:
                break
        if not is_local(program, step):
            break
    return handover if remaining[0] - remaining[handover] >= _WORTH_PATCHES else 0
