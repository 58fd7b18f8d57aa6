"""What holds for all pages, and the page of the API."""

from playwright.sync_api import expect

from tests.support.services import fake_device, listening
from tests.system.dashboard.lab import HOSTILE, taking, wrong


def test_every_page_fits_a_phone_and_keeps_hostile_text_as_text(lab, page):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in lab.fill_with(HOSTILE):
        page.goto(path)
        for chart in page.locator(".chart").all():
            expect(chart.locator(".point").first).to_be_attached()
        assert page.locator(".pwn, .main-svg a").count() == 0, path
        # The links to the pages, and the cells of a list, must be in sight without scrolling.
        parts = "[...document.querySelectorAll('html, .top a, .list td, [data-device]')]"
        edges = f"{parts}.map(part => part.getBoundingClientRect().x + part.scrollWidth)"
        assert max(page.evaluate(edges)) == 375, path


def test_a_phone_shows_every_devices_failure_and_whole_words(lab, page):
    feature = "cl_khr_" + "very_long_" * 5
    lab.announce(*(fake_device(f"gpu{n}", name=f"Model {n}", features=[feature]) for n in range(6)))
    fails = wrong(reproduce="opgauge run" + " --set a=1" * 20)
    job_id = lab.run(lambda task, _: fails if task.device_id == "gpu5" else taking(10))
    page.set_viewport_size({"width": 375, "height": 3000})
    for path in ("/", "/support", f"/jobs/{job_id}"):
        page.goto(path)
        expect(page.locator("td.broken")).to_be_in_viewport(ratio=1)
        before = "cell => getComputedStyle(cell, '::before').content"
        assert page.locator("td.broken").evaluate(before) == '"Model 5 (opencl)"'
    page.locator(".cause a").first.click()
    expect(page.locator(".command")).to_be_visible()
    pieces = "words => words.map(word => word.getClientRects().length)"
    assert set(page.locator(".command span").evaluate_all(pieces)) == {1}
    page.goto("/devices/gpu0")
    assert page.get_by_text(feature).evaluate("chip => chip.scrollWidth <= chip.clientWidth")


def test_a_page_says_when_the_service_is_away(lab, page, complaints):
    with listening(lab.service) as url:
        page.goto(f"{url}/jobs/{lab.submit()}")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    page.goto("about:blank")
    assert all("net::ERR_" in complaint for complaint in complaints)
    complaints.clear()


def test_each_sample_job_on_the_apis_page_is_accepted(lab, page):
    page.goto("/docs")
    route = page.locator("#operations-jobs-submit_job")
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Try it out").click()
    samples = route.locator(".opblock-section-request-body .examples-select select")
    expect(samples.locator("option")).to_have_count(3)
    for index in range(3):
        samples.select_option(index=index)
        lab.announce()
        with page.expect_response("**/api/v1/jobs") as answer:
            route.get_by_role("button", name="Execute").click()
        assert answer.value.status == 202
    expect(route.locator(".live-responses-table")).to_contain_text('"queued"')
    assert len({row[2] for row in lab.page("/jobs").rows()}) == 3
