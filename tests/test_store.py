import errno
import io
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import torch

import rayprobe
from rayprobe import RayprobeError, RayprobeWarning
from studies import analyze, command, tabular

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def finished(tmp_path):
    """A run of three chunks, and the function that made it."""
    study = tabular(260)

    def again(**settings):
        return analyze(*study, **{"out": tmp_path / "run", "directions": ["gaussian"]} | settings)

    return again().folder, again


def stamps(folder):
    """When each part of each stage was written."""
    return {
        f"{path.parent.name}/{path.stem}": path.stat().st_mtime_ns
        for path in folder.glob("stages/*/*.npz")
    }


def test_a_saved_run_loads_whole(tmp_path):
    run = analyze(*tabular())
    loaded = rayprobe.load(run.save(tmp_path / "run"))
    assert loaded.rays.equals(run.rays) and loaded.summary() == run.summary()
    assert np.array_equal(loaded.ladder(3, "gaussian").moving, run.ladder(3, "gaussian").moving)
    table = pd.read_csv(tmp_path / "run" / "rays.csv")
    assert np.allclose(table.margin, run.rays.margin, rtol=1e-14) and list(table) == list(run.rays)
    assert (tmp_path / "run" / "report.html").exists()
    with pytest.raises(RayprobeError, match="seed: 0 there, 1 now"):
        analyze(*tabular(), seed=1).save(tmp_path / "run")


def test_run_json_is_strict_even_where_medians_are_censored(tmp_path):
    analyze(*tabular(), eps_max=1e-3, out=tmp_path)
    info = json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    assert info["summary"]["directions"][0]["median"] == "inf"


@pytest.mark.parametrize(
    "name", ["format-1", "format-2/analysis", "format-2/evaluation", "format-2/table"]
)
def test_a_run_in_an_earlier_format_opens_whole_and_claims_no_proof(name, tmp_path):
    run = rayprobe.load(shutil.copytree(FIXTURES / name, tmp_path / "run"))
    stored = pd.read_csv(FIXTURES / name / "rays.csv")
    read = pd.read_csv(io.StringIO(run.rays.to_csv(index=False)))
    about_proofs = ["guarantee", "proved_to", "crossings_proved"]
    kept = stored.columns.drop(about_proofs)
    pd.testing.assert_frame_equal(read[kept], stored[kept], rtol=1e-12)
    assert read.guarantee.equals(stored.guarantee.replace("proved", "bracketed"))
    assert run.complete and not run.rays.proved_to.any() and not run.rays.crossings_proved.any()

    for ray in run.rays.query("status == 'crossed' and target.isna()").itertuples():
        ladder = run.ladder(ray.sample, ray.direction, ray.draw)
        assert ladder.crossings[0] == (ray.margin, ray.new_class)
    assert "Ray explorer" in run.report().read_text(encoding="utf-8")
    assert (rayprobe.compare(run, run).table().ratio.dropna() == 1).all()
    assert rayprobe.load(run.save(tmp_path / "copy")).rays.equals(run.rays)


def test_a_run_in_format_3_opens_whole(tmp_path):
    run = rayprobe.load(shutil.copytree(FIXTURES / "format-3", tmp_path / "run"))
    stored = pd.read_csv(FIXTURES / "format-3" / "rays.csv")
    read = pd.read_csv(io.StringIO(run.rays.to_csv(index=False)))
    pd.testing.assert_frame_equal(read[stored.columns], stored, rtol=1e-12)
    assert run.complete and run.ladder(0, "mfgm").crossings and run.report().exists()
    files = {"growth": "moved", "inputs": "signed_margin", "robust_accuracy": "certified"}
    for name, column in files.items():
        stored = pd.read_csv(FIXTURES / "format-3" / f"{name}.csv")
        assert run.table(name)[column].tolist() == pytest.approx(stored[column].tolist())
    assert len(run.table("by_attack")) == 2 and len(run.adversarial(20)[0]) == 4


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("stress", ["breaking_points", "corruption_accuracy", "growth"]),
        ("two-rounds", ["inputs", "robust_accuracy"]),
        ("smoothing", ["inputs", "robust_accuracy"]),
    ],
)
def test_a_run_in_format_4_opens_whole(name, tables, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-4" / name, tmp_path / "run")
    run = rayprobe.load(folder)
    for table in tables:
        stored = pd.read_csv(folder / f"{table}.csv")
        read = pd.read_csv(io.StringIO(run.table(table).to_csv(index=False)))
        figures = stored.select_dtypes("number").columns
        pd.testing.assert_frame_equal(read[figures], stored[figures], rtol=1e-12)
    assert run.complete and run.report().exists()


def test_a_run_in_format_2_keeps_its_points_planes_and_counts():
    folder = FIXTURES / "format-2" / "evaluation"
    evaluation = rayprobe.load(folder)
    stored = pd.read_csv(folder / "robust_accuracy.csv")
    assert evaluation.table("robust_accuracy").robust.tolist() == stored.robust.tolist()
    for quantise in (False, True):
        samples, points = evaluation.adversarial(1000, quantise)
        assert len(samples) == len(points) == stored.n[0]

    folder = FIXTURES / "format-2" / "analysis"
    for plane in json.loads((folder / "planes.json").read_text())["planes"]:
        found = rayprobe.load(folder).plane(plane["sample"], plane["direction"], plane["draw"])
        assert len(found.rays) == len(plane["rays"])
        assert "proved" not in {ray.guarantee for ray in found.rays}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 5}', "newer rayprobe"), ('{"format": 1', "damaged"), ("[]", "not written by")],
)
def test_a_foreign_run_json_is_named_and_left_alone(tmp_path, content, message):
    (tmp_path / "run.json").write_text(content)
    for attempt in (lambda: rayprobe.load(tmp_path), lambda: analyze(*tabular(), out=tmp_path)):
        with pytest.raises(RayprobeError, match=message):
            attempt()
    assert (tmp_path / "run.json").read_text() == content


def test_a_users_own_table_is_not_overwritten(tmp_path):
    (tmp_path / "rays.csv").write_text("mine")
    with pytest.raises(RayprobeError, match=r"holds rays\.csv"):
        analyze(*tabular(), out=tmp_path)


def test_other_settings_and_a_second_process_are_refused(finished):
    folder, again = finished
    with pytest.raises(RayprobeError, match=r"eps max: 20\.0 there, 9\.0 now"):
        again(eps_max=9)
    with filelock.FileLock(folder / ".lock"), pytest.raises(RayprobeError, match="Another process"):
        again()


def test_a_changed_function_or_model_under_the_same_name_is_refused(tmp_path):
    module, data, _ = tabular()

    def along(axis):
        return lambda x, context: torch.eye(6)[axis].expand_as(x)

    analyze(module, data, directions=[along(0)], out=tmp_path)
    with pytest.raises(RayprobeError, match="its code, version or options have changed"):
        analyze(module, data, directions=[along(1)], out=tmp_path)
    module[1] = torch.nn.LeakyReLU(0.5)
    with pytest.raises(RayprobeError, match="operations"):
        analyze(module, data, directions=[along(0)], out=tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: content[: len(content) // 2],
        lambda content, other: content[:9000] + bytes([content[9000] ^ 1]) + content[9001:],
        lambda content, other: other,
    ],
)
def test_only_a_damaged_chunk_is_recomputed(finished, damage):
    folder, again = finished
    table, before = pd.read_csv(folder / "rays.csv"), stamps(folder)
    first, second = (folder / "stages" / "margins" / name for name in ("00000.npz", "00001.npz"))
    second.write_bytes(damage(second.read_bytes(), first.read_bytes()))
    with pytest.warns(RayprobeWarning, match="00001.npz is damaged"):
        assert not rayprobe.load(folder).complete
        again()
    # The chunk is now attacked without the rest of its pool, in batches that round otherwise.
    pd.testing.assert_frame_equal(pd.read_csv(folder / "rays.csv"), table, rtol=1e-3)
    rewritten = [name for name, stamp in stamps(folder).items() if stamp != before[name]]
    assert {Path(name).name for name in rewritten} == {second.stem}


def test_a_full_disk_loses_nothing(finished, tmp_path, monkeypatch):
    folder, again = finished
    other, real = tmp_path / "other", os.fsync

    def filling(descriptor):
        if (other / "stages" / "margins" / "00000.npz").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RayprobeError, match="No space left"):
        patch.setattr(os, "fsync", filling)
        again(out=other)
    assert [name for name in stamps(other) if "inputs" not in name] == ["margins/00000"]
    partial = rayprobe.load(other)
    assert "Of its 260 inputs, 128 have their margins" in partial.summary()
    assert "This run is partial" in partial.report().read_text(encoding="utf-8")
    again(out=other)
    assert (other / "rays.csv").read_bytes() == (folder / "rays.csv").read_bytes()


def test_a_run_with_no_chunk_yet_has_a_report(finished):
    folder, _ = finished
    shutil.rmtree(folder / "stages")
    assert "Of its 260 inputs, 0 have" in rayprobe.load(folder).report().read_text(encoding="utf-8")


def test_an_interrupted_then_killed_run_resumes_to_the_same_table(tmp_path, rayprobe_command):
    arguments = ["analyze", "--plugin", "lenet_mnist", "--indices", "0-149", "--planes", 0]
    arguments += ["--attack", "deepfool", "--direction", "mfgm", "--eps-max", 3]
    arguments += ["--probe-samples", 200, "--tap", "linear*", "--out"]
    broken = tmp_path / "broken"
    for stage, stop, status in (("margins", signal.SIGINT, 130), ("layers", signal.SIGKILL, -9)):
        with subprocess.Popen(
            command(*arguments, broken),
            # A shell's background job would otherwise pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while f"{stage}/00000" not in stamps(broken) and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(stop)
        assert process.returncode == status and not (broken / "rays.csv").exists()
    assert "This run is partial" in rayprobe_command("report", broken)[1]
    kept = stamps(broken)["margins/00000"]
    for folder in (broken, tmp_path / "whole"):
        assert rayprobe_command(*arguments, folder)[0] == 0
    assert stamps(broken)["margins/00000"] == kept
    assert (broken / "rays.csv").read_bytes() == (tmp_path / "whole" / "rays.csv").read_bytes()


def test_plugins_that_behave_otherwise_though_their_code_is_the_same_are_refused(
    tmp_path, monkeypatch
):
    def along(x, context):
        return torch.eye(6)[int(os.environ["AXIS"])].expand_as(x)

    def first(activation):
        return activation[:, : int(os.environ["FEATURES"])]

    def run(axis, features):
        monkeypatch.setenv("AXIS", axis)
        monkeypatch.setenv("FEATURES", features)
        return analyze(*tabular(), directions=[along], features=first, out=tmp_path)

    assert run("0", "9").complete
    with pytest.raises(RayprobeError, match="other rays"):
        run("1", "9")
    shutil.rmtree(tmp_path / "stages")
    with pytest.raises(RayprobeError, match="other scores"):
        run("0", "1")


def test_changed_features_under_the_same_name_are_refused(tmp_path):
    def first(count):
        return lambda activation: activation[:, :count]

    analyze(*tabular(), features=first(9), out=tmp_path)
    analyze(*tabular(), features=first(9), out=tmp_path)
    with pytest.raises(RayprobeError, match="its code, version or options have changed"):
        analyze(*tabular(), features=first(1), out=tmp_path)
