"""Arranges the robust accuracy of several runs as one table: models and attacks by budgets."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.report.numbers import Row, accuracy
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.tables import with_provenance

WORST_CASE = "worst case"
_OF_THE_ATTACK = ("robust", "accuracy", "accuracy_low", "accuracy_high")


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
    is_best_sigma: bool = False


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
    def has_bounds(self) -> bool:
        """Whether some certificates are of a model itself, and not by smoothing."""
        return any(run.record.plan.certify_work is not None for _, run in self.runs)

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
        own_budgets = budgets or _budgets_of(run, runs)
        for row in _rows(run, own_budgets, by_attack=name in with_several):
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
    best_sigmas = _best_sigmas(named, in_order)
    return Grid("Model", named, dict(sorted(columns.items())), in_order + best_sigmas)


def _budgets_of(run: Reported, runs: Sequence[Reported]) -> list[float]:
    """A smoothed run's radii also speak of the budgets of the other smoothed runs."""
    if run.settings.smoothing is None:
        return run.budgets
    threat = (run.settings.norm, run.results.domain)
    smoothed = [other for other in runs if other.settings.smoothing is not None]
    alike = [other for other in smoothed if (other.settings.norm, other.results.domain) == threat]
    return sorted({eps for other in alike for eps in other.budgets})


def _best_sigmas(named: Sequence[tuple[str, Reported]], lines: list[GridLine]) -> list[GridLine]:
    """For each model name that has several σ, the most that any certifies at each radius."""
    last_lines = {line.name: line for line in lines}
    by_model: dict[str, dict[str, GridLine]] = defaultdict(dict)
    for name, run in named:
        if run.settings.smoothing is not None and name in last_lines:
            by_model[run.record.model.name][name] = last_lines[name]

    best_lines = []
    for model, own in by_model.items():
        if len(own) < 2:
            continue
        clean = max((line.clean for line in own.values()), key=lambda row: row["accuracy"])
        best = GridLine(f"{model}, best σ", "", clean, is_best_sigma=True)
        for column in {column for line in own.values() for column in line.cells}:
            rows = [line.cells[column] for line in own.values() if column in line.cells]
            row = max(rows, key=lambda row: row.get("certified_accuracy", 0))
            # An attack on one σ bounds no other.
            best.cells[column] = {**row, **dict.fromkeys(_OF_THE_ATTACK, math.nan)}
        best.cells = dict(sorted(best.cells.items()))
        best_lines.append(best)
    return best_lines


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
    if column in line.cells and accuracy(line.cells[column]) != accuracy(row):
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
    uses = Counter(map(_title, first_runs.values()))
    names = []
    for subject in subjects:
        run = first_runs[subject]
        name = _title(run)
        if uses[name] > 1:
            name += f" ({run.results.store.folder.resolve().name})"
        names.append(name)
    return names


def _title(run: Reported) -> str:
    if run.settings.smoothing is None:
        return run.record.model.name
    return f"{run.record.model.name}, σ = {run.settings.smoothing:g}"


def _subject(run: Reported) -> tuple[object, ...]:
    counted = run.population.counted
    model = (_title(run), run.settings.weights_hash, str(run.settings.classes))
    return *model, tuple(counted.input_hash), tuple(counted.label)
