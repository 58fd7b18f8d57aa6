"""Performance, Compare and Tunings."""

import re

import pytest
from playwright.sync_api import expect

from opgauge.ops import parse_case
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.timing import Roofline
from tests.support.services import eventually, tuned
from tests.system.dashboard.browser.steps import press
from tests.system.dashboard.lab import CASE, kernel, taking, wrong
from tests.system.dashboard.overview import at

ARGMAX = {"op": "argmax", "shape": [4]}


@pytest.fixture
def without_charts(page):
    """Plotly takes longer to load than all the rest."""
    scripts = re.compile(r"/static/(plotly/|charts\.js)")
    page.route(scripts, lambda route: route.fulfill(body="", content_type="text/javascript"))
    yield
    page.unroute(scripts)


def timed_with(median_us, **fields):
    outcome = taking(median_us)
    return outcome.model_copy(update={"timing": outcome.timing.model_copy(update=fields)})


def compare(page, base, new):
    page.goto("/compare")
    page.get_by_label("Base").fill(base)
    page.get_by_label("New").fill(new)
    press(page, "Compare")
    return page.locator("#rows")


def test_a_case_that_arithmetic_binds_is_held_against_its_peak_everywhere(lab, page):
    roofline = Roofline(bound_by="arithmetic", fraction=0.4, peak="f16 mma", peak_gflops=6e5)
    job_id = lab.run(timed_with(100, flops=24_000_000_000, gflops=2.4e5, roofline=roofline))
    page.goto("/")
    expect(page.locator(".support td")).to_have_text("1 pass 40%")
    page.goto(f"/jobs/{job_id}")
    expect(page.locator("#rows tbody")).to_contain_text("40% of f16 mma")
    page.get_by_role("link", name="layernorm 8x64").click()
    expect(page.locator("#timing dd")).to_contain_text(
        ["240.0 TFLOP/s", "40% of f16 mma f16 mma peaks at 600.0 TFLOP/s"]
    )
    page.get_by_role("link", name="Performance").click()
    expect(page.locator("#rows tbody tr")).to_have_text("8x64 f32 40% of f16 mma 100 µs")
    chart = page.locator("#roofline .chart")
    expect(chart.locator(".scatterlayer .point")).to_be_visible()
    roof, dots = chart.evaluate("chart => chart.data.map(trace => trace.y)")
    assert (roof[-1], dots) == (6e5, [2.4e5])


@pytest.mark.usefixtures("without_charts")
def test_performance_opens_on_the_only_timed_kernel_and_is_never_a_dead_end(lab, page):
    lab.run(timed_with(16, cache="hot"), kernel=kernel("mine"))
    page.goto("/performance")
    expect(page.locator("#rows tbody tr")).to_have_text("8x64 f32 50% 16 µs")
    expect(page.locator("#whose")).to_contain_text("of mine")
    lab.run(taking(10), cases=[ARGMAX])
    page.locator("select[name=op]").select_option("argmax")
    press(page, "Apply")
    expect(page.locator("h2")).to_have_text("No timing of argmax by mine matches")
    expect(page.locator(".narrow a")).to_have_text(
        ["layernorm by mine, with a hot cache", "argmax by built-in"]
    )
    page.locator(".narrow a").last.click()
    expect(page.locator("#rows tbody tr")).to_have_text("4 f32 80% 10 µs")


def test_a_history_has_flags_and_no_repeats(lab, page):
    lab.run(taking(10), labels={"commit": "one"})
    job_id = lab.run(timed_with(16, flags=["noisy"]), labels={"commit": "two"})
    lab.run(taking(12), labels={REPEAT_LABEL: job_id})
    page.goto("/performance")
    expect(page.locator("#rows tbody tr")).to_contain_text("16 µsnoisy")
    expect(page.locator("#history .xtick")).to_have_text(["one", "two"])
    first, second = page.locator("#history .scatterlayer .point").all()
    expect(first).not_to_have_css("fill", "none")
    expect(second).to_have_css("fill", "none")
    page.get_by_text("As a table").click()
    expect(page.locator("#history tbody td:last-child")).to_have_text(["noisy", ""])


def test_a_timing_says_if_it_is_of_a_side_branch_or_of_a_case_that_broke_since(lab, page):
    wide, whole = CASE | {"shape": [8, 128]}, "abcd1234" + "0" * 32
    page.goto("/performance")
    expect(page.locator("h2")).to_have_text("Nothing has been timed yet")
    lab.run(taking(10), cases=[CASE, wide], labels=at(whole))
    lab.run(wrong(), cases=[wide], labels=at("two"))
    lab.run(taking(16), labels={"pull_request": "7", "commit": "three"})
    page.goto(f"/performance?case={parse_case(CASE).key()}")
    for size, text in (("8x64", "16 µson pull request 7"), ("8x128", "10 µsnow broken")):
        expect(page.locator("#rows tbody tr", has_text=size)).to_contain_text(text)
    expect(page.locator("#rows tfoot td")).to_have_text("50%")
    expect(page.locator("#history .xtick")).to_have_text(["abcd1234", "threepull request 7"])
    # The copy has a single size, so it makes no line.
    expect(page.locator("#bandwidth .scatterlayer .point")).to_have_count(3)
    page.get_by_label("Label").fill("commit=abcd1234")
    press(page, "Apply")
    expect(page.locator("#rows tbody .time")).to_have_text(["10 µs", "10 µs"])
    page.goto("/jobs?label=commit=abcd1234")
    expect(page.locator("tbody tr")).to_contain_text("2 pass")


@pytest.mark.usefixtures("without_charts")
def test_the_chosen_case_outlasts_a_label_and_not_another_op(lab, page):
    lab.run(taking(10), cases=[CASE, CASE | {"shape": [8, 32]}, ARGMAX], labels={"branch": "main"})
    page.goto("/performance?op=layernorm")
    other = page.locator("#rows tbody tr:not([aria-current]) th a")
    title = f"History of layernorm {other.inner_text()}"
    with page.expect_navigation():
        other.click()
    page.get_by_label("Label").fill("branch=main")
    press(page, "Apply")
    expect(page.locator(".chip.on")).to_contain_text("branch=main")
    expect(page.locator("#history h2")).to_have_text(title)
    page.locator("select[name=op]").select_option("argmax")
    press(page, "Apply")
    expect(page.locator("#history h2")).to_have_text("History of argmax 4 f32")


def test_a_chart_shows_labels_as_typed_follows_the_theme_and_leads_to_results(lab, page):
    text = "<a href=x>a</a>&lt;%{y}"
    page.goto(next(path for path in lab.fill_with(text) if "performance" in path))
    chart = page.locator("#history .chart")
    expect(chart.locator(".legendtext")).to_have_text(f"{text} (opencl)")
    expect(chart.locator(".xtick")).to_contain_text(text[:12])

    paper = chart.locator(".main-svg").first
    switch = page.get_by_role("button", name="Switch between light and dark")
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    switch.click()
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
    switch.click()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")


def test_a_comparison_takes_the_short_commits_that_it_shows(lab, page):
    old, new = "abcd1234" + "0" * 32, "abcd5678" + "0" * 32
    lab.run(labels={"commit": old})
    lab.run(cases=[ARGMAX], labels={"commit": old})
    lab.run(wrong(), labels={"commit": new})
    page.goto("/compare")
    shown = [chip.removeprefix("commit ") for chip in page.locator(".chip").all_text_contents()]
    assert shown == [new[:8], old[:8], old[:8]]
    expect(compare(page, shown[1], shown[0]).locator("tbody .state")).to_have_text("new failure")


def test_a_comparison_of_commits_with_several_jobs_takes_a_pair_and_names_the_rest(lab, page):
    lab.run(labels={"commit": "first"})
    lab.run(wrong(), labels={"commit": "second"})
    lab.run(cases=[ARGMAX], labels={"commit": "second"})
    rows = compare(page, "first", "second")
    expect(rows.locator("h2")).to_have_text("Regressed")
    expect(page.locator("#siblings")).to_contain_text("Not compared: 1 other job of this commit")
    page.locator("#siblings").get_by_role("link", name="argmax").click()
    expect(rows.locator("h2")).to_have_text("Nothing to compare")


def test_a_comparison_with_an_unfinished_job_gives_no_verdict(lab, page):
    base, new = lab.run(), lab.submit()
    for sides in ((base, new), (new, base)):
        rows = compare(page, *sides)
        expect(rows.locator("h2")).to_have_text("Not finished")
        expect(rows).to_contain_text("is still queued, with 0 of 1 result")
        expect(rows).not_to_contain_text("share no case")


def test_tunings_take_a_shape_however_it_is_written(lab, page):
    lab.run(tuned({"L": 64}), cases=[CASE | {"shape": [256, 768]}])
    page.goto("/tunings")
    page.get_by_label("Nearest to").fill("256 768")
    press(page, "Apply")
    expect(page.locator("tbody tr")).to_contain_text("layernorm 256x768 f32 exact")
    page.get_by_label("Nearest to").fill("wide")
    press(page, "Apply")
    expect(page.locator("main [role=alert]")).to_contain_text("write it as 8192x4096")
