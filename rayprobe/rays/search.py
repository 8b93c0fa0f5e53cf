"""Locates the changes of class that evaluated points reveal, where no proof has reached."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.geometry import LEAST_TOLERANCE, NO_CLASS, NOT_FINITE, classify
from rayprobe.rays.provers.proof import Crossing, Proof
from rayprobe.rays.roots import MOST_ROUNDS, solved_margins
from rayprobe.rays.vectors import starts_of_runs

# The secant lands on the same side of a crossing each time, so it is pushed towards the middle: by
# nearly half the wanted width, or by more while the bracket is wide. Tuned on LeNet and ResNet-18.
_LEAST_PUSH = 0.45
_WIDE_PUSH = 0.15
# From this round on, every other guess is a bisection, which bounds the work where lines fit badly.
_FIRST_BISECTION = 5
_MOST_LOOSENING = 5  # On ResNet-18, far crossings would otherwise take two fifths of a ladder.
_RECALLED_WITHIN = 0.4  # Of the tolerance, on either side: too narrow to need narrowing again.


@dataclass(frozen=True)
class _Points:
    """Points of the rays, with an entry for each. Logits are NaN where only the class is known."""

    row: Tensor
    eps: Tensor
    classes: Tensor
    logits: Tensor

    def __getitem__(self, chosen: Tensor) -> "_Points":
        return _Points(
            self.row[chosen], self.eps[chosen], self.classes[chosen], self.logits[chosen]
        )

    def merged(self, other: "_Points") -> "_Points":
        """Both together, ordered by ray and then by ε."""
        row = torch.cat([self.row, other.row])
        eps = torch.cat([self.eps, other.eps])
        classes = torch.cat([self.classes, other.classes])
        logits = torch.cat([self.logits, other.logits])
        by_eps = eps.argsort(stable=True)
        order = by_eps[row[by_eps].argsort(stable=True)]
        return _Points(row, eps, classes, logits)[order]


class Search:
    """All that is known of a batch of rays: a proof up to some ε, and points seen past it.

    A change is a pair of neighbouring points of one ray whose classes differ. It goes by the place
    of the first of the two.
    """

    def __init__(self, proof: Proof, eps_max: Tensor) -> None:
        self.rays = proof.rays
        self.proof = proof
        self.eps_max = eps_max
        self._solved: dict[int, Crossing] = {}
        self._recalled: dict[int, Crossing] = {}
        self._settled_from = torch.full_like(eps_max, torch.nan)
        self._settled_to = torch.full_like(eps_max, torch.nan)
        self._points = self._ends_of_proofs()

    def _ends_of_proofs(self) -> _Points:
        is_at_start = self.proof.reach == 0
        logits = self.rays.clean.where(is_at_start[:, None], torch.nan)
        return _Points(self.rays.rows, self.proof.reach.clone(), self.proof.leader.clone(), logits)

    def follow_proof(self) -> None:
        """Starts each ray again from the end of its proof, which has moved on."""
        self._withdraw_proofs_against(self._points)
        is_ahead = self._points.eps > self.proof.reach[self._points.row]
        self._points = self._points[is_ahead].merged(self._ends_of_proofs())

    def _withdraw_proofs_against(self, points: _Points) -> bool:
        """A proof that an evaluated point contradicts is wrong. Says whether there was any."""
        wrong = self.proof.contradicted_rows(points.row, points.eps, points.classes)
        self.proof.forget(wrong)
        return bool(len(wrong))

    def recall_margins(self, rows: Tensor, eps: Tensor, before: Tensor, after: Tensor) -> None:
        """Takes up margins that an earlier search found, with the classes on either side.

        They stand as they are, unless this search meets an earlier flip.
        """
        half_width = _RECALLED_WITHIN * self.rays.tolerance(rows, eps)
        self._settled_from[rows] = eps - half_width
        self._settled_to[rows] = eps + half_width
        no_logits = torch.full_like(self.rays.clean[rows], torch.nan)
        for edges, classes in ((self._settled_from, before), (self._settled_to, after)):
            points = _Points(rows, edges[rows], classes, no_logits)
            self._points = self._points.merged(points[points.eps > self.proof.reach[rows]])
        for row, margin, new_class in zip(rows.tolist(), eps.tolist(), after.tolist(), strict=True):
            self._recalled[row] = (margin, new_class)

    def add(self, rows: Tensor, eps: Tensor, logits: Tensor) -> None:
        """Takes note of evaluated points. Those that are already settled tell nothing new."""
        points = _Points(rows, eps, classify(logits), logits.double())
        if self._withdraw_proofs_against(points):
            self.follow_proof()
        is_new = (eps > self.proof.reach[rows]) & (eps <= self.eps_max[rows])
        is_new &= ~((eps >= self._settled_from[rows]) & (eps <= self._settled_to[rows]))
        self._points = self._points.merged(points[is_new])

    def sweep(self, fractions: Tensor, all_crossings: bool) -> None:
        """Evaluates a grid past each ray's last point, as far as its margin or to its end."""
        points = self._points
        seen_to = torch.zeros_like(self.eps_max).scatter_reduce(0, points.row, points.eps, "amax")
        while len(fractions):
            waiting = seen_to < self.eps_max
            if not all_crossings:
                waiting &= ~self.proof.arrived
                waiting[self._points.row[self._margins()]] = False
            if not waiting.any():
                return
            columns = max(1, self.rays.network.batch_size // int(waiting.sum()))
            eps = self.eps_max[:, None] * fractions[:columns]
            fractions = fractions[columns:]
            wanted = waiting[:, None] & (eps > seen_to[:, None])
            self._evaluate(wanted.nonzero()[:, 0], eps[wanted])

    def _evaluate(self, rows: Tensor, eps: Tensor) -> None:
        self.add(rows, eps, self.rays.logits(rows, eps))

    def _changes(self) -> Tensor:
        points = self._points
        same_ray = points.row[1:] == points.row[:-1]
        other_class = points.classes[1:] != points.classes[:-1]
        return (same_ray & other_class).nonzero()[:, 0]

    def _margins(self) -> Tensor:
        """The changes that end a margin which is not proved."""
        points = self._points
        changes = self._changes()
        arrivals = changes[self.rays.has_arrived(points.row[changes], points.classes[changes + 1])]
        rows = points.row[arrivals]
        return arrivals[starts_of_runs(rows) & ~self.proof.arrived[rows]]

    def _zeros(self, changes: Tensor) -> Tensor:
        """Where the class changes if the logits run straight between each change's two points."""
        before = self._points[changes]
        after = self._points[changes + 1]
        leader = before.classes.clamp(min=0)[:, None]
        lead = before.logits.gather(1, leader) - before.logits
        deficit = after.logits - after.logits.gather(1, leader)
        by_class = (lead / (lead + deficit)).where(deficit > 0, torch.inf)
        fraction = by_class.amin(1).nan_to_num(nan=0.5, posinf=0.5).clamp(0, 1)
        return before.eps.lerp(after.eps, fraction)

    def narrow(
        self,
        all_crossings: bool,
        share: float = 1.0,
        evaluate: Callable[[Tensor, Tensor], None] | None = None,
    ) -> None:
        """Closes in on each margin, or on every change, to a `share` of the tolerance.

        A caller that wants more of each point than its logits can `evaluate` and `add` it itself.
        """
        evaluate = evaluate or self._evaluate
        for round_number in range(MOST_ROUNDS):
            changes, wanted = self._wide_changes(all_crossings, share)
            if not len(changes):
                return
            low = self._points.eps[changes]
            high = self._points.eps[changes + 1]
            guess = (low + high) / 2
            if round_number < _FIRST_BISECTION or round_number % 2 == 0:
                secant = self._zeros(changes)
                push = torch.maximum(_LEAST_PUSH * wanted, _WIDE_PUSH * (high - low) ** 2 / high)
                guess = secant + (guess - secant).clamp(-push, push)
            evaluate(self._points.row[changes], guess)

    def _wide_changes(self, all_crossings: bool, share: float) -> tuple[Tensor, Tensor]:
        """The changes whose points are too far apart, and the width that each should have."""
        changes = self._changes()
        is_margin = torch.isin(changes, self._margins())
        low = self._points.eps[changes]
        high = self._points.eps[changes + 1]
        wanted = share * self.rays.tolerance(self._points.row[changes], low)
        for_later_crossings = low * self._shares_for_later_crossings(changes)
        wanted = wanted.where(is_margin, torch.maximum(wanted, for_later_crossings))
        # A bracket that starts at 0 does not even tell a margin's order of magnitude.
        wanted = wanted.where(low > 0, LEAST_TOLERANCE)
        is_wide = high - low > wanted
        if not all_crossings:
            is_wide &= is_margin
        return changes[is_wide], wanted[is_wide]

    def _shares_for_later_crossings(self, changes: Tensor) -> Tensor:
        """The further a crossing lies past its ray's first, the less closely it is located."""
        rows = self._points.row[changes]
        eps = self._points.eps[changes + 1]
        first = torch.full_like(self.eps_max, torch.inf).scatter_reduce(0, rows, eps, "amin")
        times_as_far = (eps / first[rows]).clamp(max=_MOST_LOOSENING)
        return self.rays.network.defaults.later_crossings_within * times_as_far

    def solve(self) -> None:
        """Solves each margin that is not proved in float64, if the model is piecewise linear."""
        changes = self._margins()
        before = self._points[changes]
        after = self._points[changes + 1]
        is_recalled = after.eps == self._settled_to[after.row]
        self._solved = {row: self._recalled[row] for row in after.row[is_recalled].tolist()}
        if self.rays.can_be_solved:
            new = ~is_recalled & (after.classes != NOT_FINITE)
            self._solved |= solved_margins(
                self.rays, after.row[new], before.eps[new], after.eps[new]
            )

    def is_solved(self, row: int) -> bool:
        return row in self._solved

    def crossings(self) -> list[list[Crossing]]:
        """The proved crossings of each ray, then the located ones."""
        found = [list(proved) for proved in self.proof.crossings]
        changes = self._changes()
        # A curve may jump, so its crossing is put where the new class was really seen.
        places = self._zeros(changes) if self.rays.is_straight else self._points.eps[changes + 1]
        columns = (
            self._points.row[changes].tolist(),
            places.tolist(),
            self._points.classes[changes + 1].tolist(),
            torch.isin(changes, self._margins()).tolist(),
        )
        for row, zero, new_class, ends_margin in zip(*columns, strict=True):
            listed = found[row]
            if ends_margin:
                listed.append(self._solved.get(row, (zero, new_class)))
            # Float32's noise can add crossings just around one that float64 has placed.
            elif not listed or zero > listed[-1][0]:
                listed.append((zero, new_class))
        return found

    def arrivals(self) -> tuple[Tensor, Tensor]:
        """Each ray's margin and the class past it; `inf` and -1 if it has none."""
        margins = [torch.inf] * len(self.rays)
        new_classes = [NO_CLASS] * len(self.rays)
        targets = None
        if self.rays.threat.target is not None:
            targets = self.rays.threat.target.expand(len(self.rays)).tolist()
        for row, crossings in enumerate(self.crossings()):
            for eps, new_class in crossings:
                if targets is None or new_class in (targets[row], NOT_FINITE):
                    margins[row] = eps
                    new_classes[row] = new_class
                    break
        return torch.tensor(margins, dtype=torch.float64), torch.tensor(new_classes)

    def first_seen(self) -> Tensor:
        """The first point at which each margin that is not proved was seen to be over, or NaN."""
        past = self._points[self._margins() + 1]
        eps = torch.full_like(self.eps_max, torch.nan)
        eps[past.row] = past.eps
        return eps
