"""Writes a figure for a paper in LaTeX. It needs the package pgfplots."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.report import corruptions, notes
from rayprobe.report.latex import as_file, escaped
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.doubts import doubts_in_words

# Okabe and Ito's, which stay apart for readers who are colour-blind.
_COLOURS = ("0,114,178", "213,94,0", "0,158,115", "204,121,167", "230,159,0", "86,180,233", "0,0,0")
_MARKS = ("*", "square*", "triangle*")
_PAST_THE_LAST_FALL = 1.1


@dataclass(frozen=True)
class _Line:
    name: str
    x: Sequence[float]
    shares: Sequence[float]
    colour: int
    style: str


def has_figure(run: Reported) -> bool:
    if run.is_stress:
        return len(run.counted) > 0
    has_curve = robustness.has_curve(run.results) and run.record.attack is not None
    return (has_curve or run.record.plan.seeks_radii) and len(run.population.counted) > 0


def as_latex(runs: Sequence[Reported]) -> bytes:
    """Accuracy against ε for each run, or against the severity for each corruption."""
    for run in runs:
        if not has_figure(run):
            raise RayprobeError(f"{run.results.store.folder} has no curve to draw.")
    if len({(run.is_stress, run.units.symbol, run.units.threat()) for run in runs}) > 1:
        raise RayprobeError("The runs have different threats, so they cannot share an axis.")
    if runs[0].is_stress:
        return _of_corruptions(runs)
    return _of_budgets(runs)


def _of_corruptions(runs: Sequence[Reported]) -> bytes:
    lines: list[_Line] = []
    for run in runs:
        for label, own in run.corruption_accuracy.groupby("corruption", sort=False):
            name = f"{run.record.model.name}: {label}" if len(runs) > 1 else str(label)
            mark = _MARKS[len(lines) // len(_COLOURS) % len(_MARKS)]
            style = f"mark={mark}, mark size=1.5pt"
            lines.append(
                _Line(name, own.severity.tolist(), own.accuracy.tolist(), len(lines), style)
            )
    caption = ["Accuracy under corruptions.", *map(corruptions.on_accuracy, runs)]
    return _figure(lines, "xlabel={Severity}, xtick={1,2,3,4,5}", caption, runs)


def _of_budgets(runs: Sequence[Reported]) -> bytes:
    lines = []
    for colour, run in enumerate(runs):
        name = run.record.model.name
        if run.settings.smoothing is not None:
            name += f", σ = {run.settings.smoothing:g}"
        curve = robustness.curve(run.results, run.population)
        if curve.accuracy.notna().all():
            lines.append(_Line(name, *_steps(curve, "accuracy"), colour, "const plot"))
        if "certified_accuracy" in curve:
            # Each step is drawn at the share of its far end, so that it stays a lower bound.
            style = "const plot mark right, dashed"
            steps = _steps(curve, "certified_accuracy")
            lines.append(_Line(f"{name}, certified", *steps, colour, style))
    end = _PAST_THE_LAST_FALL * max(line.x[-2] for line in lines) or 1
    norm = runs[0].results.norm.latex
    axis = rf"xlabel={{$\varepsilon$ in ${norm}$}}, xmin=0, xmax={end:.4g}"
    caption = [
        "Accuracy against the budget ε. Under an attack it is an upper bound, and where it is "
        "certified a lower one.",
        notes.without_hashes(runs[0].units.threat()),
        *(notes.on_smoothing(run.results) for run in runs),
        *map(notes.on_population, runs),
    ]
    return _figure(lines, axis, caption, runs)


def _steps(curve: pd.DataFrame, column: str) -> tuple[list[float], list[float]]:
    """Only the ends, and the points on either side of a fall."""
    shares = curve[column]
    is_needed = (shares != shares.shift(1)) | (shares != shares.shift(-1))
    return curve.eps[is_needed].tolist(), shares[is_needed].tolist()


def _figure(
    lines: Sequence[_Line], x_axis: str, caption: list[str], runs: Sequence[Reported]
) -> bytes:
    sentences = dict.fromkeys([*caption, *(doubts_in_words(run.results) for run in runs)])
    colours = [rf"\definecolor{{ray{place}}}{{RGB}}{{{rgb}}}" for place, rgb in enumerate(_COLOURS)]
    plots = []
    for line in lines:
        points = " ".join(
            f"({x:.4g},{100 * y:.2f})" for x, y in zip(line.x, line.shares, strict=True)
        )
        options = f"thick, ray{line.colour % len(_COLOURS)}, {line.style}"
        plots.append(rf"\addplot[{options}] coordinates {{{points}}};")
        plots.append(rf"\addlegendentry{{{escaped(line.name)}}}")
    return as_file(
        [
            r"\begin{figure}",
            r"\centering",
            *colours,
            r"\begin{tikzpicture}",
            rf"\begin{{axis}}[width=0.9\linewidth, height=0.55\linewidth, {x_axis},",
            r"  ylabel={Accuracy (\%)}, ymin=0, ymax=102, grid=major, scaled x ticks=false,",
            r"  xticklabel style={/pgf/number format/.cd, fixed, precision=6},",
            r"  legend columns=2, legend cell align=left,",
            r"  legend style={at={(0.5,1.03)}, anchor=south, draw=none, font=\footnotesize}]",
            *plots,
            r"\end{axis}",
            r"\end{tikzpicture}",
            rf"\caption{{{escaped(' '.join(filter(None, sentences)))}}}",
            r"\label{fig:accuracy}",
            r"\end{figure}",
        ]
    )
