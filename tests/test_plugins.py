import subprocess
import sys
import warnings
from textwrap import dedent

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import rayprobe
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe.cli.plugins import app
from rayprobe.plugging import registry
from rayprobe.plugging.choices import choose
from rayprobe.testing import run_checks


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a one-module distribution `dist-NAME` 1.2 with the plugin NAME, for one test."""
    modules = []

    def install(name, source, requires=""):
        info = tmp_path / f"dist_{name}-1.2.dist-info"
        info.mkdir()
        metadata = f"Metadata-Version: 2.1\nName: dist-{name}\nVersion: 1.2\n"
        (info / "METADATA").write_text(metadata + f"Requires-Dist: {requires}\n" * bool(requires))
        (info / "entry_points.txt").write_text(f"[rayprobe]\n{name} = plugin_{name}\n")
        (tmp_path / f"plugin_{name}.py").write_text(f"import rayprobe\n{dedent(source)}")
        modules.append(f"plugin_{name}")
        monkeypatch.syspath_prepend(tmp_path)
        registry.plugins.cache_clear()

    yield install
    registry.plugins.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


def offering(hook, offers):
    return f"@rayprobe.hookimpl\ndef rayprobe_{hook}():\n    return {offers}\n"


def failure_of(name):
    with pytest.warns(RayprobeWarning, match=f"Plugin '{name}' failed to load"):
        return next(plugin.failure for plugin in registry.plugins() if plugin.name == name)


@pytest.mark.parametrize(
    "source", ["raise OSError('no licence')", "raise SystemExit('no licence')"]
)
def test_a_plugin_that_fails_on_import_is_an_error_only_if_asked_for(install, source):
    install("aaa", source)
    assert "no licence" in failure_of("aaa")
    assert choose("direction", "mfgm").name == "mfgm"
    with pytest.raises(RayprobeError, match=r"'aaa' failed to load.*no licence"):
        choose("model", "aaa")
    with pytest.raises(RayprobeError, match="failed to load and may offer it: aaa"):
        choose("direction", "licensed")
    [outcome] = run_checks("aaa")
    assert outcome.status == "failed"
    assert "no licence" in outcome.message


def test_an_offer_is_imported_only_when_chosen(install):
    install("lazy", offering("taps", {"absent": "nowhere_at_all:tap", "abs": "builtins:abs"}))
    with warnings.catch_warnings():
        warnings.simplefilter("error", RayprobeWarning)
        assert choose("tap", "abs").value is abs
    with pytest.raises(RayprobeError, match=r"'absent' of plugin 'lazy'.*nowhere_at_all"):
        choose("tap", "absent")


def test_two_packages_that_offer_one_name_are_both_named(install):
    install("one", offering("directions", {"same": "builtins:abs", "own": "builtins:abs"}))
    install("two", offering("directions", {"same": "builtins:abs"}))
    with pytest.raises(RayprobeError, match=r"dist-one .* and dist-two .* both offer"):
        choose("direction", "same")
    assert choose("direction", "own").version == "1.2"
    assert run_checks("two")[0].status == "failed"


def test_a_misspelt_hook_gets_the_nearest_name(install):
    install("typo", offering("direction", {}))
    assert "Did you mean 'rayprobe_directions'?" in failure_of("typo")


def test_a_hook_without_its_marker_is_not_silently_ignored(install):
    install("bare", "def rayprobe_taps(): return {'abs': abs}")
    assert "not marked @rayprobe.hookimpl" in failure_of("bare")


def test_a_plugin_that_offers_nothing_fails_its_check(install):
    install("empty", "")
    assert [outcome.status for outcome in run_checks("empty")] == ["failed"]


@pytest.mark.parametrize(
    ("kind", "name", "nearest"),
    [("model", "lenet-mnist", "lenet_mnist"), ("direction", "mfmg", "mfgm")],
)
def test_a_misspelt_name_gets_the_nearest_one(kind, name, nearest):
    with pytest.raises(RayprobeError, match=f"Did you mean '{nearest}'"):
        choose(kind, name)


def test_a_missing_extra_gets_the_install_command(install):
    install("zoo", offering("models", {"zoo": "absent_zoo:load"}), 'absent-zoo>=1; extra == "big"')
    with pytest.raises(RayprobeError, match=r'pip install "dist-zoo\[big\]"'):
        choose("model", "zoo")


@pytest.mark.parametrize("arguments", ["--help", "--version", "plugins list"])
def test_light_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rayprobe", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "rayprobe" in imported
    assert "torch" not in imported


def test_the_kit_does_not_import_pytest(monkeypatch):
    for module in [name for name in sys.modules if name.startswith("rayprobe.testing")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.delattr(rayprobe, "testing")
    monkeypatch.setitem(sys.modules, "pytest", None)
    from rayprobe.testing import run_checks

    assert {outcome.status for outcome in run_checks("flatten")} == {"passed"}


@pytest.mark.parametrize("arguments", [[], ["list"]])
def test_the_list_shows_offers_distributions_versions_and_failures(install, arguments):
    install("mine", offering("probes", {"[bold]svm": "svm:Probe"}))
    install("torn", "raise OSError('no [red]licence')")
    with pytest.warns(RayprobeWarning, match="torn"):
        listing = " ".join(CliRunner().invoke(app, arguments).stdout.split())
    assert "mine (dist-mine 1.2) probes: [bold]svm" in listing
    assert "torn (dist-torn 1.2) failed to load: OSError: no [red]licence" in listing
    assert f"standard (rayprobe {rayprobe.__version__}) models: torch directions: " in listing


def options(x, context, *, steps: int = 1, window: "tuple[int, int] | None" = None, signed=True):
    return steps, window, signed


def test_options_come_from_text_or_from_python(install):
    install("opts", offering("directions", {"options": f"{__name__}:options"}))
    text = choose("direction", "options:window=(3,4),signed=false,steps=2")
    plain = choose("direction", (options, {"steps": 2, "window": (3, 4), "signed": False}))
    assert text.value(None, None) == plain.value(None, None) == (2, (3, 4), False)
    assert text.label == plain.label == "options:signed=False,steps=2,window=(3, 4)"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ((options, {"step": 2}), "Did you mean 'steps'. Choose from: signed, steps, window."),
        ((options, {"window": 3}), "Option 'window' .* must be"),
        ("deepfool:steps=many", "must be int, not 'many'"),
        ("deepfool:steps={[]}", "must be int"),
        ("deepfool:50", "name:key=value"),
        ("mfgm:steps=2", "It takes none"),
    ],
)
def test_a_wrong_option_lists_the_right_ones(spec, message):
    with pytest.raises(RayprobeError, match=message):
        choose("direction", spec)


@torch.library.custom_op("rayprobe_tests::ramp", mutates_args=())
def ramp(x: torch.Tensor, knee: float) -> torch.Tensor:
    return torch.from_numpy((x.numpy() - knee).clip(min=0))


class Ramped(nn.Module):
    """Class 1 wins once the first feature passes 4."""

    def forward(self, x):
        return torch.stack([0 * x[:, 1] + 2, ramp(x, 2.0)[:, 0]], 1)


def teach(install, equivalent):
    install("ops", offering("rules", f"{{'rayprobe_tests::ramp': lambda x, knee: {equivalent}}}"))


def test_an_untaught_custom_operation_is_not_verified():
    verdict = rayprobe.verify(Ramped(), torch.ones(1, 2))
    assert not verdict
    assert "ramp is not in the rule table" in verdict.reasons[0]


def test_a_taught_custom_operation_is_verified_and_proved(install):
    teach(install, "(x - knee).relu()")
    x = torch.tensor([[1.0, 1.0]])
    assert rayprobe.verify(Ramped(), x)
    found = rayprobe.margin(Ramped(), x, torch.tensor([[1.0, 0.0]]))
    assert found.distance.item() == pytest.approx(3, abs=1e-4)
    assert found.guarantee[0] == "proved"
    for name in ("ops", "rayprobe_tests::ramp"):
        assert [outcome.status for outcome in run_checks(name)] == ["passed"] * 3


@pytest.mark.parametrize("equivalent", ["(x + knee).relu()", "x - knee", "(x - knee).sigmoid()"])
def test_a_wrong_equivalent_is_caught(install, equivalent):
    teach(install, equivalent)
    assert not rayprobe.verify(Ramped(), torch.ones(1, 2))


def test_a_section_reaches_the_summary_and_the_report(install, tmp_path):
    source = """
        def tally(run):
            return rayprobe.Section("Tally <b>", f"Exactly {len(run.rays)} rays were counted.")

        @rayprobe.hookimpl
        def rayprobe_sections():
            return {"tally": tally, "silent": lambda run: None}
    """
    install("tally", source)
    run = rayprobe.analyze(
        nn.Linear(4, 3), torch.rand(5, 4), directions=["mfgm"], probe=None, samples=5
    )
    run.save(tmp_path / "run")
    report = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert [section.title for section in run.sections] == ["Tally <b>"]
    for text in (run.summary(), report):
        assert "Exactly 5 rays were counted." in text
    assert "Tally &lt;b&gt;" in report


def test_one_module_under_two_entry_names_offers_its_direction_once(install, tmp_path):
    install("twice", offering("directions", {"up": "builtins:abs"}))
    entries = tmp_path / "dist_twice-1.2.dist-info" / "entry_points.txt"
    entries.write_text("[rayprobe]\nfirst = plugin_twice\nsecond = plugin_twice\n")
    assert choose("direction", "up").value is abs


def test_a_clash_within_one_package_is_not_mended_by_uninstalling(install, tmp_path):
    install("inner", offering("directions", {"up": "builtins:round"}))
    install("outer", offering("directions", {"up": "builtins:abs"}))
    (tmp_path / "dist_inner-1.2.dist-info" / "entry_points.txt").unlink()
    entries = tmp_path / "dist_outer-1.2.dist-info" / "entry_points.txt"
    entries.write_text("[rayprobe]\nfirst = plugin_inner\nsecond = plugin_outer\n")
    with pytest.raises(RayprobeError, match=r"plugin_inner and plugin_outer\. Rename"):
        choose("direction", "up")
