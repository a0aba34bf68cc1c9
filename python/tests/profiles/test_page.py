"""The page, in Chromium."""

import os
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
    expect(page.locator("#resident")).to_contain_text("Memory at its highest")
    expect(page.locator("#resident")).to_contain_text("small Python objects")
    expect(table).not_to_contain_text("import")
    page.get_by_label("Imports").check()
    expect(table).to_contain_text("import")
    page.locator("#view").select_option(label="tensors")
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


@pytest.fixture(params=[(1280, 800), (360, 740)], ids=["desktop", "phone"])
def opened(request, page, command, tmp_path):
    """Opens the page of job.profile. With TEST_SCREENSHOTS=FOLDER, its last state is saved there."""

    def run(*options):
        command("report", "job.profile", "--html=page.html", *options)
        page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
        page.goto((tmp_path / "page.html").as_uri())
        for name in ("#verdict", "#total .figure"):
            expect(page.locator(name)).to_be_in_viewport(ratio=1)
        return page

    yield run
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param[0]
    if folder := os.environ.get("TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)


def span(page):
    return page.evaluate("[chart.from, chart.to]")


def drag(page, start, end):
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 100), page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 100), page.mouse.up()


def solid_share(page, height):
    """The share of the chart's columns that have a solid colour at a share of its height."""
    script = """(height) => {
        const y = MARGIN.top + (1 - height) * (chart.canvas.height - MARGIN.top - MARGIN.bottom);
        const { data } = chart.canvas.getContext("2d").getImageData(MARGIN.left, y, chart.width, 1);
        return data.filter((value, at) => at % 4 === 3 && value === 255).length / chart.width;
    }"""
    return page.evaluate(script, height)


TRAINING = """
    import time, tenure, torch
    def small_table():
        return torch.ones(1536)
    table = small_table()
    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(6)])
    optimizer, kept = torch.optim.SGD(model.parameters()), []
    for step in range(20):
        scores = model(torch.ones(2048, 256))
        scores.sum().backward(), optimizer.step(), optimizer.zero_grad()
        kept.append(scores.detach())
        tenure.step(), time.sleep(0.2)
"""


def test_a_pytorch_job_by_mouse_and_by_keyboard(profiled, opened):
    profiled(TRAINING)
    page = opened()
    heading, opening = page.locator("#moment"), span(page)
    expect(page.locator("#verdict")).to_contain_text("Store less in kept at job.py:11")
    expect(page.locator("#hints tr").first).to_be_in_viewport()
    expect(page.locator("#total")).to_contain_text("activations")
    expect(page.locator("#leaks")).to_contain_text("held by kept")
    expect(heading).to_contain_text("of imports")
    # The job's curve fills the chart, on top of far larger imports.
    assert solid_share(page, 0.4) > 0.1

    drag(page, 0.7, 0.9)
    zoomed = span(page)
    assert zoomed[1] - zoomed[0] < (opening[1] - opening[0]) / 3
    page.locator("#chart").press("ArrowRight")
    page.get_by_label("Packages' frames").check()
    page.get_by_role("searchbox").fill("linear")
    assert span(page) == zoomed
    page.get_by_role("button", name="All", exact=True).click()
    assert span(page) == opening

    page.locator("#view").select_option(label="tensors")
    page.get_by_role("searchbox").fill("small_table")
    expect(heading).to_contain_text("of which 6.00 KiB found")
    expect(page.locator("#flame .match")).to_have_text(["6.00 KiB job.py:4 return torch.ones(1536)"])
    page.get_by_role("searchbox").fill("")

    page.locator("#chart").focus()
    for keys, text in [
        ("Home", "in step 1:"),
        ("Shift+ArrowRight PageDown PageDown", "in step 3:"),
        ("p", "The peak"),
    ]:
        [page.keyboard.press(key) for key in keys.split()]
        expect(heading).to_contain_text(text)
    page.keyboard.press("End"), page.keyboard.press("Shift+ArrowLeft")
    expect(heading).to_contain_text("in step 20:")
    page.emulate_media(color_scheme="dark")
    page.locator("#flame button").first.focus()
    page.keyboard.press("Tab"), page.keyboard.press("Enter")
    expect(focused := page.locator("#flame button:focus-visible")).to_have_css("outline-style", "solid")
    expect(page.locator("#frame")).to_have_text(focused.get_attribute("aria-label"))


def test_a_job_without_tensors_whose_spikes_are_brief(profiled, opened, tmp_path):
    source = """
        import time
        base = b"x" * (SIZE << 20)
        for step in range(1500):
            spike = bytes(40 << 20)
            del spike
            time.sleep(0.002)
        """
    profiled(source.replace("SIZE", "2"))
    (tmp_path / "job.profile").rename(tmp_path / "old.profile")
    profiled(source.replace("SIZE", "10"))
    page = opened("--against=old.profile")
    expect(page.locator("#against")).to_contain_text("+8.00 MiB")
    expect(page.locator("#live")).to_contain_text("spike = bytes")
    assert solid_share(page, 0.1) > 0.8
    assert solid_share(page, 0.5) < 0.1


def test_every_card_follows_the_chosen_process(profiled, opened):
    profiled("""
        import multiprocessing, time, numpy as np
        def work():
            rows = []
            for step in range(30):
                rows.append(np.ones(1 << 17)), time.sleep(0.01)
        table = np.ones(90 << 17)
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        """)
    page = opened()
    expect(page.locator("#leaks")).to_contain_text("rows")
    page.locator("#processes").get_by_role("button", name="main").click()
    expect(page.locator("#leaks")).to_contain_text("Nothing grows")
    expect(page.locator("#verdict")).to_contain_text("job.py:7")
    page.get_by_label("Process", exact=True).select_option(index=2)
    for card in ("#verdict", "#hints", "#live", "#resident", "#leaks"):
        expect(page.locator(card)).to_contain_text("rows")
        expect(page.locator(card)).not_to_contain_text("table")
    expect(page.locator("#total")).to_contain_text("This process's total")


def test_a_killed_job_opens_at_its_end(profiled, opened):
    source = """
        import os, time, numpy as np
        np.ones(60 << 17), time.sleep(0.1)
        last = np.ones(30 << 17)
        time.sleep(0.1), os.kill(os.getpid(), 9)
        """
    profiled(source, status=-9)
    page = opened()
    expect(page.locator("#alerts")).to_contain_text("it was killed")
    expect(page.locator("#moment")).to_contain_text("The end")
    expect(page.locator("#live tr").first).to_contain_text("last = np.ones")


@pytest.mark.parametrize(("rows", "live"), [("", "0 B"), ("alloc,0,2048\n", "2.00 KiB")])
def test_a_notebook_shows_it_inline(page, tmp_path, rows, live):
    (tmp_path / "t.csv").write_text("op,id,size\n" + rows)
    page.set_content(f"<h1>A notebook</h1>{tenure.report(tmp_path / 't.csv')._repr_html_()}")
    expect(page.frame_locator("iframe").locator("#moment")).to_contain_text(f"{live} live")
