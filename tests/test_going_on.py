"""A run that is stopped, limited in time or grown ends as an undisturbed one does."""

from datetime import timedelta

import pandas as pd
import pytest

import rayprobe
from rayprobe import RayprobeError
from rayprobe.runs.execution import deadline
from rayprobe.runs.execution.ledger import Ledger
from rayprobe.schema import values
from rayprobe.schema.records import Stage
from studies import analyze, tabular

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks", "without_pages"),
]
QUICK = {"attack": "best:steps=4", "eps_max": "auto"}


def assert_same_rows(first, second):
    """Other batches round otherwise, and a proof's reach past the margin depends on its batch."""
    rows = [run.rays.drop(columns="proved_to") for run in (first, second)]
    pd.testing.assert_frame_equal(*rows, rtol=1e-3, atol=1e-4)


@pytest.fixture
def written(monkeypatch):
    """The stage and the samples of every part that is stored."""
    parts = []
    write = Ledger.write

    def noting(self, stage, number, part):
        write(self, stage, number, part)
        parts.append((stage, part.samples))

    monkeypatch.setattr(Ledger, "write", noting)
    return parts


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("2m", 120), ("1h30m", 5400), ("1.5 min", 90), ("45", 45), (timedelta(1), 86400)],
)
def test_a_length_of_time_is_read(given, seconds):
    assert values.DURATION.checked("time", given) == seconds


@pytest.mark.parametrize("given", ["", "soon", "0s", -1, "2d", "1..2m", "inf"])
def test_anything_else_is_no_length_of_time(given):
    with pytest.raises(RayprobeError, match="90s, 2m"):
        analyze(*tabular(), time=given)


def test_a_run_stopped_in_each_stage_ends_with_the_same_rows(tmp_path, monkeypatch):
    study = tabular(12)
    settings = QUICK | {"directions": ["gaussian", "nearest"], "certify": True, "certify_work": 0}
    write = Ledger.write
    for fatal in Stage:

        def dying(self, step, number, part, fatal=fatal):
            if step.stage is fatal and number == 1:
                raise SystemExit
            write(self, step, number, part)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Ledger, "write", dying)
            analyze(*study, out=tmp_path, **settings)
        assert "partial" in rayprobe.load(tmp_path).summary()
    assert_same_rows(analyze(*study, out=tmp_path, **settings), analyze(*study, **settings))


def test_a_run_with_a_time_limit_is_a_fair_sample_and_goes_on(tmp_path, written, monkeypatch):
    monkeypatch.setattr(deadline, "monotonic", lambda: len(written))  # Each part takes a second.
    study = tabular(140)
    first = analyze(*study, out=tmp_path, time="5s", **QUICK)
    assert not first.complete and "partial" in first.summary()
    assert_same_rows(first, analyze(*study, samples=128, **QUICK))
    assert first.table("by_direction").median_low.notna().all()

    # However short the time, each attempt adds something.
    attempts = (analyze(*study, out=tmp_path, time=0.1, **QUICK) for _ in range(12))
    last = next(run for run in attempts if run.complete)
    assert_same_rows(last, analyze(*study, **QUICK))


@pytest.mark.parametrize(("option", "few", "more"), [("samples", 3, 40), ("per_class", 1, 5)])
def test_a_folder_grows_by_the_new_inputs_alone(option, few, more, tmp_path, written):
    study = tabular(60)
    settings = QUICK | {"samples": None, "planes": 1}
    held = set(analyze(*study, out=tmp_path, **settings | {option: few}).rays["sample"])
    written.clear()
    grown = analyze(*study, out=tmp_path, **settings | {option: more})
    measured = {sample for _, samples in written for sample in samples}
    assert grown.complete and measured == set(grown.rays["sample"]) - held
    assert_same_rows(grown, analyze(*study, **settings | {option: more}))
    with pytest.raises(RayprobeError, match="can only grow"):
        analyze(*study, out=tmp_path, **settings | {option: few})


def test_growing_into_the_probes_inputs_fits_them_again(tmp_path):
    module, data, _ = tabular(80)
    settings = {"attack": None, "probe": "logistic"}
    analyze(module, data, samples=20, out=tmp_path, **settings)
    grown = analyze(module, data, samples=60, out=tmp_path, **settings)
    assert grown.info["probes"]["fitted_on"] == 20
    assert_same_rows(grown, analyze(module, data, samples=60, **settings))


def test_saving_never_replaces_a_larger_run(tmp_path):
    study = tabular()[:2]
    analyze(*study, attack=None, out=tmp_path)
    with pytest.raises(RayprobeError, match="work that this one lacks"):
        analyze(*study, attack=None, samples=5).save(tmp_path)


def test_margins_are_shown_before_the_nearest_boundary(capsys):
    run = analyze(*tabular()[:2], progress=True, **QUICK)
    shown = capsys.readouterr().err
    median = run.rays.query("direction == 'mfgm'").margin.median()
    assert 0 <= shown.index(f"mfgm: median margin {median:.3g}") < shown.index("nearest boundary")
