import csv
import shutil

import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from networks import tent
from rayprobe import Model, RayprobeError
from studies import analyze, tabular

sync_api = pytest.importorskip("playwright.sync_api")

_OFFLINE = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not path:
        pytest.skip("Chromium is not on the PATH")
    with sync_api.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _OFFLINE.split())]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def opened(browser):
    """Opens a report, and fails the test on any script error or request for another file."""
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.endswith(".html") or problems.append(request.url)
    )

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    page.context.close()
    assert not problems


def pixels(page):
    return page.evaluate("document.getElementById('perturbed').toDataURL()")


def test_the_explorer_follows_a_ray_across_its_flip(opened):
    model = rayprobe.load_model("lenet_mnist")
    run = rayprobe.analyze(model, samples=12, probe_samples=200, progress=False)
    ray = run.rays.query("direction == 'gaussian' and margin < 14").iloc[-1]
    page = opened(run.report(rays=[(ray["sample"], "gaussian")]))
    assert page.locator("h2").first.inner_text() == "Findings"
    assert page.locator(".plot .main-svg").count() >= len(run.figures()) == 7
    assert (
        f"gaussian, added: sample {ray['sample']},"
        in page.locator("#ray option").first.inner_text()
    )
    assert page.evaluate("document.getElementById('ladders').data.length") == 2 * 11 + 1

    page.fill("#eps", "0")
    clean = pixels(page)
    assert page.inner_text("#class") == str(ray.prediction)
    assert page.inner_text("#depth").startswith(f"Depth {ray.clean_depth}")
    slider = page.locator("#eps")
    slider.scroll_into_view_if_needed()
    box = slider.bounding_box()
    page.mouse.move(box["x"] + 8, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    assert float(page.input_value("#eps-value")) == pytest.approx(0.8 * ray.margin, rel=0.05)
    assert page.inner_text("#class") == str(ray.prediction) and pixels(page) != clean
    page.fill("#eps-value", str(ray.margin + 1e-3))
    assert page.inner_text("#class") == str(ray.new_class)

    fragile = run.rays.query("direction == 'mfgm'").margin.min()
    label = page.locator("#ray option", has_text="mfgm, most fragile").inner_text()
    page.select_option("#ray", label=label)
    assert f"{fragile:.6g} (proved)" in page.inner_text("#about")


def test_the_explorer_reaches_a_flip_narrower_than_a_pixel(opened):
    def onwards(x, context):
        return torch.ones_like(x)

    run = analyze(tent(7.3, 1e-4), torch.zeros(1, 1), directions=[onwards], all_crossings=True)
    page, seen = opened(run.report()), []
    for button in page.locator("#crossings button").all():
        button.click()
        seen.append(page.inner_text("#class"))
    assert seen == ["0", "1", "0"]


def test_signals_and_comparisons_have_working_reports(opened, tmp_path):
    module = nn.Sequential(
        nn.Conv1d(2, 4, 5), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(72, 3)
    )
    run = analyze(module, torch.randn(8, 2, 40), torch.randn(300, 2, 40))
    page = opened(run.report())
    flipped = pixels(page)
    page.fill("#eps", "0")
    assert pixels(page) != flipped

    comparison = rayprobe.compare(analyze(*tabular()), analyze(*tabular(), taps=["4"]))
    page = opened(comparison.report(tmp_path / "comparison.html"))
    assert page.locator(".plot.js-plotly-plot").count() == len(comparison.figures()) == 5


def test_a_users_text_stays_text_in_the_page_and_the_table(opened, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", "=SUM(A1)", '<a href="x">{{ 7 * 7 }}</a>']
    (tmp_path / "data").mkdir()
    for shade, name in enumerate(["=SUM(A1)", "<script>alert(1)", "@é, x"]):
        Image.new("L", (4, 4), 120 * shade).save(tmp_path / "data" / f"{name}.png")
    (tmp_path / "data" / "<b>cut.png").write_bytes(b"\x89PNG")
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    model = Model(module, "<i>net</i>", input_shape=(1, 4, 4), class_names=names)
    run = analyze(model, tmp_path / "data", out=tmp_path / "run")

    page = opened(run.folder / "report.html")
    assert page.inner_text("h1") == "<i>net</i>" and page.inner_text("#class") in names
    assert "<b>cut.png" in page.inner_text("main")
    assert page.locator("main img, main b, main i, main script, main svg a").count() == 0
    with (run.folder / "rays.csv").open(encoding="utf-8", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=SUM(A1).png", "'@é, x.png"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert "=SUM(A1).png" in set(rayprobe.load(run.folder).rays.path)


def test_the_embedded_rays_are_bounded_and_a_missing_one_is_named(opened):
    directions = [f"deepfool:steps={steps}" for steps in range(5, 20)]
    run = analyze(*tabular(), directions=directions)
    assert 15 <= opened(run.report()).locator("#ray option").count() <= 24
    with pytest.raises(RayprobeError, match="no ray from sample 99"):
        run.report(rays=[(99,)])
    assert len(run.ray_figure(0).data) == 2 * 6 + 1
