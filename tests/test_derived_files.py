"""What a run folder keeps beside its stages: files that are rebuilt, and rays that were added."""

import shutil

import pytest

import rayprobe
from studies import analyze, tabular

TABLES = ["rays.csv", "robust_accuracy.csv", "robust_accuracy.tex", "robust_accuracy_by_class.csv"]


def analyze_into(folder):
    module, data, _ = tabular(inputs=6)
    return analyze(module, data, attack="deepfool", at=[1], planes=None, out=folder)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return analyze_into(tmp_path_factory.mktemp("derived") / "run").folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def cut_off(folder, names):
    """Gives what each file held."""
    whole = {name: (folder / name).read_bytes() for name in names}
    for name, content in whole.items():
        (folder / name).write_bytes(content[: len(content) // 2])
    return whole


def not_as_before(folder, whole):
    return [name for name, content in whole.items() if (folder / name).read_bytes() != content]


def added_in(folder):
    return (folder / "report.html").read_text(encoding="utf-8").count('"added"]')


def test_the_same_command_rebuilds_every_derived_file(folder):
    whole = cut_off(folder, [*TABLES, "planes.json", "report.html"])
    with pytest.warns(rayprobe.RayprobeWarning, match="planes.json is damaged"):
        analyze_into(folder)
    assert not not_as_before(folder, whole)


def test_the_report_command_rebuilds_what_needs_no_model_and_keeps_edits(folder, rayprobe_command):
    edited = folder / "robust_accuracy_by_class.tex"
    edited.write_text("My own caption")
    whole = cut_off(folder, [*TABLES, "report.html"])
    status, _, errors = rayprobe_command("report", folder)
    assert status == 0 and "rays.csv was cut off" in errors
    assert not not_as_before(folder, whole) and edited.read_text() == "My own caption"


def test_added_rays_stay_until_they_are_removed(folder, rayprobe_command, tmp_path):
    rayprobe.load(folder).report(rays=[(0, "mfgm"), (1, "gaussian")])
    run = analyze_into(folder)
    assert added_in(folder) == 2 and added_in(run.save(tmp_path / "copy")) == 2
    assert rayprobe_command("report", folder, "--reset-rays", "--ray", "2:mfgm")[0] == 0
    assert added_in(folder) == 1

    cut_off(folder, ["added-rays.json"])
    status, _, errors = rayprobe_command("report", folder)
    assert status == 0 and "added-rays.json is damaged" in errors and added_in(folder) == 0
