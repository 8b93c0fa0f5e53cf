"""The figure of one ray: both of its ladders and its depth, on one axis."""

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from rayprobe.probes.ladder import Ladder
from rayprobe.report.ray_lines import depth_steps, leads
from rayprobe.report.style import DOTTED, INK, styled, text

_MOST_CROSSINGS = 50
_DEPTH_TICKS = 4
# The stretches of the colour scale whose thin lines stand out from each background.
_SEEN_ON_WHITE = (0.75, 0.15)
_SEEN_ON_DARK = (1.0, 0.42)


def rung_colours(taps: int, dark: bool = False) -> list[str]:
    """From light to dark through the taps, and then the network's. `dark` is for a dark page."""
    first, last = _SEEN_ON_DARK if dark else _SEEN_ON_WHITE
    return [*sample_colorscale("Viridis", np.linspace(first, last, taps).tolist()), INK]


def ray_figure(ladder: Ladder) -> go.Figure:
    figure = make_subplots(
        3, shared_xaxes=True, row_heights=[0.38, 0.38, 0.24], vertical_spacing=0.03
    )
    _add_ladders(figure, ladder)
    _add_depth(figure, ladder)
    for eps, _ in ladder.crossings[:_MOST_CROSSINGS]:
        figure.add_vline(eps, line=DOTTED)
    figure = styled(figure, 620)
    figure.update_xaxes(title="ε", row=3)
    figure.update_yaxes(title="frozen γ", zeroline=True, row=1)
    figure.update_yaxes(title="moving γ", zeroline=True, row=2)
    return figure


def _add_ladders(figure: go.Figure, ladder: Ladder) -> None:
    taps = len(ladder.rungs) - 1
    colours = rung_colours(taps)
    lines = leads(ladder)
    for row, gammas in enumerate((lines.frozen, lines.moving), 1):
        for place, rung in enumerate(ladder.rungs):
            trace = go.Scatter(
                x=lines.eps.tolist(),
                y=gammas[:, place].tolist(),
                connectgaps=True,
                name=text(rung),
                legendgroup=str(place),
                showlegend=row == 1,
                mode="lines",
                line={"color": colours[place], "width": 2.6 if place == taps else 1.4},
            )
            figure.add_trace(trace, row=row, col=1)


def _add_depth(figure: go.Figure, ladder: Ladder) -> None:
    """Where the probes never lock, it is drawn one step past the deepest."""
    taps = len(ladder.rungs) - 1
    steps = depth_steps(ladder)
    edges = [*(step.start for step in steps), float(ladder.eps[-1])]
    heights = []
    if taps:
        for step in [*steps, steps[-1]]:
            is_read = step.read_at is not None
            heights.append(float(np.nan_to_num(step.depth, nan=taps)) if is_read else None)
    line = {"shape": "hv", "color": INK}
    figure.add_trace(go.Scatter(x=edges, y=heights, name="depth", line=line), 3, 1)
    ticks = list(range(0, taps - 1, max(1, taps // _DEPTH_TICKS)))
    labels = [*map(str, ticks), "never locks"]
    figure.update_yaxes(title="depth", tickvals=[*ticks, taps], ticktext=labels, row=3)
