"""The page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import tenure

HOSTILE = "\x1b[2J</script><img src=x onerror=alert(1)>"
JOB = f"""
import multiprocessing, time, numpy as np
weights = np.empty(4 << 20, "u1")  # {HOSTILE}
def work():
    batch = np.empty(1 << 20, "u1")  # batch
def phase(size):
    block = np.empty(size << 20, "u1")  # phase
    time.sleep(0.2)
phase(16)  # early
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start(), worker.join()
phase(8)  # late
"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It must raise no error, open no dialog and fetch nothing."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("page.html") or faults.append(request))
    yield page
    page.close()
    assert faults == []


def test_a_moment_can_be_picked_searched_and_zoomed(python, command, page, tmp_path):
    (tmp_path / "<b>job.py").write_text(JOB)
    python("-m", "tenure", "--profile=p", "<b>job.py")
    text = command("report", "p", "--html=page.html").stdout
    assert "\x1b" not in text
    assert "\\u{1b}[2J" in text
    page.goto((tmp_path / "page.html").as_uri())
    heading, table, flame = page.locator("#moment"), page.locator("#live"), page.locator("#flame")
    expect(heading).to_contain_text("20.0 MiB live")
    expect(table).to_contain_text(f'<b>job.py:3 weights = np.empty(4 << 20, "u1")  # {HOSTILE}')
    expect(flame).to_contain_text("phase(16)  # early")
    assert page.locator("img, b").count() == 0

    # Halfway between the last allocation and its free.
    x = page.evaluate(
        "const { times, totals } = chart.view, at = totals.lastIndexOf(12 << 20);"
        "chart.xAt((times[at] + times[at + 1]) / 2)"
    )
    page.locator("#chart").click(position={"x": x, "y": 100})
    expect(heading).to_contain_text("12.0 MiB live")
    expect(flame).to_contain_text("# late")
    page.keyboard.press("ArrowRight")
    expect(heading).to_contain_text("4.00 MiB live")

    page.get_by_role("button", name="Peak", exact=True).click()
    page.get_by_role("searchbox").fill("EARLY")
    expect(heading).to_contain_text("of which 16.0 MiB found")
    expect(table).not_to_contain_text("weights")
    page.get_by_role("searchbox").fill("")
    flame.get_by_role("button", name="# early").click()
    expect(flame).not_to_contain_text("weights")

    span, box = page.evaluate("chart.to - chart.from"), page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100), page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100), page.mouse.up()
    assert page.evaluate("chart.to - chart.from") < span / 5

    page.locator("#processes").get_by_role("button", name="worker").click()
    expect(heading).to_contain_text("1.00 MiB live")
    expect(table).to_contain_text("# batch")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(("rows", "live"), [("", "0 B"), ("alloc,0,2048\n", "2.00 KiB")])
def test_a_notebook_shows_it_inline(page, tmp_path, rows, live):
    (tmp_path / "t.csv").write_text("op,id,size\n" + rows)
    page.set_content(f"<h1>A notebook</h1>{tenure.report(tmp_path / 't.csv')._repr_html_()}")
    expect(page.frame_locator("iframe").locator("#moment")).to_contain_text(f"{live} live")
