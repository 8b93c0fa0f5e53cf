"""Judges proved margins by the module itself in float64. Nothing here reads rayprobe's graph."""

import copy

import torch
from torch.nn import functional


class Truth:
    """The module in float64, along one batch of rays."""

    def __init__(self, module, x, u, norm="l2", clip=False, scale=1.0, **_):
        self.module = copy.deepcopy(module).double().eval()
        self.predicted = copy.deepcopy(module).eval()(x.float()).argmax(1)
        self.shape = x.shape[1:]
        self.x = x.double().flatten(1)
        self.box = clip and [torch.as_tensor(bound).double().flatten() for bound in clip]
        scaled = (u.double() / scale).flatten(1)
        self.u = u.double().flatten(1) / scaled.norm(2 if norm == "l2" else torch.inf, 1, True)

    def tolerance(self, rows, eps):
        """As `docs/guarantees.md` states it."""
        usual = 1e-4 / self.u[rows].norm(dim=1).clamp(min=1)
        return usual.clamp(1e-5 * eps, 1e-3 * eps)

    def logits(self, rows, eps):
        logits = []
        for some in torch.arange(len(rows)).split(
            max(1, 2**21 // (eps.shape[1] * self.x.shape[1]))
        ):
            points = self.x[rows[some], None] + eps[some, :, None] * self.u[rows[some], None]
            points = points.clamp(*self.box) if self.box else points
            logits.append(self.module(points.reshape(-1, *self.shape)))
        return torch.cat(logits).unflatten(0, eps.shape)

    def least_lead(self, rows, start, end, leader):
        """Of each leader on its stretch: a grid, and then a zoom into its deepest dips."""

        def leads(rows, eps, leader):
            logits = self.logits(rows, eps)
            own = leader[:, None, None].expand(-1, eps.shape[1], 1)
            return logits.gather(2, own)[..., 0] - logits.scatter(2, own, -torch.inf).amax(2)

        eps = start[:, None].lerp(end[:, None], torch.linspace(0, 1, 200).double())
        values = leads(rows, eps, leader)
        dips = values.where(values <= -functional.max_pool1d(-values, 3, 1, 1), torch.inf)
        least = values.amin(1)
        for place in dips.topk(4, largest=False).indices.T:
            centre, reach = eps.gather(1, place[:, None]), (end - start)[:, None] / 199
            for _ in range(6):
                near = (centre + reach * torch.linspace(-1, 1, 9)).clamp(
                    start[:, None], end[:, None]
                )
                lowest, where = leads(rows, near, leader).min(1)
                least, centre, reach = (
                    least.minimum(lowest),
                    near.gather(1, where[:, None]),
                    reach / 4,
                )
        return least


@torch.no_grad()
def wrong_rays(truth, found, every):
    """A proved ray is wrong if a stretch holds another class, or a crossing or tie is not one."""
    stretches, crossings, ties = [], [], []
    for row, listed in enumerate(found.crossings):
        if found.guarantee[row] != "proved":
            continue
        if found.status[row] == "tie":
            ties.append(row)
        if found.status[row] not in ("crossed", "censored"):
            continue
        end = float(found.proved_to[row])
        if not every and found.status[row] == "crossed":
            end = float(found.distance[row])
        listed = [(eps, k) for eps, k in listed if eps <= end * (1 + 1e-6)]
        starts = [(0.0, int(found.prediction[row])), *listed]
        ends = [*(eps for eps, _ in listed), end]
        stretches += [(row, low, high, k) for (low, k), high in zip(starts, ends, strict=True)]
        crossings += [(row, eps, k) for eps, k in listed]
    return (
        _with_another_class(truth, stretches)
        | _with_a_false_crossing(truth, crossings)
        | _with_a_false_tie(truth, ties)
    )


def _with_another_class(truth, stretches):
    if not stretches:
        return set()
    rows, start, end, leader = torch.tensor(stretches, dtype=torch.float64).T
    rows = rows.long()
    start = start + truth.tolerance(rows, start)
    end = end - truth.tolerance(rows, end)
    wide = start < end
    if not wide.any():
        return set()
    least = truth.least_lead(rows[wide], start[wide], end[wide], leader[wide].long())
    return set(rows[wide][least < 0].tolist())


def _with_a_false_crossing(truth, crossings):
    if not crossings:
        return set()
    rows, eps, k = torch.tensor(crossings, dtype=torch.float64).T
    rows = rows.long()
    fine = torch.logspace(-6, -1, 11)
    offsets = torch.cat([torch.linspace(-1, 1, 21), fine, -fine]).double()
    around = eps[:, None] + truth.tolerance(rows, eps)[:, None] * offsets
    classes = truth.logits(rows, around).argmax(2)
    # A ray starts from the module's own answer, which rounding may give to the runner-up.
    classes[eps == 0, 0] = truth.predicted[rows][eps == 0]
    changes = (classes == k[:, None]).any(1) & (classes != k[:, None]).any(1)
    return set(rows[~changes].tolist())


def _with_a_false_tie(truth, ties):
    """At a tie, the class that the module gives is not ahead in float64."""
    if not ties:
        return set()
    rows = torch.tensor(ties)
    logits = truth.logits(rows, torch.zeros(len(rows), 1).double())[:, 0]
    own = truth.predicted[rows, None]
    lead = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(1)
    return set(rows[lead > 0].tolist())
