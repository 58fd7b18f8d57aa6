"""What a session's beginning and end do to pages and forms."""

import pytest
from playwright.sync_api import expect

from opgauge.service.store import specs, tokens
from tests.system.dashboard.browser import geglu
from tests.system.dashboard.browser.steps import press, sign_in, upload
from tests.system.dashboard.lab import wrong


def test_a_shared_link_opens_after_a_sign_in_and_filters_stay_in_the_url(lab, page):
    lab.run(labels={"branch": "main"})
    failed = lab.run(wrong(), labels={"branch": "main"})
    lab.run(wrong())
    secret = lab.secret("read")
    page.goto("/jobs?verdict=fail")
    sign_in(page, secret)
    page.get_by_label("Label").fill("branch=main")
    press(page, "Apply")
    expect(page).to_have_url("/jobs?verdict=fail&label=branch%3Dmain")
    expect(page.locator("tbody tr td:first-child")).to_have_text([failed])
    assert page.evaluate("document.cookie") == ""


@pytest.mark.parametrize("ending", ["sign-out", "revocation"])
def test_back_shows_no_page_once_the_session_has_ended(lab, page, ending):
    job_id, secret = lab.run(wrong()), lab.secret("read")
    page.goto(f"/jobs/{job_id}")
    sign_in(page, secret)
    page.locator("#causes").get_by_role("link", name="1 result").click()
    expect(page.locator(".problem")).to_be_visible()
    if ending == "revocation":
        tokens.revoke(lab.db, tokens.find(lab.db, secret).id)
    else:
        press(page, "Sign out")
    page.evaluate("history.back()")
    page.wait_for_url("**/sign-in?then=*")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_form_and_its_uploads_outlast_the_session(lab, page):
    first, second = lab.secret("custom-kernel"), lab.secret("custom-kernel")
    page.goto("/jobs/new")
    sign_in(page, first)
    page.get_by_label("Shapes").fill("8x56")
    sources = {"geglu.cl": geglu.SOURCE, "gelu.h": geglu.HEADER}
    upload(page, sources | {"geglu.toml": geglu.MANIFEST})
    tokens.revoke(lab.db, tokens.find(lab.db, first).id)
    press(page, "Submit the job")
    expect(page.locator("main")).to_contain_text("Your session has ended")
    lab.announce()
    sign_in(page, second)
    expect(page.locator("h1")).to_have_text("queued geglu-by-fours: splitgelu")
    assert specs.get(lab.db, page.url.rpartition("/")[2]).kernel.files == sources
