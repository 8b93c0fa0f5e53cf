"""A finished or partial run, as Python users meet it."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import product, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor

from rayprobe.api.planes import Plane, stored_plane
from rayprobe.common.errors import RayprobeError, describe, suggest, warn
from rayprobe.plugging import registry
from rayprobe.plugging.interfaces import Section
from rayprobe.probes.ladder import Ladder
from rayprobe.report import figures, page, terminal
from rayprobe.report.findings import Findings
from rayprobe.report.tables import ROBUST_FILES, robust_files
from rayprobe.results import robustness
from rayprobe.results.exporting import stacked_points
from rayprobe.results.rows import Results, as_csv
from rayprobe.results.showcase import by_rule
from rayprobe.results.statistics import Statistics
from rayprobe.schema.options import budget, budgets
from rayprobe.store.folder import (
    BULK,
    CHUNKS,
    PLANES,
    REPORT,
    TABLE,
    Store,
    chunk_name,
    write_report,
)

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TABLES = (
    "by_direction",
    "by_class",
    "accuracy",
    "depth",
    "tap_crossings",
    "nearest_by_class",
    "direction_pairs",
    "first_loss",
    "formation",
)
_ROBUST = {"robust_accuracy": robustness.table, "robust_accuracy_by_class": robustness.by_class}


class Run:
    """The results of `analyze` or `load`. Ladders stay on disk until they are asked for."""

    def __init__(self, store: Store) -> None:
        self._results = Results(store)
        self._statistics = Statistics(self._results)

    def __repr__(self) -> str:
        return self.summary()

    @property
    def folder(self) -> Path:
        """Where the run lies. Without `out`, that is a temporary folder until `save`."""
        return self._results.store.folder

    @property
    def info(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return self._results.info

    @property
    def complete(self) -> bool:
        """Whether every planned input is done."""
        return self._results.complete

    @cached_property
    def rays(self) -> pd.DataFrame:
        """One row per ray, as in `rays.csv`."""
        return self._results.rays.copy()

    def table(self, name: str, at: Any = None) -> pd.DataFrame:
        """Statistics, with the norm and the domain that they hold for.

        Args:
            name: `robust_accuracy`, `robust_accuracy_by_class`, `accuracy`, `by_direction`,
                `by_class`, `nearest_by_class`, `direction_pairs`, `depth`, `tap_crossings`,
                `first_loss` or `formation`.
            at: Other budgets for robust accuracy. An attack has tried hardest at the run's own.
        """
        if name in _ROBUST:
            chosen = robustness.default_budgets(self._results) if at is None else budgets(at)
            table = _ROBUST[name](self._results, chosen)
        elif name in _TABLES:
            table = getattr(self._statistics, name)
        else:
            raise RayprobeError(
                f"There is no table {name!r}. {suggest(name, [*_TABLES, *_ROBUST])}"
            )
        return table.assign(norm=self._results.norm, domain=self._results.domain)

    def adversarial(self, eps: float | str, quantise: bool = False) -> tuple[Tensor, Tensor]:
        """The samples that are not robust at `eps`, and for each a point that shows it.

        A misclassified input is its own point. With `quantise`, the points are on the 256 levels of
        an 8-bit picture; a warning counts those that then no longer flip within `eps`.
        """
        inputs, lost = robustness.witnessed(self._results, budget(eps), quantise)
        if lost:
            warn(f"{lost:,} points do not flip within the budget in 8 bits, and are left out.")
        samples = inputs["sample"].tolist()
        return torch.tensor(samples).long(), torch.from_numpy(
            stacked_points(self._results, samples, quantise)
        )

    def plane(self, sample: int, direction: str | None = None, draw: int = 0) -> Plane:
        """The plane through one of the rays that the run mapped, and the nearest boundary."""
        return stored_plane(self._results, self._results.find(sample, direction, draw))

    def ladder(self, sample: int, direction: str | None = None, draw: int = 0) -> Ladder:
        """One ray's ladder. Without `direction`, the run's first is meant."""
        return self._results.ladder(self._results.find(sample, direction, draw))

    def figures(self) -> "dict[str, Figure]":
        """The report's Plotly figures, by name."""
        return figures.figures(self._results, self._statistics)

    def ray_figure(self, sample: int, direction: str | None = None, draw: int = 0) -> "Figure":
        """One ray's two ladders and its depth staircase."""
        return figures.ray_figure(self.ladder(sample, direction, draw))

    @property
    def sections(self) -> list[Section]:
        """What plugins added when the run finished."""
        return [
            Section(
                one["title"],
                one["text"],
                one["table"] and pd.DataFrame(**one["table"]),
                one.get("in_summary", True),
            )
            for one in (self.info.get("sections", []) if self.complete else [])
        ]

    def summary(self) -> str:
        """What the command line prints."""
        return terminal.run_text(Findings(self._results, self._statistics), self.sections)

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        rays: Iterable[tuple[int] | tuple[int, str | None] | tuple[int, str | None, int]] = (),
        *,
        fragile: int | None = None,
        of_class: int | str | None = None,
    ) -> Path:
        """Writes the report, by default into the run's folder.

        Args:
            path: Another file to write.
            rays: More rays for the explorer, each as the arguments of `ladder`. An input that has
                no such ray is skipped with a warning.
            fragile: Adds the rays of this many of the most fragile inputs.
            of_class: Takes those from one class; ten, unless `fragile` says otherwise.
        """
        added = [row for ray in rays if (row := self._results.find_or_skip(*ray)) is not None]
        if fragile or of_class is not None:
            added += by_rule(self._results, fragile or 10, of_class)
        content = page.run_page(
            Findings(self._results, self._statistics), self.figures(), self.sections, added
        )
        return write_report(self.folder / REPORT if path is None else Path(path), content)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Copies the run to `folder`, with its report. A different run there is refused."""
        source = self._results.store
        target = Store(Path(folder).expanduser())
        if target.folder.resolve() != source.folder.resolve():
            with target.locked():
                target.earlier_run(self.info["settings"])
                target.write_info(self.info)
                chunks = product(range(self.info["plan"]["chunks"]), (BULK, CHUNKS))
                for name in (*starmap(chunk_name, chunks), TABLE, PLANES, *ROBUST_FILES.values()):
                    if (source.folder / name).exists():
                        target.write(name, (source.folder / name).read_bytes())
            self._results.store = target
        self.report()
        return target.folder


def finish(store: Store) -> Run:
    """Writes what follows from the chunks."""
    run = Run(store)
    store.write(TABLE, as_csv(run.rays))
    if run.info["command"] == "evaluate" or run.info["settings"]["at"]:
        for name, content in robust_files(run._results, *map(run.table, _ROBUST)).items():
            store.write(name, content)
    run.info.update(complete=run.complete, summary=run._statistics.summary())
    run.info["sections"] = [
        section for name in registry.names("section") if (section := _section(run, name))
    ]
    store.write_info(run.info)
    run._results.info = store.read_info()
    vars(run).pop("rays")  # A section may have changed its copy.
    return run


def _section(run: Run, name: str) -> dict[str, Any] | None:
    try:
        section: Section | None = registry.load("section", name)(run)
        if section is None:
            return None
        table = None if section.table is None else section.table.to_dict("split", index=False)
        return {
            "title": str(section.title),
            "text": str(section.text),
            "table": table,
            "in_summary": bool(section.in_summary),
        }
    except Exception as error:
        warn(f"The section {name!r} failed and is left out: {describe(error)}")
        return None


def load(folder: str | os.PathLike[str]) -> Run:
    """Opens a run folder, finished or not. Nothing in it is run as code."""
    return Run(Store(Path(folder).expanduser()))
