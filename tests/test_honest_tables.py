"""A table counts the right inputs, and carries its attack and its doubts wherever it goes."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, linear_nearest, mlp
from published import published
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.results.doubts.of_inputs import NO_LABELS
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


def evaluate(*arguments, **settings):
    return rayprobe.evaluate(*arguments, **{"samples": "all", "progress": False} | settings)


def everywhere(run):
    """The terminal's summary, the report, the CSV and the LaTeX, each on one line."""
    files = [run.report(), run.folder / "robust_accuracy.csv", run.folder / "robust_accuracy.tex"]
    page, *tables = (file.read_text(encoding="utf-8") for file in files)
    page = page[page.index("<main") : page.index("</main>")]
    return [" ".join(text.split()) for text in (run.summary(), page, *tables)]


def balanced(features=20, classes=3, inputs=30):
    layer, x = nn.Linear(features, classes), torch.rand(inputs, features) / 2 + 0.25
    layer.bias.data -= layer(x).mean(0).data
    return layer, x


def test_every_table_says_what_is_left_out_what_produced_it_and_any_doubt():
    module, data, probe_data = tabular()
    model = rayprobe.Model(module, doubts=["It is untrained."])
    data[0][0] = torch.nan
    run = analyze(model, data, probe_data, at=[0.1])
    names = "robust_accuracy robust_accuracy_by_class accuracy by_direction by_class depth "
    names += "nearest_by_class direction_pairs tap_crossings first_loss formation"
    comparison = rayprobe.compare(run, run)
    of_comparisons = "by_direction by_class accuracy robust_accuracy depth series"
    for table in [*map(run.table, names.split()), *map(comparison.table, of_comparisons.split())]:
        assert table.left_out.max() >= 1 and {"n", "inputs", "rays"} & set(table)
        assert set(table.attack) == {"best + rays along mfgm and gaussian"}
        assert all(text.startswith("It is untrained.") for text in table.doubts)
    assert all("It is untrained." in text for text in everywhere(run))


def test_an_attack_that_finds_nothing_is_not_credited_with_the_flips_of_others():
    def nothing(x, context):
        return torch.full_like(x, torch.nan)

    run = evaluate(*balanced(), norm="linf", at=0.3, attack=nothing)
    (row,) = run.table("robust_accuracy").itertuples()
    assert (row.robust, row.attack) == (0, "nothing + deepfool + rays along gaussian")
    summary, page, _, latex = everywhere(run)
    assert "Near 30 inputs, the others found a flip that <code>nothing</code> missed" in page
    for text in (summary, latex):
        assert "Near 30 inputs, the others found a flip that nothing missed" in text
    assert not any("masked" in text for text in (summary, latex))


def test_single_draws_of_a_random_model_give_no_robust_accuracy():
    layer, x = balanced()
    noisy = Apply(lambda x, layer: layer(x + 0.3 * torch.randn_like(x)), layer)
    with pytest.raises(RayprobeError, match="lucky draw"):
        analyze(noisy, x, at=0.1)
    run = analyze(noisy, x[:6], directions=["mfgm"], attack="deepfool")
    for name in ("robust_accuracy", "accuracy"):
        with pytest.raises(RayprobeError, match="lucky draw"):
            run.table(name)
    assert "accuracy" not in run.figures() and run.report().exists()
    assert "random" in run.table("by_direction").doubts[0]


def fixed_budget_fgsm(x, context):
    weights = -nn.functional.one_hot(context.prediction, context.logits.shape[1]).to(x)
    return context.budgets[0] * context.gradient(x, weights).sign()


@pytest.mark.parametrize(
    "settings",
    [{"target": 1, "at": 0.1}, {"norm": "linf", "at": 0.001, "attack": fixed_budget_fgsm}],
    ids=["target", "fixed budget"],
)
def test_a_linear_model_is_never_said_to_mask_its_gradients(settings):
    run = evaluate(*balanced(), **settings)
    assert run.table("robust_accuracy").doubts[0] == NO_LABELS
    assert not any("masked" in text for text in everywhere(run))


def test_a_table_without_labels_says_so_and_names_its_units():
    run = evaluate(*balanced(), at=0.1, scale="std", curve=False)
    summary, page, _, latex = everywhere(run)
    for text in (summary, page, latex, run.table("robust_accuracy").doubts[0]):
        assert "own class counts as correct" in text
    assert "each in its standard deviations. Values stay within [0, 1]." in latex
    assert "so it has no curve" in page


def test_the_chart_of_accuracy_ends_soon_after_the_last_flip():
    run = evaluate(*balanced(), norm="linf", at=0.01)
    ends = [max(trace.x) for trace in run.figures()["accuracy"].data]
    assert run.rays.eps_max.max() > 10 and max(ends) < 3  # No clipped change is larger than 1.


def test_masking_that_the_attack_allowed_for_is_named_as_such(test_data):
    module, x, labels = published(test_data, "madry_tiny", 20)
    run = evaluate(module, (x, labels), at=2)
    for text in everywhere(run):
        assert "gradients are masked" in text and "also searched without them" in text
        assert "probably less robust" not in text


ROUNDING = """
import torch

class Rounding(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2, bias=False)
        self.weight.data = torch.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]])

    def forward(self, x):
        return super().forward((4 * x).round() / 4 + 0.02 * x)
"""


def test_a_doubt_is_in_the_csv_and_an_unresolved_one_fails_the_check(tmp_path, rayprobe_command):
    (tmp_path / "net.py").write_text(ROUNDING)
    np.savez(tmp_path / "data.npz", x=np.tile(np.float32([[1, 1, 0, 0], [0, 0, 1, 1]]), (3, 1)))
    command = ["evaluate", "--plugin", "torch", "--model", f"{tmp_path / 'net.py'}:Rounding"]
    command += ["--data", tmp_path / "data.npz", "--at", 0.01, "--fail-under", 0.5, "--quiet"]
    command += ["--accept", "no-labels", "--accept", "no-weights", "--format", "csv", "--out"]
    status, table, errors = rayprobe_command(*command, tmp_path / "weak", "--attack", "best")
    assert status == 1 and "gradients look masked" in table and "fails the check" in errors
    status, table, _ = rayprobe_command(*command, tmp_path / "strong")
    assert status == 0 and "gradients are masked" in table and "No --weights were given" in table


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, "autocast"])
def test_an_attack_in_half_precision_is_refused(dtype):
    layer, x = balanced()

    def in_autocast(x, layer):
        with torch.autocast("cpu", torch.bfloat16):
            return layer(x).float()

    module = Apply(in_autocast, layer) if dtype == "autocast" else layer.to(dtype)
    for refused in (lambda: evaluate(module, x, at=0.1), lambda: rayprobe.nearest(module, x)):
        with pytest.raises(RayprobeError, match="Give it in float32"):
            refused()


@pytest.mark.parametrize("attack", ["strong", "best", "deepfool", "ddn"])
def test_one_nan_in_a_gradient_makes_no_input_robust(attack):
    layer, x = balanced(50, inputs=12)
    x[:, 0], layer.weight.data[:, 0] = 0, 0
    module = Apply(lambda x, layer: layer(torch.cat([x[:, :1].sqrt(), x[:, 1:]], 1)), layer)
    run = evaluate(module, x, at=1.2 * float(linear_nearest(layer, x)[0].max()), attack=attack)
    assert run.table("robust_accuracy").loc[0, ["robust", "failed"]].tolist() == [0, 0]
    assert "gradient" in run.summary() and "NaN" in run.summary()


def test_an_attack_that_should_have_found_a_flip_fails_its_inputs():
    def stalls(x, context):
        return torch.full_like(x, torch.nan)

    stalls.minimises = True

    # The gradient points the wrong way, and no random ray meets the other class.
    def far_corner(x):
        rival = 100 * (x.amin(1, keepdim=True) - 0.9).relu() - 1e-3 * x.sum(1, True)
        return torch.cat([1 + 0 * rival, rival], 1)

    module = Apply(far_corner)
    x = torch.cat([torch.full((3, 30), 0.2), torch.ones(1, 30)])
    (row,) = evaluate(module, x, at=0.01, attack=stalls).table("robust_accuracy").itertuples()
    assert (row.n, row.failed, row.robust) == (4, 3, 1)


def test_rows_that_cannot_be_read_leave_n_and_a_row_that_fails_the_model_stays(tmp_path):
    def fussy(x):
        if (x == 0.75).any():
            raise ValueError("not this one")
        return x

    rows = "0.9,0.1,0\n0.1,0.9,1\n" * 4 + ",0.5,0\n" * 2 + "0.75,0.1,0\n"
    (tmp_path / "rows.csv").write_text("a,b,label\n" + rows)
    run = evaluate(Apply(fussy), tmp_path / "rows.csv", at=0.01, attack="best")
    table = pd.read_csv(run.folder / "robust_accuracy.csv")
    assert table.loc[0, ["n", "left_out", "failed", "robust"]].tolist() == [9, 2, 1, 8]
    summary, page, _, latex = everywhere(run)
    for text in (summary, page, latex):
        assert "left out: 2 unreadable or not finite" in text and "failed on 1" in text


def test_rows_without_a_label_never_raise_a_labelled_accuracy():
    module, x = linear([[1], [-1], [0]], [0, 0, -9]), torch.tensor([[1.0], [1], [1], [1]])
    run = evaluate(module, (x, torch.tensor([0, 1, -1, -1])), at=0.1, clip=False)
    (row,) = run.table("robust_accuracy").itertuples()
    assert (row.n, row.left_out, row.accuracy) == (2, 2, 0.5)
    assert set(run.table("accuracy").query("eps == 0").accuracy) == {0.5}


def test_labels_of_minus_and_plus_one_are_refused():
    module, x = linear([[1], [-1]], [0, 0]), torch.tensor([[1.0], [-1], [2], [-2]])
    with pytest.raises(RayprobeError, match="0 and 1"):
        evaluate(module, (x, torch.tensor([-1, 1, -1, 1])), clip=False)


def test_rays_that_no_probe_can_read_are_told_from_those_that_it_gets_wrong():
    module, x = mlp(12, 40, 40, 3), torch.randn(700, 12)
    module[-1].bias.data -= module(x).mean(0).data
    settings = {"directions": ["mfgm"], "attack": None, "probe": "logit", "taps": ["0", "1"]}
    run = analyze(module, x[:60], x[60:], **settings)
    rays = run.rays.query("status == 'crossed'")
    is_readable = rays[["reads_0", "reads_1"]].to_numpy() >= 0.6
    is_right = rays[["crossing_0", "crossing_1"]].to_numpy() > 0
    (row,) = run.table("first_loss").itertuples()
    assert row.unreadable == (~is_readable.any(1)).mean()
    assert row.wrong_at_start == (is_readable.any(1) & ~(is_readable & is_right).any(1)).mean() > 0


def test_deepfool_warns_where_it_has_plainly_overshot_and_nowhere_else(recwarn):
    rayprobe.nearest(*balanced(), "deepfool")
    assert not [one for one in recwarn if "overshot" in str(one.message)]
    with pytest.warns(RayprobeWarning, match="DeepFool has overshot"):
        found = rayprobe.nearest(Apply(twisted), torch.zeros(1, 2), "deepfool")
    assert found.distance > 2 * rayprobe.nearest(Apply(twisted), torch.zeros(1, 2)).distance


def twisted(x):
    """At 0 the gradient is slight, and nearly parallel to a boundary that is 1 away."""
    first, second = x[:, :1], x[:, 1:]
    rival = 0.01 * first + 0.001 * second + 2 * (second - 0.5).relu() - 1
    return torch.cat([0 * first, rival], 1)


def test_an_unclipped_curve_says_so_wherever_it_is_shown():
    run = analyze(*balanced(), at=0.1)
    assert "not clipped" in run.figures()["accuracy"].layout.xaxis.title.text
    assert set(run.table("accuracy").domain) == {"unclipped"}
    assert all("not clipped" in text or "unclipped" in text for text in everywhere(run))
