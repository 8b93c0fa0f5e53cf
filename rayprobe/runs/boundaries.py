"""Keeps, for each input of a chunk, the nearest boundary that any attack or ray has found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.aiming import choose_attack
from rayprobe.attacks.nearest import attacked, witnesses
from rayprobe.attacks.quantising import quantised
from rayprobe.common.errors import describe
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network, NoGradient
from rayprobe.plugging.choices import Choice
from rayprobe.rays.geometry import Rays
from rayprobe.rays.results import MEASURED, Margins, Nearest, Status
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import like, norms
from rayprobe.runs.directions import is_nearest
from rayprobe.runs.job import Job
from rayprobe.store.arrays import BULKY, Record, is_picture


@dataclass
class Start:
    """An input of a chunk, at `place` in its batch.

    Attributes:
        row: The columns that all its rays share.
        attacks: The distance that each attack found.
        witness: The closest point that the module itself puts across the boundary.
    """

    place: int
    sample: int
    x: Tensor
    row: dict[str, Any]
    clean: Tensor = field(default_factory=lambda: torch.empty(0))
    attacks: dict[str, float] = field(default_factory=dict)
    witness: Tensor | None = None
    witness_distance: float = math.inf
    found: dict[str, Any] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)


def stacked(threat: Threat, starts: Sequence[Start]) -> tuple[Threat, Tensor, Tensor]:
    """Their threat, inputs and logits."""
    x = torch.stack([one.x for one in starts])
    clean = torch.stack([one.clean for one in starts])
    return threat[[one.place for one in starts]], x, clean


def failure(error: Exception) -> dict[str, str]:
    return {"status": Status.FAILED, "reason": describe(error)}


def excursion(job: Job, x: Tensor, points: Tensor) -> Tensor:
    """How far each point lies outside the model's bounds; NaN if its input already does."""
    low, high = (like(torch.as_tensor(bound), x.double()) for bound in job.model.bounds)
    before, after = (
        torch.maximum(low - one, one - high).flatten(1).amax(1).clamp(min=0)
        for one in (x, points.cpu().double())
    )
    return after.where((before <= 1e-6) & after.isfinite(), torch.nan)


class Boundaries:
    def __init__(self, job: Job, network: Network, threat: Threat) -> None:
        self._job = job
        self._network = network
        self._threat = threat

    def attack(self, starts: Sequence[Start]) -> None:
        """DeepFool always runs, so that runs with different attacks can be compared."""
        if attack := self._job.attack:
            for one in {"deepfool": choose_attack("deepfool"), attack.label: attack}.values():
                self._run(one, starts, is_asked_for=one is attack)

    def _run(self, attack: Choice, starts: Sequence[Start], is_asked_for: bool) -> None:
        def work(part: Sequence[Start]) -> None:
            threat, x, clean = stacked(self._threat, part)
            try:
                found = attacked(
                    self._job.scene(self._network),
                    threat,
                    attack,
                    x,
                    clean,
                    [one.sample for one in part],
                )
            except NoGradient:
                if is_asked_for:
                    raise
                return
            self._keep(part, found)
            for one, distance in zip(part, found.distance.tolist(), strict=True):
                if not math.isnan(distance):
                    one.attacks[attack.label] = distance

        for part, error in isolated(self._network, work, starts):
            if error and is_asked_for:
                part[0].found |= {
                    "attack_failed": True,
                    "reason": f"{attack.label} failed: {describe(error)}",
                }

    def _keep(self, starts: Sequence[Start], found: Nearest) -> None:
        columns = found.distance.tolist(), found.point, found.new_class.tolist()
        for one, distance, point, k in zip(starts, *columns, strict=True):
            if distance < one.witness_distance:
                one.witness = point.to(one.x.dtype)
                one.witness_distance = distance
                one.found["witness_class"] = self._job.classes.kept[k]

    def perturbations(self, starts: Sequence[Start]) -> Tensor:
        """To each witness; NaN where there is none."""
        return torch.stack(
            [
                (one.x * math.nan if one.witness is None else one.witness).double() - one.x
                for one in starts
            ]
        )

    def offer_rays(self, starts: Sequence[Start], rays: Rays, found: Margins) -> None:
        """Any ray that flips sooner than the attack is a tighter bound."""
        known = torch.tensor([one.witness_distance for one in starts])
        closer = found.realised + rays.tolerance(rays.rows, found.realised) < known
        if closer.any():
            self._keep(starts, witnesses(rays, found.distance.where(closer, torch.nan)))

    def conclude(self, inputs: Sequence[Start]) -> None:
        classified = [one for one in inputs if "prediction" in one.row]
        for one in classified:
            is_wrong = one.row["label"] not in (None, one.row["prediction"])
            if is_wrong or one.row.get("status") is Status.AT_TARGET:
                one.witness = one.x
                one.witness_distance = 0
                one.found["witness_class"] = one.row["prediction"]
        if self._job.attack:
            list(
                isolated(
                    self._network,
                    self._mark_blind,
                    [one for one in classified if one.witness_distance and not one.attacks],
                )
            )
        shown = [one for one in classified if one.witness is not None]
        box = self._threat.box
        if (
            self._job.witnesses
            and shown
            and is_picture(shown[0].x.shape)
            and box
            and isinstance(box[0], float)
            and math.isfinite(box[1] - box[0])
        ):
            list(isolated(self._network, self._quantise, shown))
        for one in classified:
            self._write(one)

    def _mark_blind(self, starts: Sequence[Start]) -> None:
        """Finding nothing where there is no gradient is a failure, and no sign of robustness."""
        _, x, clean = stacked(self._threat, starts)
        try:
            weights = torch.linspace(1, 2, clean.shape[1]).exp().expand_as(clean)
            blind = (norms(self._network.gradient(x, weights)) == 0).tolist()
        except NoGradient:
            blind = [self._job.attack is not None and self._job.attack.name != "strong"] * len(
                starts
            )
        for one, is_blind in zip(starts, blind, strict=True):
            if is_blind:
                one.found["attack_failed"] = True

    def _quantise(self, starts: Sequence[Start]) -> None:
        classes = self._job.classes
        for is_wrong in (False, True):
            if part := [one for one in starts if (one.witness_distance == 0) == is_wrong]:
                threat, x, _ = stacked(self._threat, part)
                right = [
                    one.row["prediction"] if one.row["label"] is None else one.row["label"]
                    for one in part
                ]
                points = torch.stack(
                    [one.witness for one in part if one.witness is not None]
                ).double()
                leader = torch.tensor([classes.column(k) for k in right])
                levels, distances = quantised(
                    self._network,
                    replace(threat, target=None) if is_wrong else threat,
                    x,
                    points,
                    leader,
                )
                for one, picture, distance in zip(part, levels, distances.tolist(), strict=True):
                    if not math.isnan(distance):
                        one.found["quantised_distance"] = distance
                        one.records[0].arrays[f"{BULKY}quantised"] = picture[None].numpy()

    def _write(self, one: Start) -> None:
        attack = self._job.attack
        found = one.found
        if one.witness is not None:
            found["witness_distance"] = one.witness_distance
            found["witness_outside"] = float(excursion(self._job, one.x[None], one.witness[None]))
            if self._job.witnesses:
                one.records[0].arrays[f"{BULKY}witness"] = one.witness[None].numpy()
        rows = [record.row for record in one.records if record.row["status"] in MEASURED]
        bounds = dict(one.attacks)
        for row in rows:
            if row["realised"] < bounds.get(row["direction"], math.inf) and not is_nearest(
                self._job.directions[row["direction"]]
            ):
                bounds[row["direction"]] = row["realised"]
        source = min(bounds, key=bounds.__getitem__, default=None)
        if attack and "status" not in one.row:
            found |= {
                "deepfool_margin": one.attacks.get("deepfool"),
                "attack_margin": min(one.attacks.values(), default=None)
                if getattr(attack.value, "beside_deepfool", False)
                else one.attacks.get(attack.label),
            }
            if source is not None:
                found |= {
                    "isotropic_margin": min([bounds[source], *(row["realised"] for row in rows)]),
                    "isotropic_from": source,
                }
        for record in one.records:
            record.row = found | record.row
            if "isotropic_margin" in found and record.row["status"] in MEASURED:
                record.row["anisotropy"] = record.row["realised"] / found["isotropic_margin"]
