"""A finished or partial run, as Python users meet it."""

import copy
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import torch
from torch import Tensor

from rayprobe.api.planes import Plane, stored_plane
from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.faults import PassingFault
from rayprobe.plugging import registry
from rayprobe.plugging.interfaces import Section
from rayprobe.probes.ladder import Ladder
from rayprobe.report import figures, files, latex_figures, methods, notebook, page, papers, terminal
from rayprobe.report.privacy import without_inputs
from rayprobe.report.ray_figure import ray_figure
from rayprobe.report.subject import Reported
from rayprobe.results import exports
from rayprobe.results.added_rays import read_added, rows_to_show, write_added
from rayprobe.results.gate import reasons_to_fail
from rayprobe.results.reading import Results
from rayprobe.results.showcase import most_fragile
from rayprobe.results.tables import named_table
from rayprobe.schema.base import plain
from rayprobe.schema.run import StoredSection, StoredTable
from rayprobe.schema.values import budget, budgets
from rayprobe.store.folder import REPORT, Store, as_info, write_report

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FRAGILE_OF_A_CLASS = 10


class Run:
    """The results of `analyze` or `load`. Ladders stay on disk until they are asked for."""

    def __init__(self, store: Store) -> None:
        self._results = Results(store)
        self._reported = Reported(self._results)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return notebook.of_run(self._reported)

    @property
    def folder(self) -> Path:
        """Where the run lies. Without `out`, that is a temporary folder until `save`."""
        return self._results.store.folder

    @cached_property
    def info(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return as_info(self._results.record)

    @property
    def complete(self) -> bool:
        """Whether every planned input is done."""
        return self._results.complete

    @cached_property
    def rays(self) -> pd.DataFrame:
        """One row per ray, as in `rays.csv`."""
        return self._results.rays.copy()

    @property
    def doubts(self) -> list[Doubt]:
        """All that changes how the figures must be read. A sound run has none."""
        return list(self._reported.doubts)

    def passes(self, share: float) -> bool:
        """Whether robust accuracy reaches `share` at every budget, with no doubt that may flatter.

        In a stress test, that is accuracy at every severity. It is what `--fail-under` decides.
        """
        return not reasons_to_fail(self._results, share, self._results.settings.at)

    def table(self, name: str, at: Any = None) -> pd.DataFrame:
        """Statistics, with the threat and the attack that they hold for, and any doubts about them.

        Args:
            name: `robust_accuracy`, `by_attack`, `robust_accuracy_by_class`, `accuracy`,
                `inputs`, `margin_consistency`, `by_direction`, `by_class`, `nearest_by_class`,
                `direction_pairs`, `growth`, `depth`, `tap_crossings`, `first_loss` or `formation`.
                A stress test has `breaking_points`, `by_corruption` and `corruption_accuracy`.
            at: Other budgets for robust accuracy. An attack has tried hardest at the run's own.
        """
        chosen = None if at is None else budgets(at)
        return named_table(self._results, self._reported.statistics, name, chosen)

    def adversarial(self, eps: float | str, quantise: bool = False) -> tuple[Tensor, Tensor]:
        """The samples that are not robust at `eps`, and for each a point that shows it.

        A misclassified input is its own point. With `quantise`, the points are on the 256 levels of
        an 8-bit picture; a warning counts those that then no longer flip within `eps`.
        """
        selection = exports.select_points(self._results, budget(eps), quantise)
        if selection.lost:
            warn(
                f"{selection.lost:,} points do not flip within the budget in 8 bits, and are left "
                "out."
            )
        samples = torch.tensor(selection.table["sample"].tolist(), dtype=torch.long)
        return samples, torch.from_numpy(exports.stacked_points(self._results, selection))

    def plane(self, sample: int, direction: str | None = None, draw: int = 0) -> Plane:
        """The plane through one of the rays that the run mapped, and the nearest boundary."""
        return stored_plane(self._results, self._results.row(sample, direction, draw))

    def ladder(self, sample: int, direction: str | None = None, draw: int = 0) -> Ladder:
        """One ray's ladder. Without `direction`, the run's first is meant."""
        results = self._results
        row = results.row_with_ladder(sample, direction, draw)
        return results.arrays.of_ray(results.key(row)).ladder(results.taps)

    def figures(self) -> "dict[str, Figure]":
        """The report's Plotly figures, by name. With the extra `pdf`, `write_image` saves one."""
        return figures.figures(self._reported)

    def ray_figure(self, sample: int, direction: str | None = None, draw: int = 0) -> "Figure":
        """One ray's two ladders and its depth staircase."""
        return ray_figure(self.ladder(sample, direction, draw))

    @property
    def sections(self) -> list[Section]:
        """What plugins added when the run finished."""
        if not self.complete:
            return []
        sections = []
        for stored in self._results.record.sections:
            table = None
            if stored.table is not None:
                table = pd.DataFrame(stored.table.data, columns=stored.table.columns)
            sections.append(Section(stored.title, stored.text, table, stored.in_summary))
        return sections

    def summary(self) -> str:
        """What the command line prints."""
        return terminal.run_text(self._reported, self.sections)

    def methods(self, form: Literal["text", "latex"] = "text") -> str:
        """A paper's paragraph on what was run. In LaTeX, it cites the entries of `bibtex`."""
        if form not in ("text", "latex"):
            raise RayprobeError(f"The form must be 'text' or 'latex', not {form!r}.")
        write = methods.as_latex if form == "latex" else methods.as_text
        return write(self._reported)

    def bibtex(self) -> str:
        """The entries that `methods` cites."""
        return methods.bibtex(self._reported)

    def latex_table(self) -> str:
        """Robust accuracy, or accuracy under corruptions. It needs the package booktabs."""
        return papers.models_as_latex([self._reported]).decode()

    def latex_figure(self) -> str:
        """Accuracy against ε, or against the severity. It needs the package pgfplots."""
        return latex_figures.as_latex([self._reported]).decode()

    def explorer(self) -> notebook.InACell:
        """In a notebook, this opens the report's explorer in a cell."""
        if not self._results.directions:
            raise RayprobeError("The run has no rays or curves to explore.")
        added = rows_to_show(self._results, read_added(self._results.store, self.info["id"]))
        return notebook.InACell(page.explorer_page(self._reported, added))

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        rays: Iterable[tuple[int] | tuple[int, str | None] | tuple[int, str | None, int]] = (),
        *,
        fragile: int | None = None,
        of_class: int | str | None = None,
        reset_rays: bool = False,
        inputs: bool = True,
    ) -> Path:
        """Writes the report, by default into the run's folder. Rays that were added before stay.

        Args:
            path: Another file to write.
            rays: More rays for the explorer, each as the arguments of `ladder`. An input that has
                no such ray is skipped with a warning.
            fragile: Adds the rays of this many of the most fragile inputs.
            of_class: Takes those from one class; ten, unless `fragile` says otherwise.
            reset_rays: Removes the rays that were added before.
            inputs: Whether the page may hold pictures, feature values and the names of files.
        """
        results = self._results
        added = []
        for ray in rays:
            row = self._results.row(*ray)
            if reason := self._results.why_no_ladder(row):
                warn(f"{reason} It is skipped.")
            else:
                added.append(row)
        if fragile or of_class is not None:
            added += most_fragile(self._results, fragile or _FRAGILE_OF_A_CLASS, of_class)
        keys = list(map(results.key, added))
        if not reset_rays:
            keys = list(dict.fromkeys([*keys, *read_added(results.store, results.record.id)]))

        if inputs:
            content = page.run_page(self._reported, self.sections, rows_to_show(results, keys))
        else:
            content = page.run_page(Reported(without_inputs(results)), sections=[], added=[])
        written = write_report(self.folder / REPORT if path is None else Path(path), content)
        if added or reset_rays:
            try:
                write_added(results.store, results.record.id, keys)
            except PassingFault as fault:
                warn(f"{fault} So the next report will not remember these rays.")
        return written

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Copies the run to `folder`, with its report. A different run there is refused."""
        source = self._results.store
        target = Store(Path(folder).expanduser())
        if target.folder.resolve() != source.folder.resolve():
            with target.locked():
                there = target.same_run(self._results.settings)
                if there is not None and _holds_more(Results(target), self._results):
                    raise target.different_run("it has work that this one lacks")
                source.copy_to(target, also=list(files.NAMES))
                run_id = self._results.record.id
                if added := [*read_added(source, run_id), *read_added(target, run_id)]:
                    write_added(target, run_id, list(dict.fromkeys(added)))
            self._results.move_to(target)
        files.mend(self._reported)
        self.report()
        return target.folder


def _holds_more(first: Results, second: Results) -> bool:
    rounds = first.record.plan.rounds
    if first.record.id != second.record.id or rounds != second.record.plan.rounds[: len(rounds)]:
        return True
    return any(done > second.inputs_done[step] for step, done in first.inputs_done.items())


def finish(store: Store) -> Run:
    """Writes the tables, the summary and the plugins' sections, which follow from the stages."""
    run = Run(store)
    results = run._results
    reported = run._reported
    for name, content in files.of_run(reported).items():
        store.write(name, content)

    summary = plain(reported.statistics.summary())
    warnings = [doubt.text for doubt in run.doubts]
    results.record = results.record.having(
        complete=results.complete, summary=summary, warnings=warnings
    )
    # Each section gets a copy, so that none can change what the next one or the user sees.
    sections = [_section(copy.copy(run), name) for name in registry.names("section")]
    results.record = results.record.having(sections=list(filter(None, sections)))
    store.write_record(results.record)
    return run


def _section(run: Run, name: str) -> StoredSection | None:
    try:
        section: Section | None = registry.load("section", name)(run)
        if section is None:
            return None
        table = None
        if section.table is not None:
            table = StoredTable(**plain(section.table.to_dict("split", index=False)))
        return StoredSection(
            title=str(section.title),
            text=str(section.text),
            table=table,
            in_summary=bool(section.in_summary),
        )
    except Exception as error:
        warn(f"The section {name!r} failed and is left out: {describe(error)}")
        return None


def load(folder: str | os.PathLike[str]) -> Run:
    """Opens a run folder, finished or not. Nothing in it is run as code."""
    return Run(Store(Path(folder).expanduser()))
