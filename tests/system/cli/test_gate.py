"""The gate's flags, through the command and a service whose devices answer as they are told."""

import csv
import itertools
from pathlib import Path

import httpx
import pytest
from junitparser import JUnitXml

from opgauge.wire.result import Outcome
from tests.support.commands import opgauge
from tests.support.reports import KERNEL, WRONG, timed

CASES = ("--op", "layernorm", "--shape", "8x64", "--shape", "8x37", "--backend", "opencl")
PASS = Outcome(verdict="pass", kernel=KERNEL)


def run(*flags, **variables):
    return opgauge("run", *CASES, "--json", *flags, **variables)


def on_main(*flags, **variables):
    return run("--label", "branch=main", "--baseline", "branch=main", *flags, **variables)


def on_branch(*flags):
    return run("--label", "branch=topic", "--baseline", "branch=main", *flags)


def odd_width_gives(runner, *outcomes, others=PASS):
    """In turn; the last stays."""
    turns = itertools.chain(outcomes, itertools.repeat(outcomes[-1]))
    runner.answer = lambda task, each: next(turns) if each.case.shape[1] == 37 else others


def odd_width(ran):
    return ran.json["results"][1]


def test_the_first_run_has_nothing_to_compare_with_and_says_so(runner):
    ran = on_main()
    assert ran.status == 0
    assert "nothing was compared" in ran.json["gate"]["notes"][0]


def test_a_slowdown_is_timed_again_before_it_is_blamed(runner):
    odd_width_gives(runner, timed(100.0), others=timed(100.0))
    for _ in range(3):
        on_main("--bench")
    odd_width_gives(runner, timed(105.0, build="b"), others=timed(100.0, build="b"))
    ran = on_branch("--bench")
    effect = odd_width(ran)["effect"]
    assert (ran.status, odd_width(ran)["standing"]) == (1, "slower")
    assert effect["ratio"] == pytest.approx(1.05)
    assert effect["new_runs"] >= 2
    assert [each.case.shape for each in runner.tasks[-1].cases] == [(8, 37)]
    assert on_branch("--bench", "--threshold", "10%").status == 0


def test_one_slow_run_is_no_slowdown(runner):
    odd_width_gives(runner, timed(100.0), timed(140.0), timed(100.0))
    on_main("--bench")
    ran = on_branch("--bench")
    assert (ran.status, odd_width(ran)["change"]) == (0, "unchanged")


def test_jobs_that_only_check_do_not_push_timings_out_of_the_baseline(runner, monkeypatch):
    monkeypatch.setattr("opgauge.gate.compare.HISTORY", 2)
    odd_width_gives(runner, timed(100.0), PASS, PASS, PASS, timed(120.0))
    for _ in range(4):
        on_main()
    assert odd_width(on_branch("--bench"))["standing"] == "slower"


def test_a_baseline_that_was_never_timed_is_no_silent_pass(runner):
    odd_width_gives(runner, PASS, timed(100.0))
    on_main()
    assert on_branch("--bench").json["gate"]["notes"] == [
        "Times not compared (1): only this job was timed"
    ]


def test_a_failure_on_main_stays_red_there_and_spoils_no_branch(runner):
    odd_width_gives(runner, WRONG)
    assert [on_main().status, on_main().status] == [1, 1]
    ran = on_branch()
    assert (ran.status, ran.json["passed"]) == (0, False)
    assert odd_width(ran)["standing"] == "still_failing"


@pytest.mark.parametrize("reference", ["refs/pull/7/merge", "refs/heads/main"])
def test_a_pull_request_from_a_forks_main_joins_no_baseline(runner, reference):
    odd_width_gives(runner, PASS, WRONG)
    on_main()
    run(GITHUB_HEAD_REF="main", GITHUB_REF=reference)
    assert odd_width(on_branch())["change"] == "new_failure"


def test_a_failure_that_does_not_repeat_is_flaky_and_still_red(runner):
    odd_width_gives(runner, WRONG, PASS)
    ran = run("--recheck")
    assert (ran.status, odd_width(ran)["verdict"], odd_width(ran)["flaky"]) == (1, "fail", True)
    assert "1 failed (1 flaky)" in ran.json["gate"]["summary"]


@pytest.mark.parametrize("name", ["known.toml", "known.yaml", "known.json"])
def test_known_failures_are_written_from_a_run_and_then_excuse_only_those(runner, name):
    odd_width_gives(runner, WRONG)
    assert run("--write-known-failures", name).status == 1
    written = Path(name).read_text()
    ran = run("--known-failures", name, "--write-known-failures", name)
    assert (ran.status, odd_width(ran)["known_reason"]) == (0, WRONG.reason)
    assert Path(name).read_text() == written

    odd_width_gives(runner, WRONG, others=WRONG)
    assert run("--known-failures", name).status == 1
    odd_width_gives(runner, PASS)
    ran = opgauge("run", *CASES, "--known-failures", name)
    assert ran.status == 0
    assert "8x37 f32 on Test GPU (opencl) passed, but is listed as failing" in ran.out


def test_a_required_device_must_be_there_and_take_part(runner):
    absent = run("--require", "H200")
    assert (absent.status, runner.tasks) == (3, [])
    assert "the required device name=H200 is absent" in absent.err
    idle = run("--require", "backend=vulkan,name=other", "--junit", "out/junit.xml")
    assert idle.status == 3
    assert JUnitXml.fromfile("out/junit.xml").errors == 1
    assert run("--require", "test gpu", "--require", "GPU", "--require", "opencl").status == 0


def test_every_report_is_written_for_a_red_gate(runner):
    odd_width_gives(runner, WRONG)
    ran = run("--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv")
    assert JUnitXml.fromfile("r.xml").failures == 1
    assert Path("r.md").read_text().startswith("## opgauge FAILED: 1 failed, 1 passed")
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [(row["job"], row["verdict"]) for row in rows] == [
        (ran.json["id"], "pass"),
        (ran.json["id"], "fail"),
    ]


def test_compare_takes_two_jobs_or_labels_and_runs_nothing(runner):
    odd_width_gives(runner, timed(100.0), timed(150.0, build="b"))
    base, new = (run("--label", f"branch={name}").json["id"] for name in ("main", "topic"))
    tasks = len(runner.tasks)
    slower = opgauge("compare", base, new)
    assert slower.status == 1
    assert "+50.0%" in slower.out
    assert opgauge("compare", "branch=main", new, "--json").json["counts"]["slower"] == 1
    faster = opgauge("compare", new, base, "--json")
    assert (faster.status, faster.json["counts"]) == (0, {"faster": 1, "unchanged": 1})
    assert opgauge("compare", "branch=none", new).status == 3
    assert opgauge("compare", base, "0123").status == 2
    assert len(runner.tasks) == tasks


def test_a_stored_job_is_listed_and_shown_as_it_ran(runner, server):
    odd_width_gives(runner, WRONG, PASS)
    ran = run("--recheck", "--label", "branch=topic", "--server", f"{server}/api/v1/")
    job_id, tasks = ran.json["id"], len(runner.tasks)
    assert ran.json["url"] == f"{server}/jobs/{job_id}"

    [_, _, row] = opgauge("jobs", OPGAUGE_SERVER=server).out.splitlines()
    assert row.startswith(job_id)
    assert row.endswith("branch=topic")
    assert "No job" in opgauge("jobs", "--label", "branch=main", OPGAUGE_SERVER=server).out

    shown = opgauge("show", job_id, "--json", "--markdown", "r.md", OPGAUGE_SERVER=server)
    assert (shown.status, shown.json, len(runner.tasks)) == (1, ran.json, tasks)
    assert f"(<{ran.json['url']}>)" in Path("r.md").read_text()


def test_the_routes(runner, server):
    odd_width_gives(runner, PASS, WRONG)
    base = run("--server", server).json["id"]
    new = run(OPGAUGE_SERVER=server).json["id"]
    with httpx.Client(base_url=f"{server}/api/v1") as http:
        comparison = http.get("compare", params={"base": base, "new": new}).json()
        assert (comparison["regressed"], comparison["changes"][0]["kind"]) == (True, "new_failure")
        for query in ({}, {"baseline": "main"}, {"base": base, "baseline": "a=b"}):
            assert http.get("compare", params={"new": new, **query}).status_code == 422
        junit = http.get(f"jobs/{new}/junit.xml")
        assert junit.headers["content-type"] == "application/xml"
        assert JUnitXml.fromstring(junit.content).failures == 1
        assert http.get("jobs/0123/junit.xml").status_code == 404


def test_show_fails_a_job_that_run_failed_as_slower(runner):
    odd_width_gives(runner, timed(100.0), timed(200.0, build="b"))
    on_main()
    ran = on_branch()
    shown = opgauge("show", ran.json["id"], "--json")
    assert (ran.status, shown.status, shown.json) == (1, 1, ran.json)


@pytest.mark.parametrize(
    ("base", "new", "words"),
    [
        (timed(100.0), PASS, "only the baseline was timed"),
        (PASS, timed(100.0), "only this job was timed"),
        (timed(100.0), timed(100.0, cache="hot"), "timed with a hot cache"),
    ],
)
def test_compare_calls_nothing_unchanged_that_it_could_not_compare(runner, base, new, words):
    odd_width_gives(runner, base, new)
    sides = [run().json["id"] for _ in range(2)]
    compared = opgauge("compare", *sides, "--json")
    assert (compared.status, compared.json["counts"]) == (3, {"inconclusive": 1, "unchanged": 1})
    assert words in compared.json["changes"][0]["note"]


def test_compare_names_the_cases_that_only_the_base_has(runner):
    odd_width_gives(runner, PASS)
    base, new = run("--shape", "8x99").json["id"], run().json["id"]
    compared = opgauge("compare", base, new)
    assert compared.status == 3
    assert "only the baseline has layernorm 8x99 f32 on Test GPU (opencl)" in compared.out
    assert opgauge("compare", new, base).status == 0


def test_a_label_is_reserved_listed_and_released():
    opgauge("token", "create", "ci-main", "--scope", "custom-kernel")
    assert opgauge("label", "reserve", "branch=main", "--for", "nobody").status == 2
    assert opgauge("label", "reserve", "branch=main", "--for", "ci-main").status == 0
    assert opgauge("label", "list").out.split()[-2:] == ["branch=main", "ci-main"]
    assert opgauge("label", "release", "branch=main").status == 0
    assert opgauge("label", "list", "--json").json["items"] == []
