"""A page without inputs must hold nothing that was planted in them."""

import base64
import html
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from plotly.offline import get_plotlyjs
from torch import nn

import rayprobe
from studies import analyze

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]

SECRET = "zebracrossing"
LEVELS = bytes([0, 255, 17, 201, 93, 148, 62, 230, 35, 181, 120, 9, 244, 77, 166, 51])
VALUE = 73519.25


def decoded(path):
    """The page's text without Plotly's script, and all that it holds in base 64."""
    text = html.unescape(path.read_text(encoding="utf-8").replace(get_plotlyjs(), ""))
    binary = b""
    for block in re.findall(r"[A-Za-z0-9+/]{16,}={0,2}", text):
        with suppress(ValueError):
            binary += base64.b64decode(block)
    return text, binary


@pytest.fixture
def pictures(tmp_path):
    folder = tmp_path / f"{SECRET}-data"
    for k in (0, 1):
        (folder / str(k)).mkdir(parents=True)
        for place in range(4):
            levels = LEVELS[::-1] if place % 2 else LEVELS
            Image.frombytes("L", (4, 4), levels).save(folder / str(k) / f"{SECRET}{place}.png")
    (folder / "0" / f"{SECRET}-cut.png").write_bytes(b"\x89PNG")
    return folder


def model():
    return rayprobe.Model(nn.Sequential(nn.Flatten(), nn.Linear(16, 2)), input_shape=(1, 4, 4))


def test_no_pixel_file_name_or_path_is_left(pictures, tmp_path, rayprobe_command):
    np.save(mask := tmp_path / f"{SECRET}-mask.npy", np.ones((1, 4, 4), bool))
    subject = model()
    settings = {"samples": "all", "at": 0.5, "mask": mask, "progress": False}
    source = rayprobe.evaluate(subject, pictures, out=tmp_path / f"{SECRET}-source", **settings)
    attacks = ["strong", f"transfer:run={source.folder}"]
    run = rayprobe.evaluate(subject, pictures, attack=attacks, out=tmp_path / SECRET, **settings)
    text, binary = decoded(run.folder / "report.html")
    assert SECRET in text and LEVELS in binary
    assert "--no-inputs" in text and "--no-inputs" in run.summary()

    assert rayprobe_command("report", run.folder, "--no-inputs")[0] == 0
    text, binary = decoded(run.folder / "report.html")
    assert SECRET not in text and str(tmp_path) not in text and LEVELS not in binary
    assert "data:image" not in text.replace("img-src data:", "")
    assert "leave out some of the 9 inputs" in text and "Transfer" in text

    comparison = rayprobe.compare(source, rayprobe.evaluate(model(), pictures, **settings))
    text, _ = decoded(comparison.report(tmp_path / "both.html"))
    assert f"{SECRET}0.png" in text or f"{SECRET}1.png" in text
    assert f"{SECRET}-mask" not in decoded(comparison.report(tmp_path / "b.html", inputs=False))[0]
    assert not re.search(rf"{SECRET}\d", decoded(tmp_path / "b.html")[0])


def test_a_stress_page_has_no_frames(pictures):
    run = rayprobe.stress(model(), pictures, corruptions="rotate", progress=False)
    assert "data:image/webp" in decoded(run.report())[0]
    text, _ = decoded(run.report(inputs=False))
    assert "data:image/webp" not in text and SECRET not in text


def test_no_feature_value_is_left(tmp_path):
    table = pd.DataFrame(torch.randn(12, 3).numpy(), columns=["age", "debt", "income"])
    table.loc[0, "income"] = VALUE
    table.to_csv(path := tmp_path / f"{SECRET}.csv", index=False)
    run = analyze(nn.Linear(3, 2), f"{path}:label=none", bounds="data", scale="range")
    assert "73519" in decoded(run.report())[0]
    text, binary = decoded(run.report(inputs=False))
    assert not re.search(r"(?<![\d.])73,?5[12]\d", text) and SECRET not in text
    assert np.float32(VALUE).tobytes() not in binary
