"""The methods paragraph, its references, and the figure: all as a paper would take them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply
from rayprobe import RayprobeError
from rayprobe.common.references import Reference
from studies import analyze, tabular

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]

OWN = '@misc{own:2020, author = "Ada Lovelace and Babbage, Charles", year = 2020, title = {Notes}}'


def evaluate(module=None, **settings):
    usual, data, _ = tabular(8)
    settings = {"at": 0.1, "clip": False, "progress": False} | settings
    return rayprobe.evaluate(module or usual, data, **settings)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    module, data, probe_data = tabular(8)
    noisy = nn.Sequential(Apply(lambda x: x + 0.1 * torch.randn_like(x)), module)
    pictures = torch.rand(6, 1, 32, 32)
    flat = nn.Sequential(nn.Flatten(), nn.Linear(1024, 2))
    kinds = {"corruptions": "cifar-10-c", "curve": False, "progress": False}
    return {
        "pgd": evaluate(attack="pgd:steps=7", name="Ours_1 & 50%", out=folder / "pgd"),
        "certified": evaluate(certify=True, certify_work=0, seed=3, out=folder / "certified"),
        "smoothed": evaluate(smoothing=0.2, at=None, most_draws=200, out=folder / "smoothed"),
        "random": evaluate(noisy, attack="fgsm", audit=False, out=folder / "random"),
        "layers": analyze(module, data, probe_data, out=folder / "layers"),
        "stress": rayprobe.stress(flat, pictures, **kinds, out=folder / "stress"),
    }


def cited(run):
    return {re.sub(r"\d.*", "", key) for key in re.findall(r"@\w+\{(.+),", run.bibtex())}


@pytest.mark.parametrize(
    ("name", "authors"),
    [
        ("pgd", "madry moosavi"),
        ("certified", "moosavi zhang"),
        ("smoothed", "cohen salman"),
        ("random", "goodfellow athalye"),
        ("layers", "moosavi gouda alain baldock"),
        ("stress", "hendrycks"),
    ],
)
def test_it_cites_just_what_ran(runs, name, authors):
    run = runs[name]
    assert cited(run) == {"rayprobe", "clopper", *authors.split()}
    assert (run.folder / "methods.txt").read_text(encoding="utf-8").strip() == run.methods()
    assert (run.folder / "references.bib").read_text(encoding="utf-8").strip() == run.bibtex()


def test_it_states_the_runs_own_settings_and_doubts(runs):
    text = runs["pgd"].methods()
    assert "Ours_1 & 50%" in text and "all 8 inputs" in text and "ε = 0.1." in text
    assert (
        "PGD-7 (Madry et al. 2018), with steps = 7, step size = 0.357143 and restarts = 1" in text
    )
    assert "seed was 0" in text and torch.__version__.partition("+")[0] in text
    assert "seed was 3" in runs["certified"].methods()
    assert "σ = 0.2" in runs["smoothed"].methods() and "up to 200" in runs["smoothed"].methods()
    for run in runs.values():
        assert all(doubt.text in run.methods() for doubt in run.doubts)


def test_a_plugin_gives_its_own_reference():
    def onwards(x, context):
        return torch.ones_like(x)

    module, data, _ = tabular(4)
    onwards.citation = OWN
    run = analyze(module, data, directions=[onwards], attack=None)
    assert "onwards (Lovelace and Babbage 2020)" in run.methods() and OWN in run.bibtex()
    assert r"onwards~\cite{own:2020}" in run.methods("latex")
    with pytest.raises(RayprobeError, match="BibTeX entry"):
        Reference("Lovelace 1843")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_of_an_earlier_format_has_methods(version):
    folder = Path(__file__).parent / "fixtures" / f"format-{version}"
    for info in folder.rglob("run.json"):
        assert "with rayprobe 0." in rayprobe.load(info.parent).methods()


def test_the_figure_has_the_tables_figures(runs):
    run = runs["certified"]
    attacked, certified = re.findall(r"coordinates \{(.*?)\}", run.latex_figure())
    points = [tuple(map(float, pair)) for pair in re.findall(r"\((.+?),(.+?)\)", attacked)]
    for eps, share in points:
        near = run.table("robust_accuracy", at=[0.999 * eps, 1.001 * eps]).accuracy
        assert 100 * near.min() - 0.01 <= share <= 100 * near.max() + 0.01
    assert len(points) > 8 and certified.startswith("(0,100.00)")
    with pytest.raises(RayprobeError, match="no curve"):
        runs["random"].latex_figure()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_all_of_it_compiles_with_its_references(runs, tmp_path, rayprobe_command):
    files = [file for run in runs.values() for file in sorted(run.folder.glob("*.tex"))]
    both = rayprobe_command("figure", runs["pgd"].folder, runs["smoothed"].folder)[1]
    body = [f"\\input{{{file.as_posix()}}}\\clearpage" for file in files]
    entries = {entry for run in runs.values() for entry in run.bibtex().split("\n\n")}
    (tmp_path / "all.bib").write_text("\n\n".join(entries), encoding="utf-8")
    opening = r"\documentclass{article}\usepackage{booktabs,pgfplots}\begin{document}"
    closing = r"\bibliographystyle{plain}\bibliography{all}\end{document}"
    (tmp_path / "paper.tex").write_text(
        "\n".join([opening, *body, both, closing]), encoding="utf-8"
    )

    latex = ["pdflatex", "-halt-on-error", "paper"]
    logs = [
        subprocess.check_output(command, cwd=tmp_path).decode(errors="replace")
        for command in (latex, ["bibtex", "paper"], latex, latex)
    ]
    assert "Warning--" not in logs[1] and "undefined" not in logs[3]
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(entries)
    assert "Umathcode" not in "".join(file.read_text(encoding="utf-8") for file in files)
