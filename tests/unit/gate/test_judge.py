"""From verdicts, with and without a baseline, to an exit status."""

import json

import pytest

from opgauge.gate.ci import ci_labels
from opgauge.gate.known import KnownFailure
from opgauge.wire.device import DeviceSelector
from tests.support.reports import KERNEL, WRONG, fused, report, result, timed
from tests.support.services import fake_device


@pytest.mark.parametrize(
    ("base", "new", "change", "status"),
    [
        ("pass", "pass", "unchanged", 0),
        ("pass", "fail", "new_failure", 1),
        ("pass", "lost", "inconclusive", 3),
        ("pass", "unsupported", "now_unsupported", 1),
        ("fail", "unsupported", "now_unsupported", 0),
        ("unsupported", "unsupported", "unchanged", 0),
        ("crash", "crash", "new_failure", 1),
        ("timeout", "timeout", "new_failure", 1),
        ("compile_error", "compile_error", "new_failure", 1),
        ("crash", "fail", "new_failure", 1),
        ("fail", "fail", "still_failing", 0),
        ("fail", "crash", "new_failure", 1),
        ("crash", "pass", "fixed", 0),
        ("lost", "lost", "inconclusive", 3),
        ("unsupported", "pass", "new", 0),
        (None, "pass", "new", 0),
        (None, "fail", "new_failure", 1),
    ],
)
def test_a_change_of_verdict(base, new, change, status):
    past = [result(base, job_id="old")] if base else []
    judged = report(result(new), result("pass", 8), past=past)
    assert (judged.results[0].change, judged.gate.exit_status) == (change, status)


def test_the_newest_verdict_of_the_baseline_counts():
    past = [result("pass", job_id="tuesday"), result(WRONG, job_id="monday")]
    assert report(result(WRONG), past=past).gate.exit_status == 1


def test_results_are_matched_by_series_whatever_the_version_or_the_host():
    old = result(timed(100.0), device=fake_device("gpu7", host="rack9"))
    elsewhere = result(timed(50.0), device=fake_device(name="Faster GPU"))
    another = result(timed(25.0), kernel=KERNEL.model_copy(update={"name": "another"}))
    [judged] = report(result(timed(100.0, build="b")), past=[another, elsewhere, old]).results
    assert (judged.change, judged.effect.base_us) == ("unchanged", 100.0)


@pytest.mark.parametrize("other", [{"name": "another"}, {"builtin": True}])
def test_the_failure_of_another_kernel_excuses_nothing(other):
    past = [result(WRONG, kernel=KERNEL.model_copy(update=other))]
    assert report(result(WRONG), past=past).gate.exit_status == 1


def test_a_failure_under_another_tolerance_excuses_nothing():
    strict = {"op": "layernorm", "shape": [8, 64], "tolerance": {"atol": 0}}
    assert report(result(WRONG), past=[result(WRONG, case=strict)]).gate.exit_status == 1


def test_two_programs_of_one_name_for_one_case_are_told_apart():
    def job(*versions_and_outcomes):
        return [
            fused(outcome, source).model_copy(update={"index": index})
            for index, (source, outcome) in enumerate(versions_and_outcomes)
        ]

    past = job(("a", WRONG), ("b", "pass"))
    statuses = [
        report(*job(*new), past=past).gate.exit_status
        for new in (
            [("a2", WRONG), ("b2", "pass")],
            [("b", "pass"), ("a", WRONG)],
            [("a", "pass"), ("b2", WRONG)],
        )
    ]
    assert statuses == [0, 0, 1]


def test_a_crash_in_a_repeat_is_not_excused_with_the_first_failure():
    past, again = [result(WRONG)], [result("crash", job_id="repeat")]
    assert report(result(WRONG), repeats=again, past=past).gate.exit_status == 1
    known = [KnownFailure.of(result(WRONG))]
    [shown] = report(result(WRONG), repeats=again, known=known).results
    assert (shown.verdict, shown.standing) == ("crash", "failed")


def test_a_fault_of_the_host_is_neither_green_nor_the_kernels():
    lost = result("lost", 8, reason="the disk of rack1 is full")
    gate = report(result(), lost).gate
    assert (gate.exit_status, gate.summary) == (3, "1 lost through a fault of the host, 1 passed")
    assert "the disk of rack1 is full" in gate.notes[0]
    assert report(result(WRONG), lost).gate.exit_status == 1


def test_a_change_of_driver_is_named_unless_the_lab_has_both():
    new = fake_device(driver="2.0")
    changed = report(result(WRONG, device=new), past=[result()])
    assert changed.gate.notes == ["The driver of Test GPU (opencl) changed from 1.0 to 2.0."]
    both = report(result(WRONG, device=new), past=[result(), result(WRONG, device=new)])
    assert (both.gate.notes, both.gate.exit_status) == ([], 0)


def test_a_failure_in_a_repeat_is_not_hidden_by_the_first_pass():
    judged = report(result(), repeats=[result(WRONG, job_id="repeat")])
    [shown] = judged.results
    assert (shown.verdict, shown.flaky, judged.gate.exit_status) == ("fail", True, 1)


def test_a_lost_repeat_says_nothing():
    assert report(result(), repeats=[result("lost")]).gate.exit_status == 0


def test_a_job_that_was_cut_short_never_passes():
    assert report(result(), status="cancelled").gate.exit_status == 1
    assert report(status="cancelled").gate.exit_status == 3
    assert report(result("lost")).gate.exit_status == 3


def test_a_required_device_that_declined_everything_did_not_take_part():
    declined = result("unsupported", device=fake_device("vk0", "vulkan"))
    gate = report(result(), declined, required=[DeviceSelector(backend="vulkan")]).gate
    assert gate.exit_status == 3
    assert gate.summary.startswith("nothing ran on the required device backend=vulkan")


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        ({}, {}),
        (
            {"GITHUB_SHA": "3f2a", "GITHUB_REF_NAME": "main", "GITHUB_HEAD_REF": ""},
            {"commit": "3f2a", "branch": "main"},
        ),
        (
            {
                "GITHUB_REF": "refs/pull/7/merge",
                "GITHUB_REF_NAME": "7/merge",
                "GITHUB_HEAD_REF": "x",
            },
            {"branch": "x", "pull_request": "7"},
        ),
        (
            {"CI_COMMIT_SHA": "3f2a", "CI_COMMIT_REF_NAME": "fix/x", "CI_MERGE_REQUEST_IID": "9"},
            {"commit": "3f2a", "branch": "fix/x", "pull_request": "9"},
        ),
        (
            {"GITHUB_REF": "refs/heads/main", "GITHUB_HEAD_REF": "main"},
            {"branch": "main", "pull_request": "unknown"},
        ),
    ],
)
def test_labels_from_ci(variables, labels):
    assert ci_labels(variables) == labels


@pytest.mark.parametrize(
    ("event", "number"),
    [
        ({"pull_request": {"number": 7}}, "7"),
        ({"issue": {"number": 8, "pull_request": {}}}, "8"),
        ({"workflow_run": {"event": "pull_request"}}, "unknown"),
        ({"workflow_run": {"event": "push"}}, None),
        ({"issue": {"number": 8}}, None),
    ],
)
def test_a_pull_request_that_runs_as_main_is_known_by_its_event(event, number, tmp_path):
    (tmp_path / "event.json").write_text(json.dumps(event))
    variables = {"GITHUB_REF": "refs/heads/main", "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    assert ci_labels(variables).get("pull_request") == number
