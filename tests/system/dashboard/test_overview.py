"""The state of each series on each branch, as the overview and the support matrix show it."""

import random
from datetime import timedelta

import pytest
from markdown_it import MarkdownIt
from sqlalchemy import delete, select

from opgauge.service.access import Caller
from opgauge.service.dispatch.planning import plan
from opgauge.service.store import devices, pruning, reservations, submissions, tables
from opgauge.service.store.states import keeping
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.job import JobSpec
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.token import Reservation
from tests.support.services import fake_device, timed
from tests.system.dashboard.lab import CASE, HOSTILE, PASS, kernel, parse, taking, wrong
from tests.system.dashboard.overview import MAIN, at, by_op, news, shapes


def test_the_overview_has_the_latest_verdicts_of_a_branch_and_the_queue(either_lab):
    lab = either_lab
    lab.run(taking(16), labels=MAIN, cases=shapes(2))
    lab.run(taking(8), labels=MAIN, cases=shapes(1))
    lab.run(Outcome(verdict="lost"), labels=MAIN, cases=shapes(3))
    lab.run(wrong(), labels={"branch": "topic"})
    lab.run(wrong(), labels=at("fork", pull_request="7"))
    waiting = lab.submit(cases=shapes(3))
    assert by_op(lab) == {"layernorm built-in": ["2 pass 71%"]}
    assert by_op(lab, label="branch=topic") == {"layernorm built-in": ["1 fail"]}
    assert news(lab, "branches") == [
        "main nothing broken or slower",
        "(no branch) nothing checked",
        "pull request 7 1 broken",
        "topic 1 broken",
    ]
    assert news(lab, "queue") == [f"queued {waiting} layernorm 0 of 3"]
    assert "No case has a result" in lab.page("/", label="branch=mian").one(id="failures").text
    assert "branch=NAME" in lab.page("/", 422, label="team=a").text
    lab.run(labels=MAIN, cases=shapes(2))
    assert by_op(lab) == {"layernorm built-in": ["2 pass"]}, "another version's speed is not shown"


def test_a_rerun_of_an_old_commit_keeps_that_commits_place(either_lab):
    lab = either_lab
    good, first, second = (
        lab.run(outcome, labels=labels)
        for outcome, labels in ((PASS, MAIN), (wrong(), at("b")), (wrong(), at("c")))
    )
    lab.service.rerun(good, Caller())
    lab.finish()
    (item,) = news(lab, "failures")
    assert first in item
    lab.run(labels=at("b"))
    (item,) = news(lab, "failures")
    assert second in item
    lab.run(labels=at("c"))
    lab.run(wrong(), labels=at("b"))
    assert news(lab, "failures") == []


def test_a_repeat_can_break_a_case_and_never_mends_one(either_lab):
    lab = either_lab
    flaky = lab.run(labels=MAIN)
    for outcome in (wrong(), PASS):
        lab.run(outcome, labels={REPEAT_LABEL: flaky})
    lab.run(wrong(), labels={REPEAT_LABEL: lab.run(labels=MAIN)})
    (item,) = news(lab, "failures")
    assert flaky in item
    lab.run(wrong(), labels={REPEAT_LABEL: lab.run(labels=MAIN)}, timeout_s=0.001)
    assert news(lab, "failures") == []


def test_a_slowdown_follows_its_repeats(either_lab):
    lab = either_lab
    for median_us in (10, 10.02, 9.98, 13):
        slowed = lab.run(taking(median_us), labels=MAIN)
    found = [len(news(lab, "regressions"))]
    for median_us in (10, 13):
        lab.run(taking(median_us), labels={REPEAT_LABEL: slowed})
        found.append(len(news(lab, "regressions")))
    assert found == [1, 0, 1]


def test_a_timing_that_cannot_be_judged_is_still_stored(lab):
    lab.run(taking(10))
    timing = taking(13).timing.model_copy(update={"interval_us": (1.0, 1e12)})
    (result,) = lab.results(lab.run(Outcome(verdict="pass", timing=timing)))
    assert (result.timing.median_us, news(lab, "regressions")) == (13, [])


def test_a_branch_starts_from_the_times_of_main(lab):
    for median_us in (10, 10.02, 9.98):
        lab.run(taking(median_us), labels=MAIN)
    lab.run(taking(13), labels={"pull_request": "7"})
    assert news(lab, "regressions") == []
    lab.run(taking(13), labels=MAIN)
    lab.run(taking(13), labels={"pull_request": "8"})
    assert news(lab, "branches") == [
        "main 1 slower",
        "pull request 8 nothing broken or slower",
        "pull request 7 1 slower",
    ]


def test_two_drivers_of_one_model_are_neither_compared_nor_outvoted(lab):
    lab.announce(fake_device(), fake_device("gpu1", driver="2.0"))
    for _ in range(3):
        lab.run(lambda task, _: taking(10 if task.device_id == "gpu0" else 20))
    assert news(lab, "regressions") == []
    broke = [
        lab.run(lambda task, _, bad=bad: wrong() if task.device_id == bad else PASS)
        for bad in ("gpu0", "gpu1")
    ]
    (item,) = news(lab, "failures")
    assert broke[0] in item


def test_a_reservation_takes_other_tokens_jobs_off_the_branch_and_pruning_changes_nothing(
    either_lab,
):
    lab = either_lab
    broke = lab.run(wrong(), labels=MAIN)
    planned = plan(JobSpec(cases=[CASE], labels=MAIN), devices.every(lab.db))
    submissions.create(lab.db, planned, submissions.Origin("0123abcd"))
    lab.finish()
    assert news(lab, "failures") == []
    lab.http.headers["Authorization"] = f"Bearer {lab.secret('read')}"
    reservations.save(lab.db, Reservation(name="branch", value="main", tokens=[HOSTILE]))
    pruning.prune(lab.db, timedelta(0))
    (item,) = news(lab, "failures")
    assert broke in item
    reservations.release(lab.db, "branch", "main")
    assert (news(lab, "failures"), by_op(lab)) == ([], {"layernorm built-in": ["1 pass"]})


def test_a_case_that_a_suite_now_leaves_out_is_neither_passing_nor_mended(either_lab):
    lab = either_lab
    lab.run(lambda _, index: wrong() if index else PASS, cases=shapes(2), kernel=kernel("mine"))
    narrowed = kernel("mine") | {"when": "cols == 64 and not rms and dtype == 'f32'"}
    job_id = lab.run(cases=[], suite="smoke", kernel=narrowed)
    expected = {"layernorm mine": [f"{len(lab.results(job_id))} pass 2 unsupported"]}
    for _ in range(2):
        assert by_op(lab) == expected
        (item,) = news(lab, "failures")
        assert "now unsupported, and not fixed" in item
        work_out_anew(lab)


def work_out_anew(lab):
    with lab.db.write() as connection:
        connection.execute(delete(tables.branch_jobs))
        keeping.fill(connection)


def test_states_kept_as_results_come_are_those_of_the_whole_history(lab):
    def stored():
        state, cell = tables.series_states.c, tables.support_cells.c
        with lab.db.read() as connection:
            states = connection.execute(select(state)).all()
            cells = connection.execute(select(*cell["branch", "passed", "failed", "declined"]))
            return sorted(cells), {
                (s.branch, s.series, s.verdict, s.result, s.failure, s.failure and s.broke_in)
                for s in states
            }

    chance, ran = random.Random(1), []
    outcomes = [PASS, taking(10), wrong(), Outcome(verdict="unsupported"), Outcome(verdict="lost")]
    for turn in range(40):
        labels = {"branch": chance.choice(["main", "topic"]), "commit": chance.randint(0, turn)}
        if ran and chance.random() < 0.2:
            labels = {REPEAT_LABEL: chance.choice(ran)}
        labels = {name: str(value) for name, value in labels.items()}
        ran.append(lab.run(lambda *_: chance.choice(outcomes), cases=shapes(8), labels=labels))
    kept = stored()
    work_out_anew(lab)
    assert stored() == kept
    assert {state[2] for state in kept[1]} == {"pass", "fail", "unsupported"}


def test_a_slowdown_is_news_until_it_is_mended_and_a_slower_machine_is_not(either_lab):
    lab = either_lab
    for median_us in (10, 10.02, 9.98, 10.01):
        lab.run(taking(median_us))
    lab.run(taking(30), kernel=kernel("another"))
    assert news(lab, "regressions") == []
    slowed = lab.run(taking(13))
    lab.run(taking(13))
    (item,) = news(lab, "regressions")
    assert slowed in item
    assert "→ 13 µs" in item
    lab.run(taking(10))
    assert news(lab, "regressions") == []
    timing = taking(13).timing.model_copy(update={"ceiling_us": 10.4, "ceiling_fraction": 0.8})
    lab.run(Outcome(verdict="pass", timing=timing))
    assert news(lab, "regressions") == []


def test_later_runs_clear_a_slowdown_that_only_the_machine_kept(lab):
    for median_us in (10, 10.02, 9.98, 13):
        lab.run(taking(median_us))
    assert len(news(lab, "regressions")) == 1
    timing = taking(13).timing.model_copy(update={"ceiling_us": 10.4, "ceiling_fraction": 0.8})
    lab.run(Outcome(verdict="pass", timing=timing))
    assert news(lab, "regressions") == []


def test_a_noisy_device_hides_no_slowdown_of_another(lab):
    lab.announce(fake_device(), fake_device("cpu0", name="Busy CPU", kind="cpu"))
    for cpu_us, first_us in ((10, 10), (10, 10), (10, 10), (30, 11)):
        times = {("cpu0", index): timed(cpu_us) for index in range(20)}
        times["gpu0", 0] = taking(first_us)
        lab.run(lambda task, n, times=times: times.get((task.device_id, n), PASS), cases=shapes(20))
    (item,) = news(lab, "regressions")
    assert "11 µs on Test GPU" in item


@pytest.mark.parametrize("text", [HOSTILE, "a | b\n# [c](d) `e` *f* \\"])
def test_the_export_is_a_table_in_which_text_stays_text(lab, text):
    lab.announce(fake_device(name=text), fake_device("gpu1", name="Z"))
    ran = {"kernel": KernelRef(name=text, hash="1", builtin=False)}
    job = {"kernel": kernel(text), "labels": {"branch": text}}
    lab.run(wrong(**ran), cases=[CASE | {"rms": True, "eps": 0.5}], devices={"id": "gpu0"}, **job)
    lab.run(Outcome(verdict="pass", **ran), cases=[CASE | {"dtype": "f16"}], **job)
    page = parse(MarkdownIt("commonmark").enable("table").render(lab.http.get("/support.md").text))
    shown = " ".join(text.split())
    assert page.one("h2").text == f"Support on {shown}"
    assert f"{shown} (opencl)" in [heading.text for heading in page.all("th")]
    default, rms = page.rows()
    assert default == ["layernorm", shown, "default", "f16", "✅ 1 pass", "✅ 1 pass"]
    assert rms[:4] + sorted(rms[4:]) == [*default[:2], "eps=* rms=true", "f32", "", "❌ 1 fail"]
