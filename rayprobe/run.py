"""A finished or partial run, as Python users meet it."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rayprobe import registry
from rayprobe.errors import RayprobeError, describe, suggest, warn
from rayprobe.interfaces import Section
from rayprobe.probes.ladder import Ladder
from rayprobe.report import figures, page
from rayprobe.report.findings import Findings
from rayprobe.results.rows import Results, as_csv
from rayprobe.results.statistics import Statistics
from rayprobe.results.store import REPORT, TABLE, Store, chunk_name, write_report

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TABLES = ("by_direction", "by_class", "accuracy", "depth", "tap_crossings")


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

    def table(self, name: str) -> pd.DataFrame:
        """Statistics: `by_direction`, `by_class`, `accuracy`, `depth` or `tap_crossings`."""
        if name not in _TABLES:
            raise RayprobeError(f"There is no table {name!r}. {suggest(name, _TABLES)}")
        return getattr(self._statistics, name).copy()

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
            Section(one["title"], one["text"], one["table"] and pd.DataFrame(**one["table"]))
            for one in (self.info.get("sections", []) if self.complete else [])
        ]

    def summary(self) -> str:
        """What the command line prints."""
        return page.run_text(
            self._results, Findings(self._results, self._statistics), self.sections
        )

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        rays: Iterable[tuple[int] | tuple[int, str | None] | tuple[int, str | None, int]] = (),
    ) -> Path:
        """Writes the report, by default into the run's folder.

        Args:
            path: Another file to write.
            rays: More rays for the explorer, each as the arguments of `ladder`.
        """
        added = [self._results.find(*ray) for ray in rays]
        findings = Findings(self._results, self._statistics)
        content = page.run_page(self._results, findings, self.figures(), self.sections, added)
        return write_report(self.folder / REPORT if path is None else Path(path), content)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Copies the run to `folder`, with its report. A different run there is refused."""
        source, target = self._results.store, Store(Path(folder).expanduser())
        if target.folder.resolve() != source.folder.resolve():
            with target.locked():
                target.earlier_run(self.info["settings"])
                target.write_info(self.info)
                for name in (*map(chunk_name, range(self.info["plan"]["chunks"])), TABLE):
                    if (source.folder / name).exists():
                        target.write(name, (source.folder / name).read_bytes())
            self._results.store = target
        self.report()
        return target.folder


def finish(store: Store) -> Run:
    """Writes what follows from the chunks."""
    run = Run(store)
    store.write(TABLE, as_csv(run.rays))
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
        return {"title": str(section.title), "text": str(section.text), "table": table}
    except Exception as error:
        warn(f"The section {name!r} failed and is left out: {describe(error)}")
        return None


def load(folder: str | os.PathLike[str]) -> Run:
    """Opens a run folder, finished or not. Nothing in it is run as code."""
    return Run(Store(Path(folder).expanduser()))
