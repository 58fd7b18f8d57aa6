"""The page of a job, and the list of jobs."""

import shlex

from playwright.sync_api import expect

from opgauge.service.settings import Settings
from tests.support.services import listening, service_with
from tests.system.dashboard.browser import geglu
from tests.system.dashboard.browser.steps import press
from tests.system.dashboard.lab import wrong


def test_a_dropped_tail_is_followed_from_the_form_to_its_most_telling_failure(
    page, worker, opencl, tmp_path
):
    with service_with(Settings(data_dir=tmp_path), worker) as service, listening(service) as url:
        page.goto(url)
        page.get_by_role("link", name="Start from the form").click()
        page.get_by_label("Suite").select_option("")
        page.get_by_label("Device").select_option(opencl.id)
        page.get_by_label("Shapes").fill("8x2\n8x56\n8x62")
        page.get_by_label("Manifest").fill(geglu.MANIFEST)
        page.get_by_label("Source", exact=True).fill(geglu.SOURCE)
        page.get_by_text("Headers and further files").click()
        page.get_by_role("button", name="Add a file").click()
        page.keyboard.insert_text("gelu.h")
        page.keyboard.press("Tab")
        page.keyboard.insert_text(geglu.HEADER)
        press(page, "Submit the job")

        expect(page.locator("h1")).to_have_text("failed geglu-by-fours: splitgelu")
        expect(page.locator("#rows tbody .state")).to_have_text(["fail", "fail", "pass"])
        for link in (None, "Overview"):
            if link:
                page.get_by_role("link", name=link).click()
            expect(page.locator(".cause")).to_contain_text(
                "only the last 3 columns on splitgelu 8x62 f32 shrunk to splitgelu 1x2 f32"
            )
        page.get_by_role("link", name="splitgelu, 2 results").click()

        expect(page.locator("h1")).to_have_text("fail splitgelu 8x62 f32")
        expect(page.get_by_role("img", name="Error map").locator("title")).to_have_text(
            [f"row {row}, column {col}: 100.0% wrong" for row in range(8) for col in (28, 29, 30)]
        )
        page.get_by_role("button", name="Copy").click()
        command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
        assert command[:2] + command[-2:] == ["opgauge", "run", "--server", url]


def test_a_job_moves_on_by_itself_and_keeps_the_keyboards_place(lab, page):
    page.goto(f"/jobs/{lab.submit()}")
    expect(page.locator("h1")).to_contain_text("queued")
    page.get_by_role("button", name="Rerun").focus()
    page.get_by_label("Order").select_option("case")
    lab.finish(wrong())
    expect(page.locator("#causes")).to_contain_text("y is wrong")
    expect(page.get_by_role("status")).to_contain_text("Failed")
    expect(page.get_by_role("button", name="Rerun")).to_be_focused()
    expect(page.get_by_label("Order")).to_have_value("case")


def test_a_double_click_on_rerun_makes_one_job(lab, page):
    page.goto(f"/jobs/{lab.run()}")
    # A real second click reaches the service only if the first answer is slow.
    page.evaluate("""async () => {
        const form = document.getElementById("rerun");
        await fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))});
    }""")
    page.get_by_role("button", name="Rerun").dblclick()
    expect(page.locator("h1")).to_contain_text("queued")
    page.goto("/jobs")
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_narrowed_suite_keeps_its_name_and_a_cancelled_job_its_total(lab, page):
    job_id = lab.submit(cases=[], suite="smoke", only={"op": "layernorm", "dtype": ["f16"]})
    page.goto(f"/jobs/{job_id}")
    press(page, "Cancel")
    expect(page.locator("h1")).to_have_text("cancelled smoke suite of layernorm in f16")
    expect(page.locator(".progress")).to_have_text("0 of 2")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("tbody tr")).to_contain_text(
        "cancelled smoke suite of layernorm in f16 0 of 2 ran"
    )


def test_a_dozen_ops_fit_the_page_and_each_has_its_coverage(lab, page):
    job_id = lab.run(cases=[], suite="smoke")
    page.goto(f"/jobs/{job_id}")
    expect(page.locator(".matrix td").last).to_be_in_viewport(ratio=0.99)
    page.get_by_role("link", name="Coverage").click()
    page.locator("select[name=op]").select_option("layernorm")
    press(page, "Apply")
    expect(page.locator("h2")).to_have_text("6 cases of layernorm ran")
    expect(page.locator(".facts")).to_contain_text("to 4,096")
