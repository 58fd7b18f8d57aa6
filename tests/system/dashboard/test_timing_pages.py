"""Performance, Compare and Tunings, and the samples on the API's page."""

import json

from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.timing import Roofline
from tests.support.services import tuned
from tests.system.dashboard.lab import CASE, kernel, taking, wrong


def timed_with(median_us, **fields):
    outcome = taking(median_us)
    return outcome.model_copy(update={"timing": outcome.timing.model_copy(update=fields)})


def figure(page, section):
    return json.loads(page.one(id=section).one("div", "chart").attributes["data-figure"])


def test_a_case_that_arithmetic_binds_is_held_against_its_peak(lab):
    roofline = Roofline(bound_by="arithmetic", fraction=0.4, peak="f16 mma", peak_gflops=6e5)
    job_id = lab.run(timed_with(100, flops=24_000_000_000, gflops=2.4e5, roofline=roofline))
    text = lab.page(f"/results/{lab.results(job_id)[0].id}").text
    for words in ("240.0 TFLOP/s", "40% of f16 mma", "f16 mma peaks at 600.0 TFLOP/s"):
        assert words in text
    assert "40% of f16 mma" in lab.page(f"/jobs/{job_id}").text
    page = lab.page("/performance")
    assert page.one(id="rows").rows() == [["8x64 f32", "40% of f16 mma 100 µs"]]
    roof, dots = figure(page, "roofline")["data"]
    assert (roof["y"][-1], dots["y"]) == (6e5, [2.4e5])


def test_performance_shows_the_only_kernel_that_was_timed(either_lab):
    either_lab.run(timed_with(16, cache="hot"), kernel=kernel("mine"))
    for asked in ({}, {"op": "layernorm"}):
        page = either_lab.page("/performance", **asked)
        assert page.one(id="rows").rows() == [["8x64 f32", "50% 16 µs"]]
        assert "of mine" in page.one(id="whose").text


def test_a_history_has_flags_and_no_repeats(lab):
    lab.run(taking(10), labels={"commit": "one"})
    job_id = lab.run(timed_with(16, flags=["noisy"]), labels={"commit": "two"})
    lab.run(taking(12), labels={REPEAT_LABEL: job_id})
    page = lab.page("/performance")
    history = figure(page, "history")
    assert history["layout"]["xaxis"]["ticktext"] == ["one", "two"]
    assert history["data"][0]["marker"]["symbol"] == ["circle", "circle-open"]
    assert "noisy" in page.one(id="rows").text
    assert [row[-1] for row in page.one(id="history").rows()] == ["noisy", ""]


def test_the_chosen_case_outlasts_a_label_and_not_another_op(lab):
    cases = [CASE, CASE | {"shape": [8, 32]}, {"op": "argmax", "shape": [4]}]
    job_id = lab.run(taking(10), cases=cases, labels={"branch": "main"})
    for result in lab.results(job_id)[:2]:
        form = lab.page("/performance", case=result.case.key()).one("form", "filters")
        kept = {"case": form.one("input", name="case").attributes["value"]}
        page = lab.page("/performance", op="layernorm", label="branch=main", **kept)
        assert page.one(id="history").one("h2").text == f"History of {result.case.title()}"
    assert "of argmax" in lab.page("/performance", op="argmax", **kept).one(id="history").text


def test_a_comparison_takes_what_the_pages_abbreviate(either_lab):
    lab, old, new = either_lab, "abcd1234" + "0" * 32, "abcd5678" + "0" * 32
    base = lab.run(labels={"commit": old})
    lab.run(cases=[{"op": "argmax", "shape": [4]}], labels={"commit": old})
    lab.run(wrong(), labels={"commit": new})
    for text in (old[:8], f"commit={old[:8]}", base[:8]):
        assert lab.page("/compare", base=text, new=new[:8]).rows()[0][0] == "new failure"
    assert "give more of it" in lab.page("/compare", 404, base="abcd").one(id="base-note").text


def test_a_comparison_with_an_unfinished_job_gives_no_verdict(lab):
    base, new = lab.run(), lab.submit()
    for sides in ({"base": base, "new": new}, {"base": new, "new": base}):
        rows = lab.page("/compare", **sides).one(id="rows")
        assert rows.one("h2").text == "Not finished"
        assert "is still queued, with 0 of 1 result" in rows.text
        assert "No baseline" not in rows.text


def test_tunings_take_a_shape_however_it_is_written(lab):
    lab.run(tuned({"L": 64}))
    assert len(lab.page("/tunings", shape="8 64").rows()) == 1
    assert "write it as 8192x4096" in lab.page("/tunings", 422, shape="wide").text


def test_each_sample_job_of_the_api_is_accepted(lab):
    route = lab.http.get("/openapi.json").json()["paths"]["/api/v1/jobs"]["post"]
    samples = route["requestBody"]["content"]["application/json"]["examples"].values()
    lab.announce()
    statuses = [lab.http.post("/api/v1/jobs", json=each["value"]).status_code for each in samples]
    assert statuses == [202] * 3
