import copy
import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from networks import tent
from rayprobe import Model, RayprobeError
from rayprobe.report import inputs
from studies import analyze, tabular

sync_api = pytest.importorskip("playwright.sync_api")

_LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text(encoding="utf-8")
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
    # What the page's own policy blocks makes no request, but is an error on the console.
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    requests, reports = [], set()
    page.context.on("request", lambda request: requests.append(request.url.partition("#")[0]))

    def open_report(path, view="", width=1366):
        reports.add(path.as_uri())
        page.goto("about:blank")
        page.set_viewport_size({"width": width, "height": 768})
        page.goto(path.as_uri() + view)
        return page

    yield open_report
    page.context.close()
    assert not problems
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == reports


@pytest.fixture(scope="module")
def run():
    model = rayprobe.load_model("lenet_mnist")
    return rayprobe.analyze(model, samples=12, probe_samples=200, progress=False)


@pytest.fixture(scope="module")
def ray(run):
    return run.rays.query("direction == 'gaussian' and margin < 14").iloc[-1]


@pytest.fixture(scope="module")
def report(run, ray, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return run.report(path, rays=[(ray["sample"], "gaussian")])


@pytest.fixture(scope="module")
def table_run():
    return analyze(*tabular())


@pytest.fixture(scope="module")
def comparison(table_run):
    return rayprobe.compare(table_run, analyze(*tabular(), taps=["4"]))


def pixels(page):
    return page.evaluate("document.getElementById('perturbed').toDataURL()")


def drawn(page):
    return set(
        page.locator(".plot:has(.main-svg)").evaluate_all("all => all.map(p => p.id.slice(5))")
    )


def column(page, name):
    place = page.locator("#rows th").all_text_contents().index(name) + 1
    return page.locator(f"#rows td:nth-child({place})").all_text_contents()


def margins(page):
    return [float(text.replace("–", "inf")) for text in column(page, "margin") if text]


def listed(page):
    return int(page.inner_text("#showing").rpartition(" of ")[2])


def shows_added(page, sample):
    label = page.locator("#ray option:checked").inner_text()
    return re.match(f"gaussian, ([^:]+, )?added: sample {sample},", label)


def heading(page, name):
    return page.locator("#rows th").filter(has=page.get_by_text(name, exact=True))


def test_the_explorer_follows_a_ray_across_its_flip(opened, run, ray, report):
    page = opened(report)
    assert page.locator("#findings h2").all_inner_texts() == [
        "How robust is it?",
        "Where is it weakest?",
        "How far can this be trusted?",
    ]
    assert drawn(page) == set(run.figures()) and len(drawn(page)) == 9
    assert shows_added(page, ray["sample"])
    assert page.evaluate("document.getElementById('ladders').data.length") == 2 * 11 + 1

    page.fill("#eps", "0")
    clean = pixels(page)
    assert page.inner_text("#class") == str(ray.prediction)
    assert page.inner_text("#depth").startswith(f"· Depth {ray.clean_depth}")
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
    assert f"{fragile:.6g} (proved: " in page.inner_text("#about")


def test_the_explorer_reaches_a_flip_narrower_than_a_pixel(opened):
    def onwards(x, context):
        return torch.ones_like(x)

    run = analyze(tent(7.3, 1e-4), torch.zeros(1, 1), directions=[onwards], all_crossings=True)
    page, seen = opened(run.report()), []
    for button in page.locator("#crossings button").all():
        button.click()
        seen.append(page.inner_text("#class"))
    assert seen == ["0", "1", "0"]


def test_signals_and_comparisons_have_working_reports(opened, comparison, tmp_path):
    module = nn.Sequential(
        nn.Conv1d(2, 4, 5), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(72, 3)
    )
    run = analyze(module, torch.randn(8, 2, 40), torch.randn(300, 2, 40))
    page = opened(run.report())
    flipped = pixels(page)
    page.fill("#eps", "0")
    assert pixels(page) != flipped

    page = opened(comparison.report(tmp_path / "comparison.html"))
    expected = {"accuracy", "ratios", "anisotropy", "reentry", "depth", "classes"}
    assert drawn(page) == set(comparison.figures()) == expected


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
    assert page.locator("main img, main i, main script, main svg a").count() == 0
    assert set(page.locator("main b").all_text_contents()) <= set(run.rays.direction)
    assert set(column(page, "class")) <= {"", *names} and "=SUM(A1).png" in column(page, "file")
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


def test_the_table_of_inputs_sorts_turns_pages_and_filters(opened, run, report):
    page, rays = opened(report), run.rays
    ordered = rays.margin.dropna().sort_values().tolist()
    assert listed(page) == len(rays) and page.is_disabled("#previous")
    assert margins(page) == pytest.approx(ordered[:15], rel=1e-3)
    page.click("#next")
    assert margins(page) == pytest.approx(ordered[15:30], rel=1e-3)
    heading(page, "margin").locator("button").press("Enter")
    assert heading(page, "margin").get_attribute("aria-sort") == "descending"
    assert margins(page) == pytest.approx(ordered[::-1][:15], rel=1e-3)
    heading(page, "sample").locator("button").click()
    assert column(page, "sample") == [str(sample) for sample in sorted(rays["sample"])[:15]]

    page.select_option("#filter-status", "flips")
    flips = rays[rays.status.map(str) == "crossed"]
    assert listed(page) == len(flips) < len(rays)
    page.select_option("#filter-direction", "mfgm")
    flips = flips[flips.direction == "mfgm"].sort_values("sample")
    assert column(page, "sample") == [str(sample) for sample in flips["sample"]]
    between = flips.margin.sort_values().rolling(2).mean().tolist()
    page.fill("#filter-least", str(between[2]))
    page.fill("#filter-most", str(between[6]))
    flips = flips[flips.margin.between(between[2], between[6])]
    assert len(flips) == 4 and margins(page) == pytest.approx(flips.margin.tolist(), rel=1e-3)
    label = flips.label.iloc[0]
    page.select_option("#filter-class", str(label))
    assert column(page, "class") == [str(label)] * (flips.label == label).sum()
    page.fill("#filter-most", "0")
    assert page.inner_text("#showing") == "No row matches." and not column(page, "sample")


def test_a_row_opens_its_ray_or_gives_the_command_that_adds_it(
    opened, run, ray, report, rayprobe_command, tmp_path
):
    def choose(sample):
        page.get_by_role("button", name=f"Open sample {sample}", exact=True).press("Enter")

    page = opened(report, "#direction=gaussian")
    page.select_option("#ray", index=1)
    choose(ray["sample"])
    assert shows_added(page, ray["sample"])
    sync_api.expect(page.locator("#ray")).to_be_in_viewport()
    assert not page.inner_text("#command")

    embedded = page.locator("#ray option", has_text="gaussian").all_inner_texts()
    absent = next(
        sample
        for sample in column(page, "sample")
        if not any(f"sample {sample}," in label for label in embedded)
    )
    choose(absent)
    program, *arguments = shlex.split(page.inner_text("#command code"))
    assert program == "rayprobe" and shows_added(page, ray["sample"])
    arguments[arguments.index("DIR")] = run.folder
    assert not rayprobe_command(*arguments, "--out", tmp_path / "more.html")[0]
    page = opened(tmp_path / "more.html", "#direction=gaussian")
    assert shows_added(page, absent)


def test_the_address_restores_the_view(opened, report):
    def view():
        controls = page.locator("select, input").evaluate_all(
            "all => all.map(one => one.type === 'checkbox' ? one.checked : one.value)"
        )
        texts = page.locator("#class, #about, #rows, #showing").all_inner_texts()
        return controls, texts, pixels(page)

    page = opened(report)
    first = view()
    page.select_option("#ray", index=2)
    page.check("#whole")
    page.fill("#eps-value", "1.25")
    page.select_option("#filter-status", "flips")
    page.fill("#filter-least", "0.01")
    heading(page, "margin").locator("button").click()
    page.click("#next")
    page.wait_for_function("location.hash.includes('page=2')")
    chosen, link = view(), page.evaluate("location.hash")
    assert chosen != first
    page = opened(report, link)
    assert view() == chosen

    # An address that is edited by hand, here to nonsense, does not load the page again.
    page.evaluate("location.hash = 'ray=none&eps=x&sort=constructor&page=-3&class=none&most=x'")
    sync_api.expect(page.locator("#previous")).to_be_disabled()
    assert view() == first


def test_the_epsilon_box_takes_typing_and_keeps_to_the_ray(opened, ray, report):
    page = opened(report)
    box = page.locator("#eps-value")
    box.clear()
    box.press_sequentially("0.050")
    assert box.input_value() == "0.050"
    assert page.get_attribute("#eps", "aria-valuetext") == "0.05"
    assert page.inner_text("#class") == str(ray.prediction)
    box.press("ArrowUp")
    assert float(box.input_value()) == pytest.approx(0.05 + ray.margin / 50)
    box.fill("1000000")
    assert float(box.input_value()) == pytest.approx(ray.eps_max)
    assert page.input_value("#eps") == "1000"
    box.fill("-1")
    assert box.input_value() == page.input_value("#eps") == "0"
    box.fill("2")
    box.clear()
    box.press("Tab")
    assert box.input_value() == "2"
    box.fill("0.0001234567")
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_saving_and_enlarging_need_no_network(opened, ray, report):
    """`opened` fails the test on any request."""
    page = opened(report)
    page.locator("#plot-accuracy").hover()
    assert page.locator(".modebar-btn, form, a[href], iframe").count() == 0
    page.fill("#eps-value", "1.5")
    with page.expect_download() as view:
        page.click("#save")
    name = f"LeNet-sample-{ray['sample']}-gaussian-eps-1.5.png"
    assert view.value.suggested_filename == name
    with Image.open(view.value.path()) as picture:
        assert picture.width == 2200 and picture.convert("L").getextrema()[0] < 100
    with page.expect_download() as chart:
        page.locator("#findings .chart > button").click()
    assert chart.value.path().read_text(encoding="utf-8").startswith("<svg")
    page.click("#enlarge")
    assert page.locator("#large canvas:visible").count() >= 3
    page.keyboard.press("Escape")
    assert page.is_hidden("#large")


@pytest.mark.parametrize("width", [390, 1366])
def test_nothing_overlaps_or_is_cut_off(opened, report, table_run, comparison, tmp_path, width):
    paths = report, table_run.report(), comparison.report(tmp_path / "comparison.html")
    faults = [opened(path, width=width).evaluate(_LAYOUT_FAULTS) for path in paths]
    assert faults == [[], [], []]


def test_fifty_thousand_rows_are_filtered_with_one_page_in_the_document(
    opened, table_run, tmp_path, monkeypatch
):
    rays = table_run.rays.sample(50_000, replace=True, random_state=0, ignore_index=True)
    rays["sample"], rays["margin"] = rays.index, 1 + rays.index / 10
    results = copy.copy(table_run._results)
    results.rays = rays
    monkeypatch.setattr("rayprobe.report.page.input_table", lambda _: inputs.input_table(results))
    page = opened(table_run.report(tmp_path / "long.html"))
    assert page.inner_text("#showing") == "1 to 15 of 50,000"
    heading(page, "sample").locator("button").dblclick()
    page.select_option("#filter-direction", "mfgm")
    expected = rays["sample"][rays.direction == "mfgm"]
    assert column(page, "sample") == [str(sample) for sample in expected[::-1][:15]]
    assert page.inner_text("#showing").endswith(f"of {len(expected):,}")


def contrast(page, selector, colour):
    """Against the card behind it, as the accessibility guidelines define it."""

    def luminance(selector, name):
        style = page.locator(selector).first.evaluate(f"one => getComputedStyle(one).{name}")
        levels = torch.tensor([int(level) for level in re.findall(r"\d+", style)[:3]]) / 255
        return float(((levels + 0.055) / 1.055) ** 2.4 @ torch.tensor([0.2126, 0.7152, 0.0722]))

    dark, light = sorted([luminance(selector, colour), luminance("section", "backgroundColor")])
    return (light + 0.05) / (dark + 0.05)


def test_text_and_charts_stand_out_in_dark_mode_and_in_print(opened, report):
    page, backgrounds = opened(report), []
    tick = page.locator("#plot-accuracy .xtick text").first
    for scheme, ink in (("light", "rgb(29, 36, 51)"), ("dark", "rgb(230, 233, 239)")):
        page.emulate_media(color_scheme=scheme)
        sync_api.expect(tick).to_have_css("fill", ink)
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert min(contrast(page, one, "color") for one in (".lead", ".caption", "summary")) > 4.5
        assert contrast(page, "#plot-accuracy .xtick text", "fill") > 4.5
    assert backgrounds[0] != backgrounds[1]

    # Paper is white whatever the screen is, and has nothing to unfold or to split a chart.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 720, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    sync_api.expect(tick).to_have_css("fill", "rgb(29, 36, 51)")
    assert not page.locator("details:not([open])").count() and page.is_hidden("#save")
    sync_api.expect(page.locator(".chart").first).to_have_css("break-inside", "avoid")
    assert page.evaluate(_LAYOUT_FAULTS) == []
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details:not([open])").count()


def test_the_keyboard_reaches_every_control(opened, report):
    page = opened(report)
    controls = page.locator(":is(button, select, input, summary):visible:not(:disabled)")
    controls.evaluate_all("all => all.forEach(one => one.onfocus = () => one.dataset.reached = 1)")
    for _ in range(controls.count() + page.locator(".scroll:visible").count()):
        page.keyboard.press("Tab")
    assert page.locator("[data-reached]").count() == controls.count() > 40
    before = page.input_value("#eps-value")
    page.locator("#eps").press("Home")
    assert page.input_value("#eps-value") == "0" != before
    page.locator("#verdict summary").press("Enter")
    assert page.is_visible("#verdict p")
