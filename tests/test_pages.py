"""The pages of evaluations and leaderboards. Loading is slow, so each stands for several cases."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import rayprobe
from browsing import (
    LAYOUT_FAULTS,
    PHONE,
    Tabs,
    chosen_ray,
    chromium,
    drag_by_touch,
    faults_of,
)
from firefox import firefox
from networks import linear

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")

NEAREST = 1.234567e-5
BUDGET = 1.3e-5


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Six pictures lie up to twice `NEAREST` from the boundary, so only one is within `BUDGET`."""
    x = torch.full((6, 1, 4, 4), 0.5, dtype=torch.float64)
    x[:, 0, 0, 0] += 2**0.5 * NEAREST * torch.linspace(1, 2, 6)
    module = nn.Sequential(nn.Flatten(), linear([[1, -1, *[0] * 14], [0] * 16], [0, 0])).double()
    study = (module, (x, torch.zeros(6, dtype=torch.long)))
    common = {"samples": "all", "progress": False}
    attacked = {"norm": "l2", "attack": "deepfool", **common}
    stress = rayprobe.stress(*study, corruptions="contrast", **common)
    runs = {
        "certify": rayprobe.evaluate(*study, at=[BUDGET], certify=True, **attacked),
        "smoothing": rayprobe.evaluate(*study, at=[BUDGET], smoothing=1e-5, norm="l2", **common),
        "leaderboard": rayprobe.compare(stress, stress),
    }
    folder = tmp_path_factory.mktemp("pages")
    pages = {kind: run.report(folder / f"{kind}.html") for kind, run in runs.items()}
    pages["cell"] = folder / "notebook.html"
    pages["cell"].write_text(runs["certify"].explorer()._repr_html_(), "utf-8-sig")
    plain = rayprobe.evaluate(*study, at=[BUDGET, 1], **attacked)
    return pages | {"no inputs": plain.report(folder / "plain.html", inputs=False)}


@pytest.fixture(scope="module")
def tabs():
    with chromium() as browser:
        yield Tabs(browser)


@pytest.fixture
def opened(tabs, pages):
    with tabs.watched():
        yield lambda kind, *view, **options: tabs.open(pages[kind], *view, **options)


@pytest.mark.parametrize("kind", ["certify", "smoothing", "leaderboard", "no inputs"])
def test_each_kind_of_page_has_no_script_error_and_nothing_overlaps(opened, kind):
    assert faults_of(opened(kind)) == []


def test_an_evaluation_opens_on_an_adversarial_example_within_its_budget(opened):
    page = opened("certify")
    assert re.match("nearest, adversarial example.*: sample 0,", chosen_ray(page))
    assert "within the budget ε = 1.3e-05." in page.inner_text("#about")
    assert NEAREST < float(page.input_value("#eps-value")) <= BUDGET
    expect(page.locator("#class")).to_have_class("flipped")
    assert "either certified or flipped" in page.inner_text("#findings")
    page.select_option("#ray", label=page.locator("option", has_text="typical").first.inner_text())
    assert "beyond every budget" in page.inner_text("#about")


def test_lead_curves_are_whole_and_zero_at_the_flip_also_when_saved(opened):
    figures = opened("certify").evaluate(
        """EXPLORER.rays.filter((ray) => ray.margin).flatMap((ray) => {
          const figure = ladderFigure({ ray, eps: 0, end: usualEnd(ray) }, false);
          const both = [fitted(figure, 600, false), standingAlone(figure, 1000)];
          return both.map((one) => [ray.margin, one]);
        })"""
    )
    assert figures
    for margin, figure in figures:
        layout = figure["layout"]
        for trace, axis in zip(figure["data"], ("yaxis", "yaxis2"), strict=True):
            points = [pair for pair in zip(trace["x"], trace["y"], strict=True) if None not in pair]
            eps, leads = np.array(points).T
            assert np.interp(margin, eps, leads) == 0
            in_view = np.interp(np.linspace(*layout["xaxis"]["range"], 200), eps, leads)
            low, high = layout[axis]["range"]
            assert low < in_view.min() and in_view.max() < high
            assert np.ptp([0, *in_view]) > 0.8 * (high - low)


def test_a_tiny_flip_is_legible_and_its_change_is_drawn(opened):
    page = opened("certify", "at=explorer", width=PHONE)
    assert re.fullmatch(r"1\.23\d+e-5", page.input_value("#eps-value"))
    assert page.locator("#eps-value").evaluate("box => box.scrollWidth <= box.clientWidth")
    ends = page.locator("#parts .key + div span")
    assert ends.all_inner_texts() == ["−8.7e-6", "+8.7e-6"]
    assert all(end.bounding_box()["height"] < 20 for end in ends.all())
    assert not re.search("[μµ]", page.text_content("main"))
    page.fill("#eps-value", "1e-10")
    assert ends.last.inner_text() == "+7.1e-11"


def test_a_finger_drags_the_slider_and_not_the_page(opened):
    page = opened("certify", "at=explorer", width=PHONE)
    page.locator("#eps").scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    drag_by_touch(page, "#eps", 0.5, 0.1)
    assert int(page.input_value("#eps")) == pytest.approx(100, abs=60)
    assert page.evaluate("scrollY") == top
    expect(page.locator("#class")).not_to_have_class("flipped")


def test_a_fragile_tile_opens_its_ray(opened):
    page = opened("certify")
    assert page.locator("#fragile .opens").count() == 6
    page.locator("#fragile canvas").last.click()
    assert "sample 5," in chosen_ray(page)
    expect(page.locator("#ray")).to_be_in_viewport()


def test_the_explorer_works_alone_in_a_notebooks_frame(opened):
    cell = opened("cell").frame_locator("iframe")
    expect(cell.locator("#class")).to_have_class("flipped")
    expect(cell.locator("section:visible")).to_have_count(1)
    cell.locator("#ray").select_option(index=1)
    cell.locator("#eps-value").fill("0")
    expect(cell.locator("#class")).not_to_have_class("flipped")


@pytest.mark.slow
def test_firefox_shows_the_explorer_without_an_error(pages, tmp_path):
    with firefox(tmp_path) as browser:
        browser.open(pages["certify"])
        assert browser.evaluate(f"({LAYOUT_FAULTS})()") == []
        browser.evaluate("byId('eps').value = 0; byId('eps').oninput()")
        assert browser.evaluate("byId('eps-value').value") == "0"
        assert browser.evaluate("pictureOfView()").startswith("data:image/png")
        assert browser.evaluate("errors") == []
