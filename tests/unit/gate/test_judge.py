"""From verdicts, with and without a baseline, to an exit status."""

import pytest

from opgauge.gate.ci import ci_labels
from opgauge.wire.device import DeviceSelector
from tests.support.reports import WRONG, report, result, timed
from tests.support.services import fake_device


@pytest.mark.parametrize(
    ("base", "new", "change", "status"),
    [
        ("pass", "pass", "unchanged", 0),
        ("pass", "fail", "new_failure", 1),
        ("pass", "lost", "new_failure", 1),
        ("pass", "unsupported", "now_unsupported", 0),
        ("fail", "fail", "still_failing", 0),
        ("fail", "crash", "new_failure", 1),
        ("crash", "pass", "fixed", 0),
        ("lost", "lost", "new_failure", 1),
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


def test_results_are_matched_by_case_and_model_whatever_the_kernel_or_the_host():
    old = result(timed(100.0), kernel=None, device=fake_device("gpu7", host="rack9"))
    elsewhere = result(timed(50.0), device=fake_device(name="Faster GPU"))
    [judged] = report(result(timed(100.0, build="b")), past=[elsewhere, old]).results
    assert (judged.change, judged.effect.base_us) == ("unchanged", 100.0)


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
    ],
)
def test_labels_from_ci(variables, labels):
    assert ci_labels(variables) == labels
