"""A host's fault in embedded dispatch. lab/test_real_hosts.py has real disks and signals."""

import pytest

from opgauge.base.errors import HostFault
from opgauge.service import server
from opgauge.service.dispatch.embedded import processor
from opgauge.wire.result import Outcome
from tests.support.services import FakeRunner, eventually, fake_device
from tests.system.service.api import Api, cases


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(processor, "_REST_SECONDS", 0)


def failing(when, devices=None):
    def answer(task, case):
        if when(task, case):
            raise HostFault("no space left")
        return Outcome(verdict="pass")

    return FakeRunner(devices, answer)


def test_a_fault_that_passes_leaves_no_trace(start):
    runner = failing(lambda task, case: case.index == 1 and task.attempt < 3)
    assert start(runner).run(cases=cases(3))["counts"] == {"pass": 3}
    assert [len(task.cases) for task in runner.tasks] == [3, 2, 2]


def test_a_fault_that_lasts_is_named_as_the_hosts_and_the_next_job_is_tried_afresh(start):
    api = start(failing(lambda task, case: case.index > 0))
    passed, lost = api.results(api.run(cases=cases(2))["id"])
    assert (passed["verdict"], lost["verdict"]) == ("pass", "lost")
    assert lost["reason"] == "a fault of the host rack1, in 3 attempts: no space left"
    assert api.run()["passed"]


def test_the_next_try_waits_for_a_busy_twin_while_other_work_goes_on(start):
    twin = FakeRunner([fake_device("twin", host="rack2")])
    twin.answer = twin.hang
    api = start(twin)
    blocker = api.submit()
    eventually(lambda: twin.tasks)
    faulty = failing(lambda task, case: len(task.cases) == 2, [fake_device("a"), fake_device("b")])
    start(faulty)
    job_id = api.submit(cases=cases(2))
    eventually(lambda: "rack1: no space left" in str(api.get(f"jobs/{job_id}")["waiting"]))
    assert api.run()["passed"]
    twin.answer = lambda *_: Outcome(verdict="pass")
    api.post(f"jobs/{blocker}/cancel")
    assert api.finished(job_id)["passed"]
    assert [task.job_id for task in faulty.tasks].count(job_id) == 1


def test_a_command_tries_its_hosts_other_device(settings):
    devices = [fake_device("a"), fake_device("b")]
    runner = failing(lambda task, _: task.device_id == runner.tasks[0].device_id, devices)
    with server.embedded(settings, runner) as http:
        assert Api(http).run()["passed"]
    assert sorted(task.device_id for task in runner.tasks) == ["a", "b"]
