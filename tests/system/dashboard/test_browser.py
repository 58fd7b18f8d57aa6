"""The pages in Debian's Chromium."""

import shlex

import pytest
from playwright.sync_api import expect

from opgauge.service.settings import Settings
from opgauge.service.store import specs, tokens
from tests.support.services import eventually, listening, service_with
from tests.system.dashboard.lab import HOSTILE, wrong

MANIFEST = """
name = "geglu-by-fours"
op = "splitgelu"
backend = "opencl"

[[variant]]
source = "geglu.cl"

[[variant.launch]]
entry = "geglu"
args = ["x", "y", "i32(cols)"]
global = ["cols // 4", "rows"]  # The planted bug: this rounds down.
"""
SOURCE = """
#include "gelu.h"
kernel void geglu(global const float *x, global float *y, int cols) {
    const int row = get_global_id(1), first = 4 * get_global_id(0);
    for (int c = first; c < min(first + 4, cols); c++)
        y[row * cols + c] = x[2 * row * cols + c] * gelu(x[2 * row * cols + cols + c]);
}
"""
HEADER = "float gelu(float v) { return 0.5f * v * erfc(-v * M_SQRT1_2_F); }"


@pytest.fixture
def real_url(tmp_path, worker, opencl):
    with (
        service_with(Settings(data_dir=tmp_path), worker) as service,
        listening(service) as address,
    ):
        yield address


def test_a_planted_bug_is_followed_from_the_form_to_its_error_map(real_url, opencl, page):
    page.goto(real_url)
    page.get_by_role("link", name="Start from the form").click()
    page.get_by_label("Suite").select_option("")
    page.get_by_label("Device").select_option(opencl.id)
    page.get_by_label("Shapes").fill("8x56\n8x62")
    page.get_by_label("Manifest").fill(MANIFEST)
    page.get_by_label("Source", exact=True).fill(SOURCE)
    page.get_by_text("Headers and further files").click()
    page.get_by_role("button", name="Add a file").click()
    page.keyboard.insert_text("gelu.h")
    page.keyboard.press("Tab")
    page.keyboard.insert_text(HEADER)
    page.get_by_role("button", name="Submit the job").click()

    expect(page.locator("h1")).to_have_text("failed geglu-by-fours: splitgelu")
    expect(page.locator("#rows tbody .state")).to_have_text(["fail", "pass"])
    page.locator("#causes").get_by_role("link", name="splitgelu, 1 result").click()

    expect(page.locator("h1")).to_have_text("fail splitgelu 8x62 f32")
    error_map = page.get_by_role("img", name="Error map")
    expect(error_map).to_be_visible()
    assert error_map.locator("title").all_text_contents() == [
        f"row {row}, column {column}: 100.0% wrong" for row in range(8) for column in (28, 29, 30)
    ]
    page.context.grant_permissions(["clipboard-read"])
    page.get_by_role("button", name="Copy").click()
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert command[:2] + command[-2:] == ["opgauge", "run", "--server", real_url]


def test_a_job_moves_on_by_itself_and_keeps_the_keyboards_place(lab, url, page):
    page.goto(f"{url}/jobs/{lab.submit()}")
    expect(page.locator("h1")).to_contain_text("queued")
    page.get_by_role("button", name="Rerun").focus()
    page.get_by_label("Order").select_option("case")
    lab.finish(wrong())
    expect(page.locator("#causes")).to_contain_text("y is wrong")
    expect(page.get_by_role("status")).to_contain_text("Failed")
    expect(page.get_by_role("button", name="Rerun")).to_be_focused()
    expect(page.get_by_label("Order")).to_have_value("case")


def test_a_page_says_when_the_service_is_away(lab, page, complaints):
    with listening(lab.service) as url:
        page.goto(f"{url}/jobs/{lab.submit()}")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    page.close()
    assert all("net::ERR_" in complaint for complaint in complaints)
    complaints.clear()


def test_every_page_fits_a_phone_and_keeps_hostile_text_as_text(lab, url, page):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in lab.fill_with(HOSTILE):
        page.goto(url + path)
        for chart in page.locator(".chart").all():
            expect(chart.locator(".point").first).to_be_attached()
        assert page.locator(".pwn, .main-svg a").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    last = page.get_by_role("navigation", name="Pages").get_by_role("link").last
    expect(last).to_be_in_viewport(ratio=1)


def test_a_chart_shows_labels_as_typed_follows_the_theme_and_leads_to_results(lab, url, page):
    text = "<a href=x>a</a>&lt;%{y}"
    page.goto(url + next(path for path in lab.fill_with(text) if "performance" in path))
    chart = page.locator("#history .chart")
    expect(chart.locator(".legendtext")).to_have_text(f"{text} (opencl)")
    expect(chart.locator(".xtick")).to_contain_text(text[:12])

    paper = chart.locator(".main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Switch between light and dark").click()
    expect(paper).not_to_have_css("background-color", "rgb(255, 255, 255)")

    def hover():
        page.mouse.move(0, 0)
        chart.locator(".scatterlayer .point").first.hover(force=True)
        return chart.locator(".hovertext").all_text_contents()

    assert text in eventually(hover)[0]
    page.mouse.down()
    page.mouse.up()
    page.wait_for_url("**/results/*")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_shared_link_opens_after_a_sign_in_and_filters_stay_in_the_url(lab, url, page):
    lab.run(labels={"branch": "main"})
    failed = lab.run(wrong(), labels=dict.fromkeys(("a", "b", "c", "commit", "branch"), "main"))
    lab.run(wrong())
    secret = lab.secret("submit")
    page.goto(f"{url}/jobs?verdict=fail")
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    page.get_by_label("Label").fill("branch=main")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{url}/jobs?verdict=fail&label=branch%3Dmain")
    expect(page.locator("tbody tr td:first-child")).to_have_text([failed])
    assert page.evaluate("document.cookie") == ""
    expect(page.locator("tbody .chip:visible")).to_have_text(
        ["commit main", "branch main", "a main"]
    )
    page.get_by_text("+2").click()
    expect(page.locator("tbody .chip:visible")).to_have_count(5)
    page.get_by_role("link", name=failed).click()
    page.get_by_role("button", name="Rerun").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_contain_text("cancelled")


def test_the_api_docs_work_offline(lab, url, page):
    lab.announce()
    page.goto(f"{url}/docs")
    route = page.locator("#operations-catalog-list_devices")
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Try it out").click()
    route.get_by_role("button", name="Execute").click()
    expect(route.locator(".live-responses-table")).to_contain_text("Test GPU")
    route = page.locator("#operations-jobs-submit_job")
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Try it out").click()
    lab.announce()
    route.get_by_role("button", name="Execute").click()
    expect(route.locator(".live-responses-table")).to_contain_text('"queued"')


def test_back_shows_no_page_once_the_session_has_ended(lab, url, page):
    job_id = lab.run(wrong())
    for ending in ("sign out", "revoke"):
        secret = lab.secret("read")
        page.goto(f"{url}/jobs/{job_id}")
        page.get_by_label("Token").fill(secret)
        page.keyboard.press("Enter")
        page.locator("#causes").get_by_role("link", name="1 result").click()
        expect(page.locator(".problem")).to_be_visible()
        if ending == "revoke":
            tokens.revoke(lab.db, tokens.find(lab.db, secret).id)
        else:
            page.get_by_role("button", name="Sign out").click()
            page.wait_for_url("**/sign-in")
        page.evaluate("history.back()")
        page.wait_for_url("**/sign-in?then=*")
        expect(page.locator("h1")).to_have_text("Sign in")


def test_uploaded_files_outlast_the_session(lab, url, page, complaints):
    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        lab.announce()
        page.keyboard.press("Enter")

    first, second = lab.secret("custom-kernel"), lab.secret("custom-kernel")
    page.goto(f"{url}/jobs/new")
    sign_in(first)
    page.get_by_label("Shapes").fill("8x56")
    texts = {"geglu.toml": MANIFEST, "geglu.cl": SOURCE, "gelu.h": HEADER}
    page.get_by_label("Upload").set_input_files(
        [{"name": n, "mimeType": "text/plain", "buffer": t.encode()} for n, t in texts.items()]
    )
    tokens.revoke(lab.db, tokens.find(lab.db, first).id)
    page.get_by_role("button", name="Submit the job").click()
    expect(page.locator("main")).to_contain_text("Your session has ended")
    sign_in(second)
    expect(page.locator("h1")).to_have_text("queued geglu-by-fours: splitgelu")
    spec = specs.get(lab.db, page.url.rpartition("/")[2])
    assert (spec.kernel.files, len(spec.cases)) == ({"geglu.cl": SOURCE, "gelu.h": HEADER}, 1)
    assert spec.suite is None
    assert "401" in complaints.pop()


def test_a_double_click_on_rerun_makes_one_job(lab, url, page):
    job_id = lab.run()
    page.goto(f"{url}/jobs/{job_id}")
    # A real second click reaches the service only if the first answer is slow.
    page.evaluate("""async () => {
        const form = document.getElementById("rerun");
        await fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))});
    }""")
    page.get_by_role("button", name="Rerun").dblclick()
    expect(page.locator("h1")).to_contain_text("queued")
    assert len(lab.page("/jobs").rows()) == 2
