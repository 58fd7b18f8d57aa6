"""Timing a suspect again, while devices come and go."""

import threading

import pytest

from opgauge.gate.judge import Policy
from opgauge.gate.run import run_gate, stored_report
from opgauge.wire.result import Outcome
from tests.support.reports import timed
from tests.system.gate.lab import DECLINED, MAIN, statuses


@pytest.fixture(autouse=True)
def fast_baseline(lab, monkeypatch):
    monkeypatch.setattr("opgauge.gate.repeater._POLL_S", 0.02)
    lab.on_main(lab.kernel(timed(100.0)))


def slow_and_then(lab, event):
    """A kernel that takes twice as long. `event` may give the outcome of each repeat."""
    jobs = []

    def outcome(task):
        jobs.append(task.job_id)
        return (len(jobs) > 1 and event(task)) or timed(200.0)

    return lab.kernel(outcome)


def slow_and_leaving(lab, *devices):
    return lab.kernel(lambda task: lab.offline.update(devices) or timed(200.0))


def test_a_twin_takes_the_repeats_of_a_device_that_died(lab):
    report = lab.on_branch(slow_and_leaving(lab, "gpu0"), devices={"id": "gpu0"})
    assert (report.gate.exit_status, report.results[1].effect.new_runs) == (1, 3)


def test_repeats_wait_for_a_worker_that_restarts(lab):
    comeback = threading.Timer(0.3, lambda: lab.offline.difference_update({"gpu0"}))

    def outcome(task):
        if "twin" not in lab.offline:
            lab.offline |= {"gpu0", "twin"}
            comeback.start()
        return timed(200.0)

    assert statuses(lab.on_branch(lab.kernel(outcome))) == [1]


def test_repeats_that_find_no_device_are_not_green(lab, monkeypatch):
    monkeypatch.setattr("opgauge.gate.repeater.DEVICE_PATIENCE_S", 0.1)
    report = lab.on_branch(slow_and_leaving(lab, "gpu0", "twin"))
    assert (report.gate.exit_status, report.results[1].standing) == (3, "unchecked")


def test_a_repeat_whose_devices_die_under_it_is_given_up(lab, monkeypatch):
    monkeypatch.setattr("opgauge.gate.repeater.DEVICE_PATIENCE_S", 0.1)

    def die(task):
        lab.offline |= {"gpu0", "twin"}
        lab.runner.hang(task, None)

    report = lab.on_branch(slow_and_then(lab, die))
    assert statuses(report) == [3]
    assert [job.status for job in lab.client.repeats(report.id)] == ["cancelled"]


@pytest.mark.parametrize("outcome", [Outcome(verdict="lost"), DECLINED])
def test_repeats_that_give_no_time_are_not_green(lab, outcome):
    assert statuses(lab.on_branch(slow_and_then(lab, lambda task: outcome))) == [3]


def test_a_run_that_is_stopped_among_its_repeats_is_not_shown_as_passed(lab):
    def stop(activity, job):
        if activity:
            raise KeyboardInterrupt

    spec = lab.job(lab.kernel(timed(200.0)), {"branch": "topic"})
    with pytest.raises(KeyboardInterrupt):
        run_gate(lab.client, spec, Policy(baseline=MAIN), progress=stop)
    [job] = lab.client.jobs({"branch": "topic"})
    assert stored_report(lab.client, job.id, None).gate.exit_status == 3
