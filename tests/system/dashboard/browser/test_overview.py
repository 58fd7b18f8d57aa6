"""Histories in which an overview could blame the wrong commit, or lose a failure.

One more is in lab/test_dashboard.py.
"""

from playwright.sync_api import expect

from opgauge.wire.result import KernelRef, Outcome
from tests.support.services import fake_device
from tests.system.dashboard.browser.steps import press
from tests.system.dashboard.lab import CASE, PASS, kernel, taking, wrong
from tests.system.dashboard.overview import MAIN, at, shapes


def test_only_the_slow_commit_is_blamed_and_with_its_own_time(lab, page):
    times = {"one": 10, "two": 10.02, "comment": 10.01, "slow": 13, "five": 15}
    for commit, median_us in times.items():
        version = KernelRef(name="mine", hash=commit, builtin=False)
        outcome = taking(median_us).model_copy(update={"kernel": version})
        lab.run(outcome, kernel=kernel("mine"), labels=at(commit))
    page.goto("/")
    expect(page.locator("#regressions .chip")).to_have_text(["commit slow"])
    expect(page.locator("#regressions .reason")).to_contain_text("10.01 µs → 13 µs")
    expect(page.locator("#regressions .reason")).to_contain_text("(now 15 µs)")
    page.get_by_role("link", name="List 1 slower case").click()
    expect(page.locator("tbody .chip")).to_have_text(["commit slow"])


def test_a_pull_request_that_failed_twice_is_mended_by_one_pass(lab, page):
    lab.run(labels=MAIN)
    for commit, number in ("a7", "b7", "c8"):
        lab.run(wrong(), labels=at(commit, pull_request=number))
    page.goto("/")
    page.get_by_role("link", name="pull request 7").click()
    expect(page.locator("#failures .chip")).to_have_text(["commit a"])
    lab.run(labels=at("d", pull_request="7"))
    page.reload()
    expect(page.locator("#failures li")).to_have_text(["None"])
    expect(page.locator("#regressions li")).to_contain_text("have not been timed")
    expect(page.locator("#branches li", has_text="request 8")).to_contain_text("1 broken")


def test_a_break_outlasts_a_hundred_jobs_and_becoming_unsupported(lab, page):
    lab.run(wrong(), labels=at("broke"))
    for _ in range(101):
        lab.run(wrong(), labels=MAIN)
    page.goto("/")
    expect(page.locator("#failures .chip")).to_have_text(["commit broke"])
    lab.run(Outcome(verdict="unsupported"), labels=MAIN)
    page.reload()
    expect(page.locator("#failures .chip")).to_have_text(["commit broke"])
    expect(page.locator("#failures")).to_contain_text("now unsupported, and not fixed")


def test_each_kernel_has_its_own_speed_and_no_label_hides_the_commit(lab, page):
    labels = {"a": "1", "b": "2", "c": "3"} | at("abc")
    lab.run(taking(16), labels=labels)
    lab.run(kernel=kernel("mine"), labels=labels)
    lab.run(wrong(), kernel=kernel("other"), labels=labels)
    page.goto("/")
    expect(page.locator(".support tbody tr")).to_have_text(
        ["layernorm built-in 1 pass 50%", "layernorm mine 1 pass", "layernorm other 1 fail"]
    )
    expect(page.locator("#failures .chip")).to_have_text(["commit abc"])
    page.get_by_role("link", name="Jobs").click()
    chips = page.locator("tbody tr").first.locator(".chip:visible")
    expect(chips).to_have_text(["commit abc", "branch main", "a 1"])
    page.get_by_text("+2").first.click()
    expect(chips).to_have_count(5)


def test_the_support_matrix_opens_to_its_cases_and_is_exported(lab, page):
    lab.announce(fake_device(), fake_device("gpu1", "vulkan"))
    cases = [*shapes(2), CASE | {"rms": True, "dtype": "f16"}, {"op": "argmax", "shape": [4]}]
    lab.run(lambda task, n: wrong() if (task.device_id, n) == ("gpu1", 1) else PASS, cases=cases)
    lab.run(kernel=kernel("mine"))
    page.goto("/")
    page.get_by_label("Kernel").select_option("(built-in)")
    press(page, "Apply")
    expect(page.locator(".support tbody th")).to_have_text(
        ["argmax built-in", "layernorm built-in"]
    )
    page.locator(".support").get_by_role("link", name="layernorm").click()
    expect(page.locator("tbody tr")).to_have_text(
        [
            "layernorm built-in default f32 2 pass 1 fail 1 pass",
            "layernorm built-in rms=true f16 1 pass 1 pass",
        ]
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as Markdown").click()
    table = download.value.path().read_text()
    assert "| layernorm | built-in | default | f32 | ✅ 2 pass | ❌ 1 fail, ✅ 1 pass |" in table
    page.get_by_role("link", name="1 fail").click()
    expect(page.locator("tbody .wraps")).to_have_text(["layernorm 8x2 f32", "layernorm 8x1 f32"])
    page.get_by_role("link", name="layernorm 8x2 f32").click()
    expect(page.locator("h1")).to_have_text("fail layernorm 8x2 f32")


def test_a_branch_on_which_nothing_was_checked_is_not_called_sound(lab, page):
    lab.run(labels={"branch": "main"})
    lab.run(Outcome(verdict="unsupported"), labels={"branch": "declined"})
    lab.submit(labels={"branch": "waiting"})
    page.goto("/?label=branch=declined")
    expect(page.locator("#failures li")).to_contain_text("nothing was checked")
    expect(page.locator("#branches .muted")).to_have_text(
        ["nothing broken or slower", "nothing checked", "nothing checked"]
    )
