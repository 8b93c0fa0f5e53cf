"""`rayprobe table`: several models, norms and attacks, as text, CSV and LaTeX."""

import io
import shutil
import subprocess

import pandas as pd
import pytest
import torch
from torch import nn

import rayprobe
from rayprobe import RayprobeError
from rayprobe.schema import values

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
NAMES = ("Ours_1 & 50% [ε] Müller 模型", "=baseline")
BUDGETS = {"l1": 0.3, "l2": 0.1, "linf": "8/255"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    torch.manual_seed(0)
    x = torch.rand(20, 8)
    for place, name in enumerate(NAMES):
        layer = nn.Linear(8, 3)
        layer.bias.data -= layer(x).mean(0).data
        for norm, eps in BUDGETS.items():
            settings = {"attack": ["fgsm", "pgd:steps=5"], "curve": False, "progress": False}
            out = folder / f"{place}-{norm}"
            rayprobe.evaluate(layer, x, norm=norm, at=eps, name=name, out=out, **settings)
    return folder


def test_the_csv_holds_each_runs_own_figures(runs, rayprobe_command):
    table = pd.read_csv(io.StringIO(rayprobe_command("table", runs, "--format", "csv")[1]))
    assert set(table.model) == {NAMES[0], "'=baseline"} and len(table) == 2 * 3 * 3
    ours = table[(table.model == NAMES[0]) & (table.norm == "l1")]
    own = [pd.read_csv(runs / "0-l1" / f"robust_accuracy{part}.csv") for part in ("_by_attack", "")]
    assert ours.robust.tolist() == pd.concat(own).robust.tolist()
    assert ours.attack.tolist() == ["fgsm", "pgd:steps=5", "worst case"]


def test_the_latex_and_the_text_agree_with_the_csv(runs, rayprobe_command):
    table = pd.read_csv(io.StringIO(rayprobe_command("table", runs, "--format", "csv")[1]))
    latex = rayprobe_command("table", runs, "--format", "latex")[1]
    body = [line.split(" & ") for line in latex.splitlines() if line.startswith("{")]
    cells = [float(cell.split()[0]) for line in body for cell in line[-3:]]
    by_threat = table.sort_values("norm", kind="stable")
    assert cells == pytest.approx((100 * by_threat.accuracy).tolist(), abs=0.051)
    assert "Clean & FGSM & PGD-5 & Worst case" in latex and "steps=" not in latex
    text = rayprobe_command("table", runs)[1]
    assert "L∞ 8/255" in text and text.count("worst case") == 2


def compiled(tables, folder):
    """Gives the log of pdflatex on an article that holds them."""
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    paper = "\n".join([opening, *tables, r"\end{document}"])
    (folder / "paper.tex").write_text(paper, encoding="utf-8")
    return subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder)


@needs_latex
def test_the_latex_compiles(runs, rayprobe_command, tmp_path):
    tables = [rayprobe_command("table", runs, "--format", "latex")[1]]
    tables += [file.read_text(encoding="utf-8") for file in (runs / "0-l1").glob("*.tex")]
    compiled(tables, tmp_path)
    assert (tmp_path / "paper.pdf").exists()


@needs_latex
def test_three_budgets_with_intervals_fit_across_a_page(tmp_path, rayprobe_command):
    settings = {"attack": ["fgsm", "pgd:steps=2"], "curve": False, "progress": False}
    x = torch.rand(100, 4)
    run = rayprobe.evaluate(nn.Linear(4, 2), x, at=[0.1, 0.2, 0.3], name="standard", **settings)
    table = rayprobe_command("table", run.folder, "--format", "latex")[1]
    assert b"Overfull" not in compiled([table], tmp_path)


def test_other_models_of_one_name_keep_their_own_lines_and_a_run_can_be_renamed(
    tmp_path, rayprobe_command
):
    x = torch.rand(5, 4)
    layers = {"first": nn.Linear(4, 2), "second": nn.Linear(4, 2)}
    settings = {"at": 0.1, "attack": "fgsm", "curve": False, "progress": False}
    for name, layer in layers.items():
        rayprobe.evaluate(layer, x, out=tmp_path / name, **settings)
    text = rayprobe_command("table", tmp_path)[1]
    assert "Linear (first)" in text and "Linear (second)" in text
    rayprobe.evaluate(layers["first"], x, out=tmp_path / "first", name="Ours", **settings)
    assert "\nOurs " in rayprobe_command("table", tmp_path)[1]


def test_indices_take_ranges_and_a_cut_off_budget_is_refused():
    assert values.indices("0-2, 7 9-9") == [0, 1, 2, 7, 9]
    for text in ("3-1", "1-", "-1", "a", "0-99999999999"):
        with pytest.raises(RayprobeError, match="indices"):
            values.indices(text)
    with pytest.raises(RayprobeError, match="8/255"):
        values.budget("8/")
