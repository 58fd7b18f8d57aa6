"""The dashboard in a browser, with PostgreSQL, the broker and a worker behind it."""

from playwright.sync_api import expect

from tests.support.browser import open_tab
from tests.system.dashboard.browser.steps import press, sign_in
from tests.system.lab.lab import seeded
from tests.system.lab.scripted import FAILS_ONCE


def test_a_topic_branch_does_not_mend_main(lab, tmp_path):
    def run(branch, commit, fails):
        if fails:
            (tmp_path / "failed").unlink(missing_ok=True)
        job = lab.api.run(cases=seeded(FAILS_ONCE), labels={"branch": branch, "commit": commit})
        assert job["passed"] != fails
        page.goto("/")

    worker = lab.worker()
    with open_tab(lab.url) as page:
        page.goto("/")
        sign_in(page, lab.api.post("tokens", {"name": "reader", "scopes": ["submit"]})["secret"])
        worker.ready()
        for job in (("main", "broke", True), ("topic", "x", False), ("main", "later", True)):
            run(*job)
            expect(page.locator("#failures .chip")).to_have_text(["commit broke"])

        page.get_by_role("link", name="List 1 broken case").click()
        page.locator("tbody a:has(time)").click()
        press(page, "Rerun")
        expect(page.locator("h1")).to_have_text("passed layernorm")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("#failures li")).to_have_text(["None"])
