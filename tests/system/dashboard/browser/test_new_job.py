"""The form, as a newcomer fills it in."""

from pathlib import Path

from playwright.sync_api import expect

from opgauge.files import load_job
from opgauge.service.store import specs
from tests.system.dashboard.browser.steps import press, sign_in, upload

EXAMPLES = Path(__file__).parents[4] / "examples"


def submitted(lab, page):
    lab.announce()
    press(page, "Submit the job")
    assert not page.locator("p.error").all_text_contents()
    return specs.get(lab.db, page.url.rpartition("/")[2])


def test_one_shape_is_one_case_and_the_hint_for_a_formula_works_as_it_stands(lab, page):
    page.goto("/jobs/new")
    page.get_by_label("Op", exact=True).select_option("extra-fuse")
    page.get_by_label("Shapes").fill("100")
    press(page, "Submit the job")
    hint = page.locator("#fields-note .error").inner_text().partition("\n")[2]
    assert page.locator("#fields-note .hint").inner_text().endswith("\n" + hint)
    page.get_by_label("Other fields").fill(hint)
    spec = submitted(lab, page)
    assert (len(spec.cases), spec.suite) == (1, None)


def test_other_fields_never_override_a_list(lab, page):
    page.goto("/jobs/new")
    page.get_by_label("Op", exact=True).select_option("layernorm")
    page.get_by_label("Type").select_option("f16")
    page.get_by_label("Shapes").fill("8x64")
    page.get_by_label("Other fields").fill("dtype=f32")
    press(page, "Submit the job")
    expect(page.locator("#fields-note .error")).to_contain_text("dtype: it is f16 already")
    expect(page.get_by_label("Other fields")).to_be_focused()
    page.get_by_label("Other fields").fill("rms=true")
    assert submitted(lab, page).cases[0].title() == "layernorm 8x64 f16 rms=true"


def test_an_example_with_an_op_file_is_offered_as_a_starting_point(lab, page):
    page.goto("/jobs/new")
    page.get_by_role("link", name="an op of your own").click()
    expect(page.get_by_label("File name")).to_have_value("cross_entropy.op.toml")
    assert submitted(lab, page).kernel.op == "cross-entropy"


def test_a_job_file_is_uploaded_with_its_manifest_and_sources(lab, page):
    job = EXAMPLES / "ci/job.toml"
    page.goto("/jobs/new")
    upload(page, {path.name: path.read_text() for path in (job, *(EXAMPLES / "opencl").iterdir())})
    page.get_by_label("Labels").fill("a=b")
    spec, wanted = submitted(lab, page), load_job(job)
    assert (spec.kernel.hash, spec.cases) == (wanted.kernel.hash, wanted.cases)
    assert (spec.bench, spec.labels) == (True, {"a": "b"})


def test_a_pasted_op_file_alone_runs_its_generated_kernel(lab, page):
    halve = "# Mine\nname: halve\naxes: [size]\ntensors: {x: {}}\nreference: {y: x / 2}"
    page.goto("/jobs/new")
    page.get_by_label("Manifest").fill(halve)
    page.get_by_label("Shapes").fill("8")
    page.get_by_label("Suite").select_option("smoke")
    spec = submitted(lab, page)
    assert {case.op for case in (*spec.cases, *spec.suite_cases())} == {"halve"}


def test_a_reader_learns_first_that_they_cannot_submit(lab, page):
    secret = lab.secret("read")
    page.goto("/jobs/new")
    sign_in(page, secret)
    expect(page.get_by_text("Your token cannot submit jobs")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Submit the job")).to_be_disabled()
    expect(page.get_by_role("link", name="New job")).to_have_count(0)
