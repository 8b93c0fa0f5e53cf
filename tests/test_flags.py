"""A message names an option as its caller would write it."""

import pytest
import torch
from torch import nn

import rayprobe
from rayprobe import RayprobeError
from rayprobe.common.flags import for_the_caller


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("Use --attack strong, or none.", 'Use attack="strong", or none.'),
        ("Say so with `--accept no-labels`.", 'Say so with accept="no-labels".'),
        ("Give --probe-data PATH, or --no-clip.", "Give probe_data=…, or clip=False."),
        ("Give --at and --tap.", "Give at=… and taps=…."),
        ("Use --plugin onnx --model net.onnx.", 'Use plugin="onnx" name="net.onnx".'),
        ("Try --model resnet18, or --at 0.5.", 'Try name="resnet18", or at=0.5.'),
        ("See `rayprobe report DIR --no-inputs`.", "See `rayprobe report DIR --no-inputs`."),
        ("There is no file my--data.csv.", "There is no file my--data.csv."),
    ],
)
def test_flags_become_keywords(message, in_python):
    assert for_the_caller(message) == in_python


def test_each_caller_gets_its_own_form(rayprobe_command):
    with pytest.raises(RayprobeError, match="Give one with at="):
        rayprobe.evaluate(nn.Linear(2, 2), torch.rand(2, 2), curve=False)
    _, _, errors = rayprobe_command("evaluate", "--plugin", "lenet_mnist", "--no-curve")
    assert "Give one with --at." in errors


@pytest.mark.parametrize("command", ["", "evaluate", "report", "plugins", "plugins check"])
def test_a_switch_shows_no_type_in_the_help(rayprobe_command, command):
    _, text, _ = rayprobe_command(*command.split(), "--help")
    assert "--help" in text and "<bool>" not in text
