"""What a notebook shows, and the tutorial."""

import re
from pathlib import Path

import pytest
import torch

import rayprobe
from networks import linear
from studies import analyze, tabular

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]

TUTORIAL = Path(__file__).parent.parent / "docs" / "tutorial.ipynb"


def cells(result):
    """Of its first table, by row."""
    table = result._repr_html_().partition("</table>")[0]
    rows = [row.partition("</tr>")[0] for row in table.split("<tr")[1:]]
    return [re.findall(r"<t[hd]>(.*?)</t[hd]>", row) for row in rows]


def test_each_result_shows_a_short_table():
    module = linear([[1, 0], [0, 0]], [0, 0])
    x = torch.stack([torch.arange(1.0, 101), torch.zeros(100)], 1)
    u = -torch.eye(2)[[0] * 100]
    head, first, *others = cells(rayprobe.margin(module, x, u, eps_max=200))
    assert dict(zip(head, first, strict=True)) == {
        "prediction": "0",
        "distance": "1",
        "new_class": "1",
        "status": "crossed",
        "guarantee": "proved",
    }
    assert len(others) <= 20
    assert cells(rayprobe.nearest(module, x[:2]))[2] == ["2", "1"]
    assert cells(rayprobe.certify(module, x[:2]))[0][:2] == ["prediction", "radius"]
    assert cells(rayprobe.verify(module, x))[1] == ["True", "True", "False"]
    assert cells(rayprobe.pieces(module, x[:1], u[:1], 3)[0])[-1] == ["3", "1"]
    assert cells(rayprobe.plane(module, x[0], torch.ones(2), rays=8))[0][0] == "angle"


def test_a_run_and_a_comparison_show_their_tables_and_keep_text_as_text():
    module, data, _ = tabular(8)
    runs = [analyze(module, data, at=0.5, name=name) for name in ("<b>first", "second")]
    assert {row[0] for row in cells(runs[0])} == {
        "direction",
        "nearest boundary",
        "mfgm",
        "gaussian",
    }
    assert [row[0] for row in cells(rayprobe.compare(*runs))] == [
        "model",
        "&lt;b&gt;first",
        "second",
    ]
    assert "<b>first" not in runs[0]._repr_html_()
    assert cells(runs[0].ladder(0))[0] == ["eps", "class", "network"]


def test_the_tutorial_runs(test_data, tmp_path):
    pytest.importorskip("timm")
    nbclient = pytest.importorskip("nbclient")
    notebook = pytest.importorskip("nbformat").read(TUTORIAL, 4)
    notebook.cells[1].source = f"PHOTOS = {str(test_data / 'imagenette')!r}\nSAMPLES = 2"
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "severity 5" in shown and "<iframe" in shown and "1/255" in shown
    assert "Clean & FGSM & Strong & Worst case" in (tmp_path / "table.tex").read_text("utf-8")
