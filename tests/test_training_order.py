"""The names that trainers give their checkpoints."""

import pytest

from rayprobe import RayprobeError
from rayprobe.cli.checkpoint_files import checkpoints
from rayprobe.results.training_order import steps_of

# Each file in the order of training, with its step. A ? marks a step that is assumed.
SERIES = [
    "v2-step0.pt:0 v2-step90.pt:90 v2-step1000.pt:1000",
    "init.pt:0? step10.pt:10 step20.pt:20 best.pt:30? last.pt:40? final.pt:50?",
    "model_1.pt:1 model_2.pt:2 model_10.pt:10 model_best.pt:11?",
    "resnet18_5.pt:5 resnet18_10.pt:10 resnet18_final.pt:15?",
    "epoch=3-step=400.ckpt:400 epoch=10-step=1100.ckpt:1100 last.ckpt:1800? last-v1.ckpt:2500?",
    "val_loss=0.91-epoch=02.ckpt:2 val_loss=0.35-epoch=07.ckpt:7",
    "epoch1_step200.pt:1 epoch2_step100.pt:2",
    "epoch3.pt:3 best_epoch5.pt:5 epoch8.pt:8",
    "checkpoint-500/:500 checkpoint-1000/:1000 final/:1500?",
    "checkpoint-500/model.safetensors:500 checkpoint-1000/model.safetensors:1000",
    "checkpoint-9.pth.tar:9 checkpoint-10.pth.tar:10 model_best.pth.tar:11? last.pth.tar:12?",
    "weights.03-0.45.pt:3 weights.12-0.21.pt:12",
    "iter_500.pt:500 iter_1k.pt:1000 iter_2.5k.pt:2500",
    "step10.pt:1? step10_ema.pt:2? step20.pt:3?",
    "epoch3.pt:1? step400.pt:2?",
    "plain.pt:1? robust.pt:2?",
]


def touch(path):
    path.parent.mkdir(exist_ok=True)
    path.touch()


@pytest.mark.parametrize("series", SERIES)
def test_checkpoints_are_ordered_as_their_trainer_meant(series, tmp_path):
    expected = dict(entry.split(":") for entry in series.split())
    for name in expected:
        touch(tmp_path / name / "config.json" if name.endswith("/") else tmp_path / name)
    found = checkpoints([str(tmp_path / name) for name in reversed(expected)])
    assert list(found.values()) == [tmp_path / name for name in expected]
    steps = steps_of(found).values()
    assert [f"{one.number}{'?' if one.is_assumed else ''}" for one in steps] == [*expected.values()]


def test_a_name_stays_as_the_series_grows_and_a_link_is_no_second_checkpoint(tmp_path):
    pattern = str(tmp_path / "*" / "model.safetensors")
    with pytest.raises(RayprobeError, match="no weights file"):
        checkpoints([pattern])
    touch(tmp_path / "checkpoint-500" / "model.safetensors")
    assert list(checkpoints([pattern])) == ["checkpoint-500-model"]
    touch(tmp_path / "checkpoint-1000" / "model.safetensors")
    assert list(checkpoints([pattern])) == ["checkpoint-500-model", "checkpoint-1000-model"]

    touch(tmp_path / "step7.ckpt")
    (tmp_path / "last.ckpt").symlink_to("step7.ckpt")
    assert list(checkpoints([str(tmp_path / "*.ckpt")])) == ["step7"]
