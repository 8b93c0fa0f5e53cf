"""Settles which corruptions a stress test has, and tries each before the run begins."""

from typing import Any

import torch

from rayprobe.common.errors import RayprobeError, blamed, suggest
from rayprobe.curves.choices import Offer, corrupters_of, offers_for, require_pixels
from rayprobe.curves.columns import column_curves
from rayprobe.curves.corrupter import Corrupter
from rayprobe.curves.corruption import SEVERITIES, Corruption
from rayprobe.data.published import Published, StoredKind
from rayprobe.data.sampling import Reader, shuffled
from rayprobe.data.threats import feature_statistics
from rayprobe.plugging.interfaces import Split, digest
from rayprobe.rays.threat import Box
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.run import CurvePlan
from rayprobe.schema.settings import Preset
from rayprobe.schema.shapes import is_picture

USUAL = ("gaussian_noise", "gaussian_blur", "jpeg", "contrast", "rotate", "shift_x")

_MOST_COLUMNS = 200
_INPUTS_SCREENED = 16


class Corruptions:
    """Those of one run.

    Attributes:
        corrupters: By label.
        notes: Facts about the choice.
    """

    def __init__(
        self, settings: Preset, reader: Reader, pixels: Box, published: Published | None
    ) -> None:
        self.notes: list[str] = []
        self._deviations: dict[str, float] = {}
        seed = settings.seed
        shape = reader.example.shape
        self._columns = self._column_curves(reader) if len(shape) == 1 else {}
        offers = []
        if published is not None:
            offers = _published_offers(published, reader.split, settings.corruptions)
        else:
            for spec in settings.corruptions or self._usual(shape):
                offers += offers_for(spec, shape, self._columns)
        self.corrupters = corrupters_of(offers, pixels, seed)
        batch = reader.read(shuffled(reader.split, seed)[:_INPUTS_SCREENED])
        for corrupter in self.corrupters.values():
            require_pixels(corrupter, batch.x)

    def _column_curves(self, reader: Reader) -> dict[str, Corruption]:
        count = len(reader.example)
        names = reader.split.feature_names or [f"feature {place}" for place in range(count)]
        low, high, deviations = feature_statistics(reader)
        curves = column_curves(names, (high - low).tolist(), deviations.tolist())
        self._deviations = dict(zip(names, deviations.tolist(), strict=True))
        if constant := [name for name in names if name not in curves]:
            self.notes.append(f"These columns never vary, so none is moved: {', '.join(constant)}.")
        return curves

    def _usual(self, shape: torch.Size) -> list[str]:
        if is_picture(shape):
            return list(USUAL)
        if not 0 < len(self._columns) <= _MOST_COLUMNS:
            raise RayprobeError(
                f"There is no usual corruption for inputs of shape {tuple(shape)}. Those are for "
                f"pictures, and for tables of up to {_MOST_COLUMNS} columns that vary. Name some "
                "columns with --corruption, or give your own function."
            )
        return list(self._columns)

    def plans(self) -> list[CurvePlan]:
        return [self._plan_of(corrupter) for corrupter in self.corrupters.values()]

    def _plan_of(self, corrupter: Corrupter) -> CurvePlan:
        corruption = corrupter.corruption
        wording = corruption.wording or f"{corrupter.label} at {{}} {corruption.unit}".strip()
        column = self._columns.get(str(corruption.name))
        is_column = column is not None and column.function is corruption.function
        return CurvePlan(
            corruption=corrupter.label,
            unit=corruption.unit,
            start=corruption.start,
            end=corruption.end,
            both_ways=corruption.both_ways,
            whole_steps=corruption.whole_steps,
            strengths=corruption.strengths,
            wording=wording,
            deviation=self._deviations[str(corruption.name)] if is_column else None,
            benchmark=corruption.benchmark,
            note=corruption.note,
            is_published=isinstance(corruption.function, StoredKind),
            missing=getattr(corruption.function, "missing", []),
        )

    def try_each(self, reader: Reader, samples: list[int]) -> None:
        """One that fails on every input is a mistake, and stops the run now."""
        batch = reader.read(samples[:_INPUTS_SCREENED])
        rows = finite_rows(batch.x).nonzero()[:2, 0].tolist()
        for corrupter in self.corrupters.values():
            errors = []
            for row in rows:
                strength = torch.tensor(corrupter.corruption.strengths[:1], dtype=torch.float64)
                try:
                    corrupter.apply(batch.x[[row]], strength, [batch.readable[row]])
                    break
                except Exception as error:
                    errors.append(error)
            if errors and len(errors) == len(rows):
                with blamed(f"The corruption {corrupter.label!r}"):
                    raise errors[0]


def _published_offers(published: Published, clean: Split, wanted: list[Any]) -> list[Offer]:
    """Every kind that is there, or those of them that were named."""
    kinds = published.kinds_for(clean)
    names = [{"jpeg": "jpeg_compression"}.get(name, name) for name in map(str, wanted)]
    offers = []
    for name in kinds if set(names) <= {published.benchmark} else names:
        if name not in kinds:
            raise RayprobeError(f"{published.folder} has no kind {name!r}. {suggest(name, kinds)}")
        corruption = Corruption(
            kinds[name],
            name=name,
            unit="severity",
            end=SEVERITIES,
            wording=f"{name} of severity {{}}",
            benchmark=published.benchmark,
        )
        offers.append(Offer(corruption, options="", code=digest(name, kinds[name].fingerprint)))
    return offers
