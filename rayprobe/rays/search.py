"""Locates the changes of class that evaluated points reveal, where no proof has reached."""

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays, classify
from rayprobe.rays.provers.base import Proof

_MAX_ROUNDS = 200
_EXACT = 1e-5  # As a share of the tolerance.


class Search:
    """The points seen on each ray past its proof, ordered by ray and then by ε."""

    def __init__(self, rays: Rays, eps_max: Tensor, proof: Proof) -> None:
        self.rays = rays
        self.eps_max = eps_max
        self.proof = proof
        self._solved: dict[int, tuple[float, int]] = {}
        self._row, self._class = torch.empty(2, 0, dtype=torch.long)
        self._eps = eps_max[:0]
        self._logits = rays.clean[:0]
        self.follow_proof()

    def follow_proof(self) -> None:
        """Starts each ray from the end of its proof, where the class is known."""
        rays = self.rays
        proof = self.proof
        ahead = self._eps > proof.reach[self._row]
        self._keep(ahead)
        self._insert(
            rays.rows,
            proof.reach,
            proof.leader,
            rays.clean.where((proof.reach == 0)[:, None], torch.nan),
        )

    def _keep(self, points: Tensor) -> None:
        self._row = self._row[points]
        self._eps = self._eps[points]
        self._class = self._class[points]
        self._logits = self._logits[points]

    def _insert(self, rows: Tensor, eps: Tensor, classes: Tensor, logits: Tensor) -> None:
        self._row = torch.cat([self._row, rows])
        self._eps = torch.cat([self._eps, eps])
        self._class = torch.cat([self._class, classes])
        self._logits = torch.cat([self._logits, logits])
        order = self._eps.argsort(stable=True)
        self._keep(order[self._row[order].argsort(stable=True)])

    def add(self, rows: Tensor, eps: Tensor, logits: Tensor) -> None:
        news = (eps > self.proof.reach[rows]) & (eps <= self.eps_max[rows])
        self._insert(rows[news], eps[news], classify(logits[news]), logits[news].double())

    def sweep(self, fractions: Tensor, every: bool) -> None:
        """Evaluates a grid past the last point seen.

        Unless `every` crossing is wanted, a ray leaves at its first.
        """
        done = torch.zeros_like(self.eps_max).scatter_reduce(0, self._row, self._eps, "amax")
        while len(fractions):
            waiting = done < self.eps_max
            if not every:
                waiting &= ~self.proof.arrived
                waiting[self._row[self._margins()]] = False
            if not waiting.any():
                return
            columns = max(1, self.rays.network.batch_size // int(waiting.sum()))
            eps = self.eps_max[:, None] * fractions[:columns]
            wanted = waiting[:, None] & (eps > done[:, None])
            rows = wanted.nonzero()[:, 0]
            fractions = fractions[columns:]
            self.add(rows, eps[wanted], self.rays.logits(rows, eps[wanted]))

    def _changes(self) -> Tensor:
        """The points after which the class changes."""
        same_ray = self._row[1:] == self._row[:-1]
        return (same_ray & (self._class[1:] != self._class[:-1])).nonzero()[:, 0]

    def _margins(self) -> Tensor:
        """The changes that end a margin which is not proved."""
        changes = self._changes()
        changes = changes[self.rays.has_arrived(self._row[changes], self._class[changes + 1])]
        rows = self._row[changes]
        return changes[(rows.diff(prepend=torch.tensor([-1])) != 0) & ~self.proof.arrived[rows]]

    def _zero(self, changes: Tensor) -> Tensor:
        """Where the straight line through each change's two points crosses."""
        before = changes
        after = changes + 1
        fraction = _secant(self._logits[before], self._logits[after], self._class[before])
        return self._eps[before].lerp(self._eps[after], fraction)

    def narrow(self, every: bool, share: float = 1.0) -> None:
        """Closes in on each margin, or on `every` change, to a `share` of the tolerance."""
        for round_ in range(_MAX_ROUNDS):
            changes = self._changes()
            low = self._eps[changes]
            high = self._eps[changes + 1]
            is_margin = torch.isin(changes, self._margins())
            wanted = share * self.rays.tolerance(self._row[changes], low)
            if self.rays.network.is_heavy:
                wanted = wanted.where(is_margin, torch.maximum(wanted, 0.01 * low))
            wide = (high - low > wanted) & (is_margin | every)
            if not wide.any():
                return
            changes = changes[wide]
            low = low[wide]
            high = high[wide]
            wanted = wanted[wide]
            # The secant lands on the same side each time, so it is pushed towards the middle.
            # Regular bisections bound the work where a line fits badly.
            guess = self._zero(changes)
            middle = (low + high) / 2
            push = torch.maximum(0.45 * wanted, 0.15 * (high - low) ** 2 / high)
            bisect = round_ >= 5 and round_ % 2
            guess = middle if bisect else guess + (middle - guess).clamp(-push, push)
            self.add(self._row[changes], guess, self.rays.logits(self._row[changes], guess))

    def finish(self) -> None:
        """Solves each margin that is not proved in float64, if the model is piecewise linear."""
        self._solved = {}
        if not self.rays.network.piecewise_linear:
            return
        changes = self._margins()
        changes = changes[self._class[changes + 1] >= 0]
        rows, zero, new_class = _solve(
            self.rays, self._row[changes], self._eps[changes], self._eps[changes + 1]
        )
        self._solved = dict(
            zip(rows.tolist(), zip(zero.tolist(), new_class.tolist(), strict=True), strict=True)
        )

    def is_solved(self, row: int) -> bool:
        return row in self._solved

    def crossings(self) -> list[list[tuple[float, int]]]:
        """The proved crossings of each ray, then the located ones."""
        found = [list(proved) for proved in self.proof.crossings]
        changes = self._changes()
        is_margin = torch.isin(changes, self._margins())
        columns = self._row[changes], self._zero(changes), self._class[changes + 1], is_margin
        for row, zero, k, ends_margin in zip(*(column.tolist() for column in columns), strict=True):
            # Float32's noise can add crossings just around one that float64 has placed.
            if ends_margin or not found[row] or zero > found[row][-1][0]:
                found[row].append(self._solved.get(row, (zero, k)) if ends_margin else (zero, k))
        return found

    def arrivals(self) -> tuple[Tensor, Tensor]:
        """Each ray's margin and the class past it; `inf` and -1 if it has none."""
        target = self.rays.threat.target
        found = []
        targets = (
            [None] * len(self.rays) if target is None else target.expand(len(self.rays)).tolist()
        )
        for wanted, crossings in zip(targets, self.crossings(), strict=True):
            arrivals = (one for one in crossings if wanted in (None, one[1]) or one[1] < 0)
            found.append(next(arrivals, (torch.inf, -1)))
        table = torch.tensor(found, dtype=torch.float64).reshape(-1, 2)
        return table[:, 0].clone(), table[:, 1].long()

    def first_seen(self) -> tuple[Tensor, Tensor]:
        """The least ε at which a margin was seen to have ended, and the class; NaN and -1
        if none."""
        changes = self._margins()
        eps = torch.full((len(self.rays),), torch.nan, dtype=torch.float64)
        new_class = torch.full((len(self.rays),), -1)
        eps[self._row[changes]] = self._eps[changes + 1]
        new_class[self._row[changes]] = self._class[changes + 1]
        return eps, new_class


def _solve(rays: Rays, rows: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rays on which float64 confirms a zero near the bracket, the zero, and the class
    past it."""

    def evaluate(some: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        logits = rays.logits(rows[some], eps, torch.float64)
        best_other = logits.scatter(1, rays.prediction[rows[some], None], -torch.inf).argmax(1)
        return rays.lead(rows[some], logits), best_other

    # Float32 may have put the zero outside the bracket, so an end that is on the wrong side moves.
    everything = torch.arange(len(rows))
    tolerance = rays.tolerance(rows, low)
    low = low.clone()
    high = high.clone()
    (before, _) = evaluate(everything, low)
    (after, new_class) = evaluate(everything, high)
    for padding in (8**power * tolerance for power in range(7)):
        some = everything[~(before > 0) & (low > 0)]
        low[some] = (low - padding)[some].clamp(min=0)
        before[some] = evaluate(some, low[some])[0]
        some = everything[~(after <= 0)]
        high[some] += padding[some]
        after[some], new_class[some] = evaluate(some, high[some])
    holds = (before > 0) & (after <= 0)

    # Once both ends are on one linear piece, the secant is the zero itself. On a large model,
    # whose kinks are many and slight, a bracket within the tolerance is not refined.
    zero = low.lerp(high, before / (before - after))
    some = everything[holds]
    for round_ in range(_MAX_ROUNDS):
        wanted = tolerance * (1.001 if rays.network.is_heavy else _EXACT)
        if not len(some := some[(high - low > wanted)[some]]):
            break
        is_secant = round_ % 2 == 0
        guess = zero[some] if is_secant else (low + high)[some] / 2
        slope = ((before - after) / (high - low))[some]
        lead, rival = evaluate(some, guess)
        short = some[lead > 0]
        past = some[~(lead > 0)]
        low[short] = guess[lead > 0]
        before[short] = lead[lead > 0]
        high[past], after[past], new_class[past] = (
            part[~(lead > 0)] for part in (guess, lead, rival)
        )
        zero[some] = low.lerp(high, before / (before - after))[some]
        if is_secant:
            some = some[
                ~(lead.abs() <= _EXACT * tolerance[some] * slope)
                | (high - low > 8 * tolerance)[some]
            ]
    return rows[holds], zero[holds], new_class[holds]


def _secant(before: Tensor, after: Tensor, leader: Tensor) -> Tensor:
    own = leader.clamp(min=0)[:, None]
    lead = before.gather(1, own) - before
    deficit = after - after.gather(1, own)
    fractions = (lead / (lead + deficit)).where(deficit > 0, torch.inf).amin(1)
    return fractions.nan_to_num(0.5, 0.5).clamp(0, 1)
