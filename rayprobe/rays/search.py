"""Locates the changes of class that evaluated points reveal, where no proof has reached."""

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays, is_heavy, tolerance
from rayprobe.rays.proof import Proof

NOT_FINITE = -2
"""The class of a point whose logits are not finite."""

_MAX_ROUNDS = 200


def classify(logits: Tensor) -> Tensor:
    return logits.argmax(1).where(logits.isfinite().all(1), NOT_FINITE)


class Search:
    """The points seen on each ray past its proof, ordered by ray and then by ε."""

    def __init__(self, rays: Rays, eps_max: Tensor, proof: Proof) -> None:
        self.rays, self.eps_max, self.proof = rays, eps_max, proof
        self.prediction = rays.prediction
        self.has_proved_crossing = torch.tensor([bool(found) for found in proof.crossings]).bool()
        self.is_proved = self.has_proved_crossing | (proof.reach >= eps_max)
        self._exact: dict[tuple[int, float], float] = {}
        # Each ray starts from the end of its proof, where the class is known.
        self._row, self._eps = torch.arange(len(rays)), proof.reach.clone()
        self._class = self.prediction.clone()
        for row in self.has_proved_crossing.nonzero()[:, 0].tolist():
            self._class[row] = proof.crossings[row][-1][1]
        self._logits = rays.clean.where((proof.reach == 0)[:, None], torch.nan)

    def add(self, rows: Tensor, eps: Tensor, logits: Tensor) -> None:
        news = (eps > self.proof.reach[rows]) & (eps <= self.eps_max[rows])
        rows, eps = torch.cat([self._row, rows[news]]), torch.cat([self._eps, eps[news]])
        order = eps.argsort(stable=True)
        order = order[rows[order].argsort(stable=True)]
        self._row, self._eps = rows[order], eps[order]
        self._class = torch.cat([self._class, classify(logits[news])])[order]
        self._logits = torch.cat([self._logits, logits[news].double()])[order]

    def sweep(self, fractions: Tensor, every: bool) -> None:
        """Evaluates a grid. Unless `every` crossing is wanted, a ray leaves at its first."""
        while len(fractions):
            waiting = self.proof.reach < self.eps_max
            if not every:
                waiting &= ~self.has_proved_crossing
                waiting[self._row[self._changes()]] = False
            if not waiting.any():
                return
            columns = max(1, self.rays.network.batch_size // int(waiting.sum()))
            eps = self.eps_max[:, None] * fractions[:columns]
            wanted = waiting[:, None] & (eps > self.proof.reach[:, None])
            rows, fractions = wanted.nonzero()[:, 0], fractions[columns:]
            self.add(rows, eps[wanted], self.rays.logits(rows, eps[wanted]))

    def _changes(self) -> Tensor:
        """The points after which the class changes."""
        same_ray = self._row[1:] == self._row[:-1]
        return (same_ray & (self._class[1:] != self._class[:-1])).nonzero()[:, 0]

    def _is_margin(self, changes: Tensor) -> Tensor:
        rows = self._row[changes]
        return (rows.diff(prepend=torch.tensor([-1])) != 0) & ~self.has_proved_crossing[rows]

    def _zero(self, changes: Tensor) -> Tensor:
        """Where the straight line through each change's two points crosses."""
        before, after = changes, changes + 1
        fraction = _secant(self._logits[before], self._logits[after], self._class[before])
        return self._eps[before].lerp(self._eps[after], fraction)

    def narrow(self, every: bool, share: float = 1.0) -> None:
        """Closes in on each margin, or on `every` change, to a `share` of the tolerance."""
        for round_ in range(_MAX_ROUNDS):
            changes = self._changes()
            low, high = self._eps[changes], self._eps[changes + 1]
            is_margin, wanted = self._is_margin(changes), share * tolerance(low)
            if is_heavy(self.rays.network):
                wanted = wanted.where(is_margin, torch.maximum(wanted, 0.01 * low))
            wide = (high - low > wanted) & (is_margin | every)
            if not wide.any():
                return
            changes, low, high, wanted = changes[wide], low[wide], high[wide], wanted[wide]
            # The secant lands on the same side each time, so it is pushed towards the middle.
            # Regular bisections bound the work where a line fits badly.
            guess, middle = self._zero(changes), (low + high) / 2
            push = torch.maximum(0.45 * wanted, 0.15 * (high - low) ** 2 / high)
            bisect = round_ >= 5 and round_ % 2
            guess = middle if bisect else guess + (middle - guess).clamp(-push, push)
            self.add(self._row[changes], guess, self.rays.logits(self._row[changes], guess))

    def finish(self) -> None:
        """Solves each located margin of a verified model in float64, on its linear piece."""
        if not self.rays.network.piecewise_linear:
            return
        changes = self._changes()
        changes = changes[self._is_margin(changes)]
        rows, leader = self._row[changes], self._class[changes]
        low, high = self._eps[changes], self._eps[changes + 1]
        keys = list(zip(rows.tolist(), low.tolist(), strict=True))
        pending = torch.tensor([key not in self._exact for key in keys]).bool().nonzero()[:, 0]
        # Float32 may have put the zero on the wrong side of an end; then the bracket widens.
        for padding in (0, 1, 8, 64, 512):
            pad = padding * tolerance(low[pending])
            ends = (low[pending] - pad).clamp(min=0), high[pending] + pad
            before, after = (self.rays.logits(rows[pending], eps, torch.float64) for eps in ends)
            holds = (classify(before) == leader[pending]) & (classify(after) != leader[pending])
            zero = ends[0].lerp(ends[1], _secant(before, after, leader[pending]))
            for place, eps in zip(pending[holds].tolist(), zero[holds].tolist(), strict=True):
                self._exact[keys[place]] = eps
            pending = pending[~holds]

    def crossings(self) -> list[list[tuple[float, int]]]:
        """The proved crossings of each ray, then the located ones."""
        found = [list(proved) for proved in self.proof.crossings]
        changes = self._changes()
        columns = self._row[changes], self._eps[changes], self._zero(changes)
        for row, low, zero, k in zip(
            *(column.tolist() for column in (*columns, self._class[changes + 1])), strict=True
        ):
            found[row].append((self._exact.get((row, low), zero), k))
        return found

    def margins(self) -> Tensor:
        return torch.tensor(
            [found[0][0] if found else torch.inf for found in self.crossings()], dtype=torch.float64
        )

    def first_seen(self) -> tuple[Tensor, Tensor]:
        """The least ε at which another class was evaluated, and that class; NaN and -1 if none."""
        changes = self._changes()
        changes = changes[self._is_margin(changes)]
        eps = torch.full((len(self.rays),), torch.nan, dtype=torch.float64)
        new_class = torch.full((len(self.rays),), -1)
        eps[self._row[changes]] = self._eps[changes + 1]
        new_class[self._row[changes]] = self._class[changes + 1]
        return eps, new_class


def _secant(before: Tensor, after: Tensor, leader: Tensor) -> Tensor:
    own = leader.clamp(min=0)[:, None]
    lead, deficit = before.gather(1, own) - before, after - after.gather(1, own)
    fractions = (lead / (lead + deficit)).where(deficit > 0, torch.inf).amin(1)
    return fractions.nan_to_num(0.5, 0.5).clamp(0, 1)
