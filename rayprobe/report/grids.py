"""Arranges the robust accuracy of several runs as one table: models and attacks by budgets."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.report.numbers import Row
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.tables import with_provenance

WORST_CASE = "worst case"


@dataclass(frozen=True, order=True)
class Column:
    """One budget under one threat."""

    norm: str
    domain: str
    eps: float


@dataclass
class GridLine:
    """One row of a grid. Each cell is a row of the table of robust accuracy."""

    name: str
    attack: str
    clean: Row
    cells: dict[Column, Row] = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    """A table for a paper.

    Attributes:
        heading: Of its first column.
        runs: Each with the name of its lines.
        columns: Each with the run that words its budget.
    """

    heading: str
    runs: list[tuple[str, Reported]]
    columns: dict[Column, Reported]
    lines: list[GridLine]

    @property
    def shows_attacks(self) -> bool:
        """Only if some model has several lines. Otherwise the notes name the attacks."""
        return len({line.name for line in self.lines}) < len(self.lines)

    @property
    def has_certificates(self) -> bool:
        return any(run.record.plan.certifies for _, run in self.runs)

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(column.domain for column in self.columns))


def of_models(runs: Sequence[Reported], budgets: Sequence[float] | None = None) -> Grid:
    """Runs of one model on the same inputs share their lines. Each keeps its own budgets."""
    named = list(zip(_names(runs), runs, strict=True))
    lines: dict[tuple[str, str], GridLine] = {}
    columns: dict[Column, Reported] = {}
    with_several = _names_with_several_attacks(named)
    for name, run in named:
        clean = run.robust_row(0)
        for row in _rows(run, budgets or run.budgets, by_attack=name in with_several):
            column = Column(run.settings.norm, run.results.domain, row["eps"])
            columns.setdefault(column, run)
            attack = (
                row["attack"] if name in with_several else " + ".join(run.results.attack_labels)
            )
            line = lines.setdefault((name, attack), GridLine(name, attack, clean))
            _fill(line, column, row)
    names = list(dict.fromkeys(name for name, _ in named))
    in_order = sorted(
        lines.values(), key=lambda one: (names.index(one.name), one.attack == WORST_CASE)
    )
    return Grid("Model", named, dict(sorted(columns.items())), in_order)


def of_classes(run: Reported) -> Grid:
    columns = {Column(run.settings.norm, run.results.domain, eps): run for eps in run.budgets}
    table = robustness.by_class(run.results, [0, *run.budgets])
    lines = []
    for _, of_class in table.groupby("class"):
        clean, *rows = of_class.to_dict("records")
        lines.append(
            GridLine(clean["name"], WORST_CASE, clean, dict(zip(columns, rows, strict=True)))
        )
    return Grid("Class", [(run.record.model.name, run)], columns, lines)


def as_rows(grid: Grid) -> pd.DataFrame:
    """One row for each cell."""
    rows = [{"model": line.name, **row} for line in grid.lines for row in line.cells.values()]
    table = pd.DataFrame(rows)
    if "certified" in table:
        table["certified"] = table.certified.astype("Int64")
    first = ["model", "attack", "norm", "eps"]
    return table[[*first, *(name for name in table if name not in first)]]


def _rows(run: Reported, budgets: Sequence[float], by_attack: bool) -> list[Row]:
    results = run.results
    labels = results.attack_labels
    worst = with_provenance(robustness.table(results, budgets), results)
    if not by_attack:
        return list(worst.to_dict("records"))
    each = with_provenance(robustness.by_attack(results, budgets), results)
    rows: list[Row] = list(each.to_dict("records"))
    if len(labels) != 1 or results.record.plan.certifies:
        rows += worst.assign(attack=WORST_CASE).to_dict("records")
    return rows


def _fill(line: GridLine, column: Column, row: Row) -> None:
    if column in line.cells and line.cells[column]["robust"] != row["robust"]:
        raise RayprobeError(
            f"Two runs give {line.name} different figures for {line.attack} at ε = "
            f"{column.eps:.4g} in {column.norm}. Leave one out, or give it another --name."
        )
    line.cells[column] = row


def _names_with_several_attacks(named: Sequence[tuple[str, Reported]]) -> set[str]:
    attacks = defaultdict(set)
    for name, run in named:
        attacks[name].update(run.results.attack_labels)
    return {name for name, labels in attacks.items() if len(labels) > 1}


def _names(runs: Sequence[Reported]) -> list[str]:
    """Runs of one name get their folder's too, unless they are of one model on the same inputs."""
    subjects = [_subject(run) for run in runs]
    first_runs = {subject: runs[subjects.index(subject)] for subject in subjects}
    uses = Counter(run.record.model.name for run in first_runs.values())
    names = []
    for subject in subjects:
        run = first_runs[subject]
        name = run.record.model.name
        if uses[name] > 1:
            name += f" ({run.results.store.folder.resolve().name})"
        names.append(name)
    return names


def _subject(run: Reported) -> tuple[object, ...]:
    counted = run.population.counted
    model = (run.record.model.name, run.settings.weights_hash, str(run.settings.classes))
    return *model, tuple(counted.input_hash), tuple(counted.label)
