import warnings

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from rayprobe import ProbeData, RayprobeError, RayprobeWarning
from rayprobe_standard.probes import Logistic, Logit, NearestNeighbours
from studies import PROBE_INPUTS, analyze, tabular


def blobs(classes, present=None, rows=400, width=12):
    present = torch.tensor(present or range(classes))
    labels = present[torch.arange(rows) % len(present)]
    features = 1.2 * torch.randn(classes, width)[labels] + torch.randn(rows, width)
    return ProbeData(features, labels, torch.randn(rows, classes), 0)


def predictions(probe, data, features):
    return probe.scores(probe.fit(data), features).argmax(1)


def test_logistic_agrees_with_stock_scikit_learn():
    data = blobs(4)
    stock = LogisticRegression().fit(data.features, data.labels).predict(data.features)
    assert (predictions(Logistic(), data, data.features).numpy() == stock).mean() > 0.98


@pytest.mark.parametrize("probe", [Logistic(), NearestNeighbours()])
@pytest.mark.parametrize("present", [[1, 4], [0, 2, 3]])
def test_columns_follow_the_models_classes_when_some_are_missing(probe, present):
    data = blobs(5, present)
    scores = probe.scores(probe.fit(data), data.features)
    assert scores.isfinite().all(0).nonzero()[:, 0].tolist() == present
    assert (scores.argmax(1) == data.labels).float().mean() > 0.95


@pytest.mark.parametrize("probe", [Logistic(), Logit(), NearestNeighbours()])
def test_constant_features_give_finite_scores(probe):
    data = ProbeData(torch.ones(30, 4), torch.arange(30) % 3, torch.randn(30, 3), 0)
    assert probe.scores(probe.fit(data), data.features).isfinite().all()


def test_the_logit_probe_recovers_an_affine_head_over_all_its_classes():
    head, features, unseen = nn.Linear(20, 1000), torch.randn(200, 20), torch.randn(100, 20)
    data = ProbeData(features, torch.zeros(200).long(), head(features).detach(), 0)
    assert torch.equal(predictions(Logit(), data, unseen), head(unseen).argmax(1))


def test_knn_agrees_with_scikit_learn_wherever_the_vote_is_not_tied():
    data, unseen = blobs(3), torch.randn(200, 12)
    # A feature's unit is the geometric mean of its deviation and its range.
    unit = (data.features.std(0) * (data.features.amax(0) - data.features.amin(0))).sqrt()
    peer = KNeighborsClassifier(30).fit(data.features / unit, data.labels)
    votes = peer.predict_proba(unseen / unit)
    top = torch.tensor(votes).topk(2)
    clear = top.values[:, 0] > top.values[:, 1]
    assert torch.equal(predictions(NearestNeighbours(), data, unseen)[clear], top.indices[clear, 0])


def test_knn_gives_a_tied_vote_to_the_nearest_neighbour():
    data = ProbeData(torch.tensor([[0.0], [1.0]]), torch.tensor([0, 1]), torch.zeros(2, 2), 0)
    assert predictions(NearestNeighbours(2), data, torch.tensor([[0.4], [0.6]])).tolist() == [0, 1]


def test_a_run_records_held_out_accuracy_and_convergence():
    run = analyze(*tabular(100), probe="logistic:own_head=false")
    taps = run.info["probes"]["taps"]
    assert [tap["tap"] for tap in taps] == ["0", "1", "2", "3", "4"]
    assert all(tap["converged"] and tap["accuracy_n"] == 100 for tap in taps)
    assert taps[-1]["accuracy"] > 0.9
    with pytest.warns(RayprobeWarning, match="did not converge"):
        analyze(*tabular(), probe="logistic:max_iter=1")


def test_probes_are_cached_by_weights_data_and_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPROBE_CACHE", str(tmp_path))
    module, data, (x, labels) = tabular(4)

    def cached(probe_data=(x, labels), **settings):
        return analyze(module, data, probe_data, **settings).info["probes"]["cached"]

    assert [cached(), cached(), cached(eps_max=5)] == [False, True, True]
    assert not cached(probe="logistic:C=1")
    assert not cached((x + 0.01, labels))
    module[1] = nn.LeakyReLU(0.5)  # The same weights, in another function.
    assert not cached()
    with torch.no_grad():
        module[0].bias += 1e-5
    assert [cached(), cached()] == [False, True]


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-9] + b"\0" * 9])
def test_a_damaged_cache_is_noticed_and_refitted(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("RAYPROBE_CACHE", str(tmp_path))
    study = tabular(4)
    first = analyze(*study)
    (file,) = tmp_path.glob("probes/*")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(RayprobeWarning, match="damaged"):
        again = analyze(*study)
    assert again.rays.equals(first.rays)
    assert analyze(*study).info["probes"]["cached"]


def test_probe_inputs_that_are_also_analysed_are_left_out():
    module, (x, labels), (more, more_labels) = tabular(10)
    with pytest.warns(RayprobeWarning, match="10 probe inputs are also analysed"):
        run = analyze(module, (x, labels), (torch.cat([x, more]), torch.cat([labels, more_labels])))
    assert run.info["probes"]["fitted_on"] == PROBE_INPUTS


def test_without_probe_data_the_inputs_that_are_not_analysed_serve():
    module, _, data = tabular()
    run = analyze(module, data, probe="auto", samples=None)
    assert run.rays["sample"].nunique() == run.info["probes"]["fitted_on"] == PROBE_INPUTS // 2
    with pytest.raises(RayprobeError, match=r'probe_data=.*probe="none"'):
        analyze(module, data, probe="auto", samples="all")


def test_a_missing_class_is_reported():
    module, data, (x, labels) = tabular()
    with pytest.warns(RayprobeWarning, match=r"lacks 1 of the model's 3 classes \(1\)"):
        run = analyze(module, data, (x[labels != 1], labels[labels != 1]))
    assert (run.rays.query("prediction == 1").clean_depth == 3).all()  # The first exact tap.


def test_many_classes_or_no_labels_get_the_logit_probe(tmp_path):
    module, (x, _), (more, _) = tabular()
    assert analyze(module, x[:2], more).info["settings"]["probe"] == "logit"
    module, data, (more, labels) = tabular(4, classes=50)
    run = analyze(module, data, (more[:20], labels[:20]))
    assert run.info["settings"]["probe"] == "logit"
    assert "seldom agree with it" in run.report(tmp_path / "page.html").read_text("utf-8")


def test_restricting_keeps_the_models_class_numbers():
    module, (x, labels), (more, more_labels) = tabular(120, classes=30)
    kept = labels.bincount().topk(3).indices.sort().values
    data = x[torch.isin(labels, kept)], labels[torch.isin(labels, kept)]
    with warnings.catch_warnings(action="error"):
        run = analyze(module, data, (more, more_labels), restrict_classes=True)
    assert run.info["settings"]["probe"] == "logistic"
    assert set(run.rays.new_class.dropna()) == set(run.rays.prediction) == set(kept.tolist())
    assert set(run.ladder(0).classes) <= set(kept.tolist())
