"""Which earlier jobs a job is held against, and what they can excuse."""

from opgauge.gate.known_file import entries_for
from opgauge.gate.run import stored_report
from opgauge.wire.result import NotSanitized, Outcome
from tests.support.reports import WRONG, timed
from tests.system.gate.lab import DECLINED, MAIN, OTHER, statuses


def test_a_baseline_that_matches_no_job_is_not_green(any_lab):
    kernel = any_lab.kernel()
    assert statuses(any_lab.on_branch(kernel), any_lab.on_main(kernel, "c1")) == [3, 0]
    gate = any_lab.on_main(kernel, baseline={"branch": "mian"}).gate
    assert gate.exit_status == 3
    assert "the labels that exist are branch=main, branch=topic;" in gate.summary


def test_a_new_kernel_has_nothing_to_compare_with_unless_one_job_is_named(lab):
    base = lab.on_main(lab.kernel(WRONG))
    new, broken = lab.kernel(name="another"), lab.kernel(WRONG, name="another")
    reports = lab.on_branch(new), lab.on_branch(broken), lab.on_branch(new, baseline=base.id)
    assert statuses(*reports) == [0, 1, 3]


def test_results_under_another_time_limit_excuse_and_hide_nothing(lab):
    lab.on_main(lab.kernel())
    lab.on_main(lab.kernel(WRONG), timeout_s=0.001)
    reports = lab.on_branch(lab.kernel(WRONG)), lab.on_branch(lab.kernel(DECLINED))
    assert statuses(*reports) == [1, 1]
    lab.on_main(lab.kernel(WRONG))
    lab.on_main(lab.kernel(WRONG), timeout_s=600)
    assert statuses(lab.on_branch(lab.kernel(WRONG))) == [0]


def test_a_rerun_or_a_retried_commit_keeps_its_place(any_lab):
    lab, broken = any_lab, any_lab.kernel(WRONG)
    first = lab.on_main(broken).id
    lab.on_main(broken, "c1")
    lab.on_main(lab.kernel(), "c2")
    for _ in range(2):
        first = lab.client.wait(lab.http.post(f"/api/v1/jobs/{first}/rerun").json()["id"]).id
    lab.on_main(broken, "c1")
    assert statuses(lab.on_branch(broken)) == [1]


def test_a_slowdown_on_main_stays_red_until_the_kernel_changes(lab, monkeypatch):
    monkeypatch.setattr("opgauge.gate.compare.HISTORY", 2)
    lab.on_main(lab.kernel(timed(100.0)), "c1")
    slow = lab.kernel(timed(200.0))
    tries = [lab.on_main(slow, commit) for commit in ("c2", "c2", None, "c3")]
    assert statuses(*tries, lab.on_branch(slow)) == [1, 1, 1, 1, 0]
    explained = lab.kernel(timed(200.0))
    assert statuses(lab.on_main(explained, "c4"), lab.on_main(explained, "c5")) == [0, 0]


def test_a_wider_threshold_accepts_a_slowdown(lab):
    lab.on_main(lab.kernel(timed(100.0)))
    slow = lab.kernel(timed(200.0))
    tries = lab.on_main(slow), lab.on_main(slow, threshold=2.0), lab.on_main(slow)
    assert statuses(*tries) == [1, 0, 0]


def test_any_later_commit_accepts_a_slowdown_that_the_kernel_did_not_cause(lab):
    machine = {"us": 100.0}
    kernel = lab.kernel(lambda task: timed(machine["us"]))
    lab.on_main(kernel, "c1")
    machine["us"] = 200.0
    assert statuses(*(lab.on_main(kernel, commit) for commit in ("c2", "c2", "c3"))) == [1, 1, 0]


def test_a_rerun_of_a_slow_job_is_as_slow_for_the_api(lab):
    for us in (100.0, 200.0):
        job = lab.client.run(lab.job(lab.kernel(timed(us)), MAIN))
    rerun = lab.client.wait(lab.http.post(f"/api/v1/jobs/{job.id}/rerun").json()["id"])
    assert lab.client.compare(MAIN, rerun.id).regressed


def test_a_case_that_is_no_longer_supported_stays_red_until_it_is_accepted(lab):
    lab.on_main(lab.kernel())
    narrow = lab.kernel(DECLINED)
    tries = lab.on_branch(narrow), lab.on_main(narrow), lab.on_main(lab.kernel(DECLINED))
    assert statuses(*tries) == [1, 1, 1]
    known = entries_for(tries[0], [])
    assert [entry.verdict for entry in known] == ["unsupported"]
    assert stored_report(lab.client, tries[0].id, known).gate.exit_status == 0
    assert statuses(lab.on_main(narrow, known=known), lab.on_main(narrow)) == [0, 0]


def test_a_missing_device_is_not_green_until_it_is_accepted(any_lab):
    lab, kernel = any_lab, any_lab.kernel()
    lab.on_main(kernel)
    lab.offline = {OTHER.id}
    lab.on_main(lab.kernel(name="another"))
    branch = lab.on_branch(kernel)
    assert "Other GPU (opencl) ran in the baseline, and is missing" in branch.gate.summary
    assert lab.client.compare(MAIN, branch.id).regressed
    assert statuses(branch, lab.on_main(kernel), lab.on_main(kernel)) == [3, 3, 3]
    known = entries_for(branch, [])
    assert [(entry.device, entry.verdict) for entry in known] == [("Other GPU", "missing")]
    assert statuses(lab.on_main(kernel, known=known), lab.on_main(kernel)) == [0, 0]


def test_a_device_is_missed_whatever_the_cases_and_the_other_devices(lab):
    kernel = lab.kernel()
    lab.on_main(kernel, widths=[64])
    lab.offline = {"gpu0", "twin"}
    assert statuses(lab.on_branch(kernel), lab.on_branch(kernel, widths=[37])) == [3, 3]


def test_of_two_jobs_for_one_commit_the_like_one_counts(lab):
    kernel, lab.offline = lab.kernel(), set()
    lab.on_main(kernel, "c1", widths=[64])
    lab.on_main(kernel, "c1", widths=[37], devices={"name": "Test"})
    lab.offline = {OTHER.id}
    assert statuses(*(lab.on_branch(kernel, widths=[width]) for width in (64, 37))) == [3, 0]


def test_a_job_may_ask_for_less_and_is_told_what_it_left_out(lab):
    kernel, lab.offline = lab.kernel(), set()
    lab.on_main(kernel)
    fewer = lab.on_branch(kernel, widths=[64], devices={"name": "Test"})
    assert statuses(fewer) == [0]
    assert "Only the baseline has layernorm 8x37 f32 on Test GPU (opencl)." in fewer.gate.notes


def test_a_job_whose_sanitizer_is_missing_has_not_passed(lab):
    why = NotSanitized(reason="Oclgrind is missing", tool_missing=True)
    kernel = lab.kernel(Outcome(verdict="pass", not_sanitized=why))
    report = lab.gate(kernel, {}, baseline=None, sanitize=True)
    assert (report.gate.exit_status, report.passed) == (3, False)
    assert "Oclgrind is missing" in lab.http.get(f"/api/v1/jobs/{report.id}/junit.xml").text
