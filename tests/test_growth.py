"""Growth by layer, on networks whose amplification is known."""

import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, mlp
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
WIDTH = 400


def planted(factor):
    """Its second layer stretches the one feature that decides, and that clean inputs hardly use."""
    turn = nn.init.orthogonal_(torch.empty(WIDTH, WIDTH))
    stretch = torch.eye(WIDTH)
    stretch[0, 0] = factor
    layers = [linear(weight, torch.zeros(WIDTH)) for weight in (turn, stretch @ turn.T, 7 * turn)]
    head = linear(torch.stack([turn[:, 0], -turn[:, 0]]), [0, 0])
    x = torch.randn(10, WIDTH)
    x[:, 0] *= 0.01
    return nn.Sequential(*layers, head), x


def test_a_planted_amplifier_is_found_with_its_factor_from_ten_inputs_without_labels():
    run = analyze(*planted(12), attack=None)
    table = run.table("growth").query("direction == 'mfgm'").set_index("tap")
    assert table.growth[["0", "1", "2"]].tolist() == pytest.approx([1, 12, 1], rel=0.01)
    assert table.moved["1"] / table.moved["0"] == pytest.approx(12, rel=0.01)
    assert table.noise["0"] == pytest.approx(table.moved["0"], rel=1e-3)
    assert table.index[table.amplifies].tolist() == ["1"]
    assert "ends at `1` amplifies the change 12.0 times" in " ".join(run.summary().split())


@pytest.mark.parametrize(
    "network", [lambda: planted(1), lambda: (mlp(*[64] * 4, 3), torch.randn(30, 64))]
)
def test_a_network_with_no_amplifier_is_said_to_have_none(network):
    run = analyze(*network(), attack=None)
    assert not run.table("growth").amplifies.any()
    summary = " ".join(run.summary().split())
    assert "times as far as" in summary and "amplifie" not in summary


def test_moved_is_a_share_of_the_median_distance_between_clean_inputs():
    module, (x, _), _ = tabular(11)
    u = torch.randn_like(x)
    run = analyze(module, x, directions={"given": u}, eps_max=200, attack=None)
    margins = torch.tensor(run.rays.margin.to_numpy()).float()
    flips = (x + margins[:, None] * u / u.norm(dim=1, keepdim=True))[margins.isfinite()]
    with torch.no_grad():
        moved = (module[:2](flips) - module[:2](x[margins.isfinite()])).norm(dim=1)
        expected = moved.quantile(0.5) / torch.pdist(module[:2](x)).quantile(0.5)
    assert run.table("growth").set_index("tap").moved["1"] == pytest.approx(float(expected), 1e-3)


def test_the_units_of_a_table_do_not_matter_once_they_are_its_scale():
    module, (x, _), _ = tabular(12)
    units = 10 ** torch.linspace(-6, 9, 6)
    awkward = nn.Sequential(Apply(lambda x: x / units), *module)
    plain = analyze(module, x, attack=None, taps=["1", "3"]).table("growth")
    scaled = analyze(awkward, x * units, scale=units, attack=None, taps=["2", "4"]).table("growth")
    for column in ("moved", "noise", "growth"):
        assert scaled[column].tolist() == pytest.approx(plain[column].tolist(), 1e-3, nan_ok=True)


def test_growth_can_be_left_out_and_one_input_has_none():
    module, (x, _), _ = tabular(6)
    assert analyze(module, x, attack=None, growth=False).table("growth").empty
    assert analyze(module, x[:1], attack=None).table("growth").moved.isna().all()


def test_the_head_reads_the_last_taps_and_their_crossing_is_the_margin():
    run = analyze(*tabular(8), attack=None)
    taps = {tap["tap"]: tap for tap in run.info["probes"]["taps"]}
    assert [name for name, tap in taps.items() if tap["is_exact"]] == ["3", "4"]
    assert taps["3"]["agreement"] == 1
    assert run.rays.crossing_3.tolist() == run.rays.margin.tolist()
    fitted = analyze(*tabular(8), attack=None, probe="logistic:own_head=false")
    assert not any(tap["is_exact"] for tap in fitted.info["probes"]["taps"])


def test_a_tap_that_the_input_bypasses_is_not_exact_but_one_after_a_layer_norm_is():
    def forward(x, inner, norm, head):
        return head(norm(x + inner(x)))

    _, (x, _), (others, _) = tabular(4)
    module = Apply(forward, mlp(6, 6), nn.LayerNorm(6), nn.Linear(6, 3))
    taps = ["parts.0", "parts.1"]
    run = rayprobe.analyze(module, x, probe_data=others, taps=taps, attack=None, planes=0)
    assert [tap["is_exact"] for tap in run.info["probes"]["taps"]] == [False, True]


def stretched_by(*factors):
    """Each layer stretches the one feature that decides."""
    layers = []
    for factor in factors:
        stretch = torch.eye(WIDTH)
        stretch[0, 0] = factor
        layers.append(linear(stretch, torch.zeros(WIDTH)))
    x = torch.randn(10, WIDTH)
    x[:, 0] *= 0.01
    return nn.Sequential(*layers, linear(torch.eye(WIDTH)[:1], [0])), x


def test_one_amplifier_does_not_hide_the_smaller_gains_after_it():
    summary = " ".join(analyze(*stretched_by(3, 1.5, 1.5), attack=None).summary().split())
    assert "ends at `0` amplifies the change 3.00 times" in summary
    # The three factors make 6.75, and noise is stretched a little too.
    assert "It goes on growing, and moves the layer `2` 6." in summary


def test_small_gains_in_every_stage_are_said_to_build_up():
    run = analyze(*stretched_by(1.8, 1.8, 1.8, 1.8), attack=None)
    table = run.table("growth").query("direction == 'mfgm'")
    assert table.growth[:4].tolist() == pytest.approx([1.8] * 4, rel=0.01)
    assert not table.amplifies.any() and "amplified over several stages" in run.summary()


def test_a_bottleneck_with_random_weights_is_no_amplifier():
    run = analyze(mlp(400, 4, 400, 400, 3), torch.randn(30, 400), attack=None, eps_max=1000)
    assert not run.table("growth")[["amplifies", "builds_up"]].any(axis=None)


def test_no_tap_is_exact_where_the_model_leaves_torch():
    def forward(x, front, head):
        return head(torch.from_numpy(front(x).detach().numpy().clip(-1, 1)))

    _, (x, _), (others, _) = tabular(2)
    module = Apply(forward, mlp(6, 8, 8), nn.Linear(8, 3))
    run = analyze(module, x, others, directions="gaussian", attack=None)
    assert not any(tap["is_exact"] for tap in run.info["probes"]["taps"])


def test_an_exact_tap_makes_no_finding_about_probes_that_cannot_read():
    module, data, (others, labels) = tabular(8)
    run = analyze(module, data, (others[:40], labels[:40]), attack=None)  # 8 are held out.
    assert (run.table("first_loss").unreadable == 1).all()
    assert "support no finding" in " ".join(run.summary().split())


def test_standardising_a_table_is_not_taken_for_an_amplifier():
    units = torch.ones(30)
    units[0] = 1e-3
    module = Apply(lambda x, layers: layers(x / units), mlp(30, 30, 30, 2))
    run = analyze(module, torch.randn(30, 30) * units, attack=None, taps=["parts.0.0", "parts.0.2"])
    table = run.table("growth").query("direction == 'mfgm'")
    assert table.advantage_low.iloc[0] > table.least_advantage.iloc[0] == 2
    assert table.set_by_units.tolist() == [True, False]
    assert not table[["amplifies", "builds_up"]].any(axis=None)
    assert "`--scale std` evens them out" in " ".join(run.summary().split())


def test_a_lead_that_supports_no_claim_is_still_given():
    run = analyze(*stretched_by(1.5, 1.5), attack=None, taps=["0", "1"])
    summary = " ".join(run.summary().split())
    assert "in 2 of 2 stages. In all, it moves the layer `1` 2.2" in summary
