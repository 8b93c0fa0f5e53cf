import random

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from broken_plugins import BROKEN, model
from rayprobe import Model, RayprobeError
from rayprobe.cli.plugins import app
from rayprobe.testing import parametrize_with_checks, run_checks
from rayprobe.testing.subjects import SUITES
from rayprobe_standard.probes import NearestNeighbours


def having(status, outcomes):
    return {f"{o.name} {o.check}": o.message for o in outcomes if o.status == status}


def assert_all_pass(outcomes):
    assert having("failed", outcomes) == having("skipped", outcomes) == {}
    assert outcomes


@pytest.mark.parametrize(
    ("kind", "check", "plugin"),
    [
        pytest.param(kind, check, plugin, id=f"{kind}-{check}")
        for kind, cases in BROKEN.items()
        for check, plugin in cases
    ],
)
def test_a_broken_plugin_fails_its_own_check_and_is_told_the_remedy(kind, check, plugin):
    failures = [outcome for outcome in run_checks(plugin, kind) if outcome.status == "failed"]
    assert [failure.check for failure in failures] == [check]
    assert failures[0].message.endswith(getattr(SUITES[kind], check).remedy)


@pytest.mark.parametrize("kind", SUITES)
def test_every_check_has_a_broken_plugin(kind):
    cases = BROKEN[kind] + (BROKEN["direction"] if kind == "attack" else [])
    assert {check for check, _ in cases} >= set(SUITES[kind].names())


@pytest.mark.parametrize("kind", ["direction", "tap", "probe", "reader"])
def test_the_standard_plugin_conforms(kind):
    assert_all_pass(run_checks("standard", kind))


def test_the_torch_plugin_conforms(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef net(): return torch.nn.Linear(6, 3)\n")
    outcomes = run_checks("torch:input_shape=6", model=f"{tmp_path / 'net.py'}:net")
    assert having("failed", outcomes) == {}
    assert list(having("skipped", outcomes)) == ["torch taps_in_order"]


def test_the_captum_plugin_conforms():
    pytest.importorskip("captum")
    assert_all_pass(run_checks("captum"))


@pytest.mark.parametrize(
    ("zoo", "name"), [("timm", "mobilenetv2_035"), ("torchvision", "shufflenet_v2_x0_5")]
)
def test_a_zoo_conforms(zoo, name):
    pytest.importorskip(zoo)
    assert_all_pass(run_checks(f"{zoo}:pretrained=false", model=name))


@parametrize_with_checks("lenet_mnist")
def test_the_lenet_plugin_conforms(check):
    check()


def test_plain_objects_conform_with_or_without_options():
    assert_all_pass(run_checks(model()))
    assert_all_pass(run_checks(lambda x, context: -x, "direction"))
    assert_all_pass(run_checks((NearestNeighbours, {"k": 5}), "probe"))


def test_a_probe_may_be_fitted_by_gradient_descent():
    class Descent:
        def fit(self, data):
            weight = torch.zeros(data.features.shape[1], data.classes, requires_grad=True)
            nn.functional.cross_entropy(data.features @ weight, data.labels).backward()
            return {"weight": weight - weight.grad}

        def scores(self, state, features):
            return features @ state["weight"]

    assert_all_pass(run_checks(Descent, "probe"))


def test_a_model_plugin_without_the_name_that_it_needs_is_skipped_not_passed():
    outcomes = run_checks("torch")
    assert list(having("passed", outcomes)) == ["torch loads", "torch signature"]
    assert having("failed", outcomes) == {}
    assert all("name=" in reason for reason in having("skipped", outcomes).values())


def test_a_model_name_that_does_not_build_fails():
    assert list(having("failed", run_checks("torch", model="absent.py:net"))) == ["torch builds"]


def test_a_required_option_is_asked_for():
    def scaled(x, context, *, scale: float):
        return scale * x

    outcomes = run_checks(scaled, "direction")
    assert having("passed", outcomes) == having("failed", outcomes) == {}
    assert "scaled:scale=VALUE" in outcomes[0].message


def test_a_crash_names_its_line_and_stops_the_checks_that_need_it():
    def crashes(x, context):
        return x[:, 99]

    outcomes = run_checks(crashes, "direction")
    message = having("failed", outcomes)["crashes shape"]
    assert "IndexError" in message
    assert f"test_conformance.py, line {crashes.__code__.co_firstlineno + 1}" in message
    assert set(having("skipped", outcomes).values()) == {"The check 'shape' must pass first."}


def test_a_direction_for_one_kind_of_input_is_tried_on_its_own_model():
    def first_column(x, context):
        return x * torch.eye(6)[0].to(x)

    assert having("failed", run_checks(first_column, "direction"))
    on = Model(nn.Linear(6, 3), input_shape=(6,))
    assert_all_pass(run_checks(first_column, "direction", on=on))


def test_checking_leaves_the_global_generators_alone():
    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    results = []
    for between in (list, lambda: run_checks("gaussian")):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(7)
        between()
        results.append(draws())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["gausian"], {}, "Did you mean 'gaussian'"),
        (["pool:sise=3"], {}, "Did you mean 'size'"),
        (["standard:size=3"], {}, "Options belong to one offer"),
        (["mfgm", "directions"], {}, "Did you mean 'direction'"),
        (["mfgm"], {"model": "resnet18"}, "for a model plugin"),
        (["lenet_mnist"], {"weights": "absent.pt"}, "no weights file"),
        ([torch.relu], {}, "which kind"),
    ],
)
def test_a_mistake_of_the_caller_is_an_error_not_an_outcome(arguments, settings, message):
    with pytest.raises(RayprobeError, match=message):
        run_checks(*arguments, **settings)


def test_the_pytest_helper_passes_fails_and_skips_by_name():
    mark = parametrize_with_checks(lambda activation: activation, "tap")
    checks = {case.id: case.values[0] for case in mark.args[1]}
    checks["tap-lambda-signature"]()
    with pytest.raises(AssertionError, match="one row per input"):
        checks["tap-lambda-shape"]()
    with pytest.raises(pytest.skip.Exception, match="'shape' must pass first"):
        checks["tap-lambda-finite"]()


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        ("pool:size=3", 0, "9 passed, 0 failed, 0 skipped"),
        ("mfgm --on lenet_mnist", 0, "0 failed, 0 skipped"),
        ("torch", 0, "No model was named"),
        ("torch --model [red]absent.py:net", 1, "[red]absent.py"),
    ],
)
def test_the_command_exits_with_1_only_on_a_failure(arguments, code, expected):
    result = CliRunner().invoke(app, ["check", *arguments.split()])
    assert result.exit_code == code
    assert expected in result.stdout
