"""The pages, in a real browser. Tests share their runs and their tabs, as both are slow to make."""

import copy
import csv
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from browsing import (
    LAYOUT_FAULTS,
    PHONE,
    Tabs,
    chosen_ray,
    chromium,
    column,
    drawn,
    faults_of,
    heading,
    least_contrast,
    listed,
    margins,
    pixels,
    settle,
)
from networks import linear, tent
from rayprobe import Model, RayprobeError
from rayprobe.report import inputs
from rayprobe.results.showcase import telling_rays
from studies import analyze, tabular

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def tabs():
    with chromium() as browser:
        yield Tabs(browser)


@pytest.fixture
def opened(tabs):
    with tabs.watched():
        yield tabs.open


@pytest.fixture(scope="module")
def run():
    model = rayprobe.load_model("lenet_mnist")
    return rayprobe.analyze(
        model, samples=12, probe_samples=200, at=[1, 2], planes=1, progress=False
    )


@pytest.fixture(scope="module")
def ray(run):
    return run.rays.query("direction == 'gaussian' and margin < 14").iloc[-1]


@pytest.fixture(scope="module")
def report(run, ray, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return run.report(path, rays=[(ray["sample"], "gaussian")])


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """Sixteen features, of which the first is a time in seconds."""
    torch.manual_seed(0)
    units = torch.tensor([3e7, 1e-9, *[1.0] * 14])
    module = nn.Linear(16, 3, bias=False)
    module.weight.data /= units
    path = tmp_path_factory.mktemp("table") / "table.csv"
    names = ["seconds", "concentration", *(f"f{place}" for place in range(14))]
    pd.DataFrame(torch.randn(16, 16) * units, columns=names).to_csv(path, index=False)
    return analyze(module, f"{path}:label=none", scale="std", attack="deepfool", certify=True)


@pytest.fixture(scope="module")
def table_report(table_run, tmp_path_factory):
    return table_run.report(tmp_path_factory.mktemp("table") / "report.html")


@pytest.fixture(scope="module")
def series():
    """Class 0 lies above `place` on the first feature. Class 1 has only two inputs."""
    x = torch.stack([torch.linspace(1, 2, 23), torch.zeros(23)], 1)
    x[:2, 0] = -5
    runs = []
    for name, step, place in (("step10", 10, 1.32), ("step20", 20, -2), ("final", 30, 0)):
        facts = {"step": step, "step_is_assumed": name == "final"}
        model = Model(linear([[1, 0], [0, 0]], [0, place]), name, facts=facts)
        settings = {"directions": ["mfgm", "nearest"], "attack": "deepfool", "at": [2.5]}
        runs.append(analyze(model, (x, (x[:, 0] < 0).long()), **settings))
    return rayprobe.compare(*runs)


@pytest.fixture(scope="module")
def series_page(series, tmp_path_factory):
    return series.report(tmp_path_factory.mktemp("series") / "series.html")


def shows_added(page, sample):
    return re.match(f"gaussian, ([^:]+, )?added: sample {sample},", chosen_ray(page))


def link_to_a_plane(run):
    plane = next(iter(run._results.planes.values()))
    return f"ray={plane.sample}:{plane.direction}:{plane.draw}"


def test_the_explorer_follows_a_ray_across_its_flip(opened, run, ray, report):
    page = opened(report)
    assert page.locator("#findings h2").all_inner_texts() == [
        "How robust is it?",
        "Where is it weakest?",
        "How far can this be trusted?",
    ]
    assert drawn(page) == set(run.figures()) and len(drawn(page)) == 11
    assert shows_added(page, ray["sample"])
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


def test_a_curves_slider_is_in_degrees_and_shows_the_turned_picture(opened):
    model = rayprobe.load_model("lenet_mnist")
    run = rayprobe.stress(model, corruptions="rotate:max=180,fill=1", samples=4, progress=False)
    page = opened(run.report())
    assert drawn(page) == set(run.figures())
    expect(page.locator("#eps-name")).to_have_text("rotate (degrees)")
    sample = int(re.search(r"sample (\d+)", chosen_ray(page))[1])
    point = run.table("breaking_points").set_index("sample").loc[sample]
    assert float(page.input_value("#eps-value")) == pytest.approx(point.strength, rel=1e-3)
    assert page.inner_text("#class") == str(point.new_class)

    turned = pixels(page)
    page.locator("#eps").scroll_into_view_if_needed()
    box = page.locator("#eps").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    assert page.input_value("#eps-value") == "0"
    assert page.inner_text("#class") == str(point.prediction) and pixels(page) != turned
    assert faults_of(page) == []


def test_a_signal_is_drawn_as_lines(opened):
    module = nn.Sequential(nn.Conv1d(2, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))
    run = analyze(module, torch.randn(2, 2, 40), directions=["mfgm"], attack=None)
    page = opened(run.report())
    flipped = pixels(page)
    page.fill("#eps", "0")
    assert pixels(page) != flipped


def test_a_series_page_names_the_best_and_what_each_verdict_rests_on(opened, series, series_page):
    page = opened(series_page)
    assert drawn(page) == set(series.figures()) >= {"accuracy_by_step", "ratios", "classes"}
    assert page.inner_text("#best").startswith("At ε = 2.5, the best checkpoint is step20,")
    assert "at an assumed step: final" in page.inner_text("#series")
    assert "more than 1% sooner" in page.inner_text("#threshold")

    table = page.get_by_role("region", name="Margins by direction")
    head, *rows = [line.split("\t") for line in table.locator("tr").all_inner_texts()]
    shown = pd.DataFrame(rows, columns=head)
    assert set(shown.direction) == {"mfgm", "nearest boundary"}
    # step10 gets only the inputs above 1.32 right, so their baseline is not that of all inputs.
    along = shown[shown.direction == "mfgm"].set_index("run")
    assert along.baseline.tolist() == ["1.73", "1.59", ""]
    step10 = along.loc["step10", ["median", "baseline", "ratio"]].astype(float)
    assert step10.ratio == pytest.approx(step10["median"] / step10.baseline, rel=0.01)

    assert page.locator("#plot-classes .ytick").all_text_contents() == ["0"]
    assert "under 3 pairs" in page.inner_text("#classes")


def test_the_chart_of_classes_leaves_out_those_that_the_text_does(opened, run, report):
    sizes = run.table("nearest_by_class").set_index("class").inputs
    shown = opened(report).locator("#plot-classes .ytick").all_text_contents()
    assert sorted(map(int, shown)) == sorted(sizes.index[sizes >= 3]) != sorted(sizes.index)


def test_a_users_text_stays_text_in_the_page_and_the_table(opened, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", "=SUM(A1)", '<a href="x">{{ 7 * 7 }}</a>']
    (tmp_path / "data").mkdir()
    for shade, name in enumerate(["=SUM(A1)", "<script>alert(1)", "@é, x"]):
        Image.new("L", (4, 4), 120 * shade).save(tmp_path / "data" / f"{name}.png")
    (tmp_path / "data" / "<b>cut.png").write_bytes(b"\x89PNG")
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    model = Model(module, "<i>net</i>", input_shape=(1, 4, 4), class_names=names)
    run = analyze(model, tmp_path / "data", out=tmp_path / "run", attack="deepfool")

    page = opened(run.folder / "report.html")
    assert page.inner_text("h1") == "<i>net</i>" and page.inner_text("#class") in names
    assert "<b>cut.png" in page.inner_text("main")
    page = opened(run.folder / "report.html", "ray=<img src=x>&class=<i>x</i>")
    assert "<img src=x>" in page.inner_text("#explorer-notice")
    assert page.locator("main img, main i, main b, main script, main svg a").count() == 0
    assert set(column(page, "class")) <= {"", *names} and "=SUM(A1).png" in column(page, "file")
    with (run.folder / "rays.csv").open(encoding="utf-8", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=SUM(A1).png", "'@é, x.png"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert "=SUM(A1).png" in set(rayprobe.load(run.folder).rays.path)


def test_growth_is_drawn_beside_its_control(opened, run, report):
    page = opened(report)
    page.click("#moved summary")
    expect(page.locator("#growth .legend").last).to_contain_text("noise as long as mfgm")
    drawn_shares = page.evaluate("byId('plot-growth').data[0].y")
    assert drawn_shares == pytest.approx(run.table("growth").query("direction == 'mfgm'").moved)
    for chart in ("advantage", "growth", "tap_crossings"):
        bars = page.locator(f"#plot-{chart} .yerror")
        places = bars.evaluate_all("all => all.map(bar => bar.getAttribute('d').split(',')[0])")
        assert len(set(places)) == len(places) > 10, "one interval hides another"


def test_the_sentence_and_the_chart_give_one_depth(opened, report):
    rays = opened(report).evaluate(
        """EXPLORER.rays.map((ray) => {
          const between = ray.eps.slice(1).map((eps, place) => 0.8 * eps + 0.2 * ray.eps[place]);
          return [depthTrace(ray), between.map((eps) => [eps, aboutDepth(ray, eps)[0]])];
        })"""
    )
    depths = set()
    for trace, sentences in rays:
        for eps, sentence in sentences:
            depth = trace["y"][np.searchsorted(trace["x"], eps) - 1]
            assert sentence.startswith("Never" if depth == 10 else f"Depth {depth}:")
            depths.add(depth)
    assert len(depths) > 2


def test_names_of_attacks_and_layers_are_set_as_code(opened, report):
    page = opened(report)
    assert "sought by the attack best and rays along" in page.inner_text("#robust")
    names = {"#robust": "best", "#ranking": "gaussian", "#growth": "conv1", "#layers": "linear2"}
    for part, name in names.items():
        assert {name, "mfgm"} <= set(page.locator(f"{part} :is(p, li) code").all_text_contents())


def test_the_band_of_certificates_is_drawn(opened, table_report):
    page = opened(table_report)
    expect(page.locator("#plot-accuracy .js-fill")).to_be_visible()
    assert "The true curve lies in the shaded band" in page.inner_text("#findings")


def test_fragile_inputs_are_listed_with_their_features(opened, table_run, table_report):
    page = opened(table_report)
    listing = page.locator("#notable table").first
    fragile = table_run.table("inputs").nsmallest(8, "signed_margin")["sample"]
    assert listing.locator("tbody tr > :first-child").all_text_contents() == [*map(str, fragile)]
    assert "concentration" in listing.inner_text() and "Kendall" in page.inner_text("#notable")

    listing.locator("tbody tr").last.click()
    assert f"sample {fragile.iloc[-1]}," in chosen_ray(page)
    page.evaluate("window.embedded = EXPLORER.rays.splice(0)")  # As if there had been no room.
    listing.locator("button").first.press("Enter")
    page.evaluate("EXPLORER.rays.push(...embedded)")
    command = page.inner_text("#fragile-notice .command")
    assert command.startswith(f"rayprobe report DIR --ray {fragile.iloc[0]}:")


def test_suspect_labels_are_listed_with_their_pictures(opened, tmp_path):
    x = torch.linspace(0, 1, 4).view(4, 1, 1, 1).expand(4, 1, 4, 4)
    bright_or_dark = nn.Sequential(nn.Flatten(), linear([[0] * 16, [1] * 16], [8, 0]))
    run = analyze(bright_or_dark, (x, torch.tensor([0, 1, 1, 0])), out=tmp_path, attack="deepfool")
    page = opened(run.folder / "report.html")
    captions = page.locator("#suspect figcaption").all_text_contents()
    assert [caption.split("\n")[0] for caption in captions] == ["sample: 3", "sample: 1"]
    first_pixel = "one => one.getContext('2d').getImageData(0, 0, 1, 1).data[0]"
    assert page.locator("#suspect canvas").first.evaluate(first_pixel) == 255


def test_the_embedded_rays_are_bounded_and_a_missing_one_is_named():
    directions = [f"deepfool:steps={steps}" for steps in range(5, 20)]
    run = analyze(*tabular(inputs=4), directions=directions, attack=None)
    assert 15 <= len(telling_rays(run._results)) <= 24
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


def test_a_row_opens_its_ray_and_back_returns_to_the_table(opened, ray, report):
    page = opened(report, "direction=gaussian")
    page.select_option("#ray", index=1)
    before = chosen_ray(page)
    opener = page.get_by_role("button", name=f"Open sample {ray['sample']}", exact=True)
    opener.scroll_into_view_if_needed()
    opener.press("Enter")
    assert shows_added(page, ray["sample"])
    expect(page.locator("#ray")).to_be_in_viewport()
    expect(opener).not_to_be_in_viewport()
    page.fill("#eps", "100")  # A drag is no step of its own.

    page.go_back()
    expect(opener).to_be_in_viewport()
    assert chosen_ray(page) == before and set(column(page, "direction")) == {"gaussian"}
    page.select_option("#filter-direction", "mfgm")
    page.go_back()
    expect(page.locator("#filter-direction")).to_have_value("gaussian")
    page.go_forward()
    expect(page.locator("#filter-direction")).to_have_value("mfgm")


def test_a_row_that_does_not_open_looks_different_and_answers_on_screen(opened, report):
    page = opened(report, "sort=margin")
    embedded = " ".join(page.locator("#ray option").all_text_contents())
    colours = page.locator("#rows tbody button").evaluate_all(
        "all => all.map(one => getComputedStyle(one).color)"
    )
    looks = {True: set(), False: set()}
    rows = zip(column(page, "sample"), column(page, "direction"), colours, strict=True)
    for sample, direction, colour in rows:
        looks[bool(re.search(f"{direction}, [^:]+: sample {sample},", embedded))].add(colour)
    assert len(looks[True]) == len(looks[False]) == 1 and looks[True] != looks[False]

    row = page.locator("#rows tbody tr:not(.opens)").first
    row.evaluate("row => row.scrollIntoView({block: 'end'})")
    row.click()
    expect(page.locator("#command .command")).to_be_in_viewport(ratio=0.9)


def test_a_link_to_a_missing_ray_gives_the_command_and_earlier_rays_stay(
    opened, table_run, table_report, rayprobe_command, tmp_path
):
    embedded = opened(table_report).evaluate("EXPLORER.rays.map(keyOfRay)")
    samples = table_run.table("inputs")["sample"]
    first, second, *_ = (sample for sample in samples if f"{sample}:mfgm:0" not in embedded)
    folder = shutil.copytree(table_run.folder, tmp_path / "run")
    page = opened(table_report, f"ray={first}:mfgm:0&eps=0.25")
    expect(page.locator("#explorer-notice")).to_be_in_viewport()
    assert page.is_hidden("#eps") and not page.locator("#ray option:checked").count()

    program, *arguments = shlex.split(page.inner_text("#explorer-notice .command"))
    arguments[arguments.index("DIR")] = folder
    assert program == "rayprobe" and rayprobe_command(*arguments)[0] == 0
    page.select_option("#ray", index=[0])
    assert page.is_visible("#eps") and page.is_hidden("#explorer-notice")

    assert rayprobe_command("report", folder, "--ray", f"{second}:mfgm")[0] == 0
    page = opened(folder / "report.html", f"ray={first}:mfgm:0&eps=0.25")
    assert f"added: sample {first}," in chosen_ray(page)
    assert page.input_value("#eps-value") == "0.25"
    assert page.locator("#ray option", has_text="added").count() == 2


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
    page = opened(report, link.removeprefix("#"), afresh=True)
    assert view() == chosen
    expect(page.locator("#rows thead")).to_be_in_viewport()  # It was used last.
    assert page.is_hidden("#inputs-notice") and page.is_hidden("#explorer-notice")


def test_a_link_says_what_it_cannot_show(opened, run, ray, report):
    page = opened(report, "sort=constructor&page=9&class=none&most=x")
    expect(page.locator("#inputs-notice")).to_be_in_viewport()
    for words in ("“constructor”", "page 9 of 2", "class “none”", "“x” is no distance"):
        assert words in page.inner_text("#inputs-notice")
    assert listed(page) == len(run.rays)

    page = opened(report, "ray=none")
    assert "“none”" in page.inner_text("#explorer-notice") and page.is_hidden("#perturbed")
    for eps in ("x", "999"):
        page = opened(report, f"ray={ray['sample']}:gaussian&eps={eps}")
        assert f"asks for ε = {eps}," in page.inner_text("#explorer-notice")
        assert shows_added(page, ray["sample"])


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
    for text, eps in (("8/255", "0.03137"), ("64/255", "0.251")):
        box.clear()
        box.press_sequentially(text)
        box.press("Enter")
        assert box.input_value() == text and not page.is_checked("#whole")
        assert page.get_attribute("#eps", "aria-valuetext") == eps
    box.fill("0,5")
    box.press("Enter")
    assert "“0,5” is no distance" in page.inner_text("#eps-notice")
    box.fill("1000000")
    box.press("Enter")
    assert float(box.input_value()) == pytest.approx(ray.eps_max)
    assert page.input_value("#eps") == "1000"
    box.fill("-1")
    box.press("Enter")
    assert box.input_value() == page.input_value("#eps") == "0"
    box.fill("2")
    box.clear()
    box.press("Tab")
    assert box.input_value() == "2"
    box.fill("0.0001234567")
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_point_stays_on_the_planes_edge_and_the_hint_names_a_real_label(opened, run, report):
    def blue_pixels():
        """Only the ray's line, its point and the arrow have no red in them."""
        return page.locator("#plane").evaluate(
            """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
              .data.filter((level, place) => place % 4 === 0 && level === 0).length"""
        )

    page = opened(report, link_to_a_plane(run))
    assert not page.text_content("#plane-edge")
    with_the_point = blue_pixels()
    plane = next(iter(run._results.planes.values()))
    page.fill("#eps-value", str(2 * plane.extent))
    assert "has left the plane" in page.inner_text("#plane-edge")
    assert blue_pixels() > with_the_point

    labels = page.locator("#ray option").all_text_contents()
    page.select_option("#ray", label=next(one for one in labels if "plane" not in one))
    mark = re.search("“(.*)”", page.inner_text("#plane-about"))[1]
    assert sum(mark in label for label in labels) == len(run._results.planes)


def test_the_list_of_features_shows_its_order_and_its_length(opened, table_report):
    page = opened(table_report)
    assert "16 of 16 features moved. The list shows 12." in page.inner_text("#features-about")
    page.click("#all-features")
    head, *rows = [line.split("\t") for line in page.locator("#features tr").all_inner_texts()]
    table = pd.DataFrame(rows, columns=head).set_index("feature").astype(float)
    assert len(table) == 16 and table["in std"].abs().is_monotonic_decreasing
    assert table.change.abs().idxmax() == "seconds" and (table.was != table.now).all()


def test_what_is_saved_carries_its_key_and_needs_no_network(opened, run, report):
    """`opened` fails the test on any request."""
    page = opened(report, f"{link_to_a_plane(run)}&eps=1.5")
    plane = next(iter(run._results.planes.values()))
    assert page.locator(".modebar-btn, form, a[href], iframe").count() == 0
    page.evaluate(
        """() => {
          const { fillText } = CanvasRenderingContext2D.prototype;
          window.written = [];
          CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
            written.push(text);
            fillText.call(this, text, ...place);
          };
        }"""
    )
    with page.expect_download() as view:
        page.click("#save")
    name = f"LeNet-sample-{plane.sample}-{plane.direction}-eps-1.5.png"
    assert view.value.suggested_filename == name
    with Image.open(view.value.path()) as picture:
        assert picture.width == 2200 and picture.convert("L").getextrema()[0] < 100
    classes = page.locator("#plane-legend li").all_text_contents()
    assert classes and {f"class {name}" for name in classes} <= set(page.evaluate("written"))

    with page.expect_download() as chart:
        page.locator("#findings .chart > button").click()
    texts = re.findall(r">([^<>]+)</text>", chart.value.path().read_text(encoding="utf-8"))
    assert {"ε = 1", "ε = 2", "worst change found", "along mfgm"} <= set(texts)
    page.click("#enlarge")
    assert page.locator("#large canvas:visible").count() >= 3
    page.keyboard.press("Escape")
    assert page.is_hidden("#large")


def test_nothing_overlaps_or_is_cut_off(opened, report, table_report, series_page):
    paths = report, table_report, series_page
    assert [faults_of(opened(path)) for path in paths] == [[], [], []]


def test_on_a_phone_the_slider_shares_a_screen_with_all_that_it_moves(opened, run, report):
    page = opened(report, link_to_a_plane(run), width=PHONE)
    page.locator("#crossings").evaluate("crossings => crossings.scrollIntoView()")
    for part in ("#eps", "#class", "#perturbed", "#plane", "#ladders"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    page.locator("#plane-about").scroll_into_view_if_needed()
    expect(page.locator("#eps")).to_be_in_viewport()


@pytest.mark.slow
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


def test_text_and_charts_stand_out_in_dark_mode_and_in_print(opened, report):
    backgrounds = []
    for scheme, ink in (("light", "rgb(29, 36, 51)"), ("dark", "rgb(230, 233, 239)")):
        page = opened(report, scheme=scheme)
        tick = page.locator("#plot-accuracy .xtick text").first
        expect(tick).to_have_css("fill", ink)
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert least_contrast(page, ".lead, .caption, summary", "color") > 4.5
        assert least_contrast(page, "#plot-accuracy text", "fill") > 4.5
    assert backgrounds[0] != backgrounds[1]
    page.fill("#eps", "300")
    assert least_contrast(page, ".js-line, #ladders .shapelayer path", "stroke") > 3

    # Paper is white whatever the screen is, and has nothing to unfold or to split a chart.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 720, "height": 1000})
    page.evaluate("scrollTo(0, 0)")
    settle(page)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(tick).to_have_css("fill", "rgb(29, 36, 51)")
    assert not page.locator("details:not([open])").count() and page.is_hidden("#save")
    expect(page.locator(".chart").first).to_have_css("break-inside", "avoid")
    assert page.evaluate(LAYOUT_FAULTS) == []
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details:not([open])").count()


def test_the_keyboard_reaches_every_control(opened, report):
    page = opened(report)
    controls = page.locator(":is(button, select, input, summary):visible:not(:disabled)")
    controls.evaluate_all("all => all.forEach(one => one.onfocus = () => one.dataset.reached = 1)")
    page.click("h1")
    for _ in range(controls.count() + page.locator(".scroll:visible").count()):
        page.keyboard.press("Tab")
    assert page.locator("[data-reached]").count() == controls.count() > 40
    before = page.input_value("#eps-value")
    page.locator("#eps").press("Home")
    assert page.input_value("#eps-value") == "0" != before
    page.locator("#verdict summary").press("Enter")
    assert page.is_visible("#verdict p")
