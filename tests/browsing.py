"""Opens pages in a real browser, and reads what they show."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text(encoding="utf-8")
LAPTOP = 1366
PHONE = 390

_OFFLINE = "gpu quic background-networking component-update sync"
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if not path:
        pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _OFFLINE.split())]
        yield playwright.chromium.launch(executable_path=path, args=flags)


class Tabs:
    """A tab for each file. Loading is slow, so a file that is open only gets a new address."""

    def __init__(self, browser):
        self._context = browser.new_context(offline=True)
        self._context.on("request", self._note_request)
        self._pages = {}
        self._visits = 0
        self.problems = []

    @contextmanager
    def watched(self):
        """Fails on any script error, or request for another file."""
        self.problems.clear()
        yield
        assert not self.problems, self.problems

    def _note_request(self, request):
        url = request.url.partition("#")[0]
        if url not in self._pages and not url.startswith(("data:", "blob:")):
            self.problems.append(f"a request for {url}")

    def _note_error(self, error):
        self.problems.append(error)

    def _note_message(self, message):
        # What the page's own policy blocks makes no request, but is an error on the console.
        if message.type == "error":
            self.problems.append(message.text)

    def open(self, path, view="", width=LAPTOP, scheme="light", afresh=False):
        """`view` is what follows the # of a link."""
        url = path.as_uri()
        if afresh and url in self._pages:
            self._pages.pop(url).close()
        is_new = url not in self._pages
        if is_new:
            self._pages[url] = self._context.new_page()
            self._pages[url].on("pageerror", self._note_error)
            self._pages[url].on("console", self._note_message)
        page = self._pages[url]
        page.bring_to_front()
        page.set_viewport_size({"width": width, "height": 768})
        page.emulate_media(media="screen", color_scheme=scheme)
        if is_new:
            page.goto(f"{url}#{view}")
        else:
            self._visits += 1  # A browser does nothing for the address that it is at.
            settle(page)
            page.evaluate("document.querySelectorAll('details').forEach(one => one.open = false)")
            page.evaluate("scrollTo(0, 0)")
            page.evaluate("view => { location.hash = view }", f"visit={self._visits}&{view}")
        settle(page)
        return page


def settle(page):
    """Waits until the page has handled its events, and drawn itself."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def faults_of(page):
    """Of its layout on a laptop and on a phone, and signs of text that was not made for readers."""
    faults = []
    for width in (LAPTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 768})
        settle(page)
        faults += page.evaluate(LAYOUT_FAULTS)
    return faults + re.findall(r"`|≤ 0%|\b(?:nan|NaN|undefined|null)\b", page.inner_text("main"))


def drag_by_touch(page, selector, start, end):
    """From one share of its width to another, and a little downwards, as a finger goes."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for step, share in enumerate(torch.linspace(start, end, 4).tolist()):
        point = {"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2 + 3 * step}
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()
    settle(page)


def pixels(page, canvas="perturbed"):
    return page.locator(f"#{canvas}").evaluate("canvas => canvas.toDataURL()")


def drawn(page):
    plots = page.locator(".plot:has(.main-svg)")
    return set(plots.evaluate_all("all => all.map(plot => plot.id.replace('plot-', ''))"))


def heading(page, name):
    return page.locator("#rows th").filter(has=page.get_by_text(name, exact=True))


def column(page, name):
    place = page.locator("#rows th").all_text_contents().index(name) + 1
    return page.locator(f"#rows tr:not(.answer) td:nth-child({place})").all_text_contents()


def margins(page):
    return [float(text.replace("–", "inf")) for text in column(page, "margin") if text]


def listed(page):
    return int(page.inner_text("#showing").rpartition(" of ")[2])


def chosen_ray(page):
    return page.locator("#ray option:checked").text_content()


def least_contrast(page, selector, colour):
    """Against the card behind them, as the accessibility guidelines define it."""

    def luminances(selector, name):
        read = f"all => all.map(one => getComputedStyle(one).{name})"
        styles = page.locator(selector).evaluate_all(read)
        levels = [list(map(int, re.findall(r"\d+", style)[:3])) for style in styles]
        linear = ((torch.tensor(levels) / 255 + 0.055) / 1.055) ** 2.4
        return linear @ torch.tensor([0.2126, 0.7152, 0.0722])

    ratios = (luminances(selector, colour) + 0.05) / (
        luminances("section", "backgroundColor")[0] + 0.05
    )
    return float(torch.maximum(ratios, 1 / ratios).min())
