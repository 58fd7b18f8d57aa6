"""Dispatch without a broker, within one process. test_processes.py kills real ones."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opgauge.service import server
from opgauge.wire import health
from opgauge.wire.result import NotSanitized, Outcome
from tests.support.services import FakeRunner, client_of, eventually, fake_device, service_with
from tests.system.service.api import CASE, Api, cases, refusal

PASS = Outcome(verdict="pass")


def hanging_from(index):
    runner = FakeRunner()
    runner.answer = lambda task, case: PASS if case.index < index else runner.hang(task, case)
    return runner


def indexes(runner):
    return [[case.index for case in task.cases] for task in runner.tasks]


@pytest.mark.parametrize(
    ("verdicts", "passed"),
    [
        (["pass", "unsupported"], True),
        (["unsupported"], False),
        (["pass", "fail"], False),
        (["pass", "compile_error"], False),
    ],
)
def test_passed_needs_a_pass_and_no_failure(start_lite, verdicts, passed):
    api = start_lite(FakeRunner(answer=lambda _, case: Outcome(verdict=verdicts[case.index])))
    assert api.run(cases=cases(len(verdicts)))["passed"] is passed


@pytest.mark.parametrize("tool_missing", [True, False])
def test_a_job_whose_sanitizer_is_missing_has_not_passed(start_lite, tool_missing):
    skipped = NotSanitized(reason="no tool", tool_missing=tool_missing)
    api = start_lite(FakeRunner(answer=lambda *_: Outcome(verdict="pass", not_sanitized=skipped)))
    job = api.run(cases=cases(2), sanitize=True)
    assert (job["passed"], job["unsanitized"]) == (not tool_missing, 2 * tool_missing)
    assert ("did not check 2 results" in api.send("GET", f"/jobs/{job['id']}").text) is tool_missing


def test_a_higher_priority_goes_first_and_equals_in_their_order(start):
    runner = hanging_from(0)
    api = start(runner)
    blocker = api.submit()
    eventually(lambda: runner.tasks)
    low, first, high, second = (api.submit(priority=priority) for priority in (0, 4, 9, 4))
    runner.answer = lambda *_: PASS
    api.post(f"jobs/{blocker}/cancel")
    api.finished(low)
    assert [task.job_id for task in runner.tasks] == [blocker, high, first, second, low]


def test_a_long_job_is_cut_into_slices_that_cover_it(start_lite):
    runner = FakeRunner()
    job = start_lite(runner).run(cases=cases(9), tune="fast")
    assert job["counts"] == {"pass": 9}
    assert len(runner.tasks) > 2
    assert [index for some in indexes(runner) for index in some] == list(range(9))


def test_cancel_interrupts_the_device_and_keeps_the_results_so_far(start):
    api = start(hanging_from(2))
    job_id = api.submit(cases=cases(5))
    eventually(lambda: len(api.results(job_id)) == 2)
    assert api.get(f"jobs/{job_id}")["status"] == "running"
    job = api.post(f"jobs/{job_id}/cancel")
    assert (job["status"], job["passed"], job["counts"]) == ("cancelled", False, {"pass": 2})
    assert api.post(f"jobs/{job_id}/cancel") == job
    after = api.run()
    assert after["passed"]
    assert api.post(f"jobs/{after['id']}/cancel") == after


def test_past_its_deadline_a_job_loses_its_open_cases_and_frees_the_device(start):
    api = start(hanging_from(0))
    job = api.run(cases=cases(2), deadline_s=0.2)
    assert (job["status"], job["counts"]) == ("done", {"lost": 2})
    assert "deadline" in api.results(job["id"])[0]["reason"]
    assert api.rows()["tasks"] == 0


def test_a_task_whose_runner_breaks_three_times_is_lost(start):
    runner = FakeRunner(answer=lambda _, case: PASS if case.index == 0 else 1 / 0)
    api = start(runner)
    job = api.run(cases=cases(3))
    assert api.verdicts(job["id"]) == ["pass", "lost", "lost"]
    assert indexes(runner) == [[0, 1, 2], [1, 2], [1, 2]]
    assert api.run()["passed"]


def test_crashes_cost_their_own_cases_however_many(start):
    api = start(FakeRunner(answer=lambda _, c: Outcome(verdict="crash") if c.index < 4 else PASS))
    assert api.verdicts(api.run(cases=cases(5))["id"]) == ["crash"] * 4 + ["pass"]


def test_a_device_that_a_crash_wedged_is_set_aside_until_it_passes(start, monkeypatch):
    monkeypatch.setattr(health, "FIRST_RECHECK_SECONDS", 0)
    runner = FakeRunner(answer=lambda _, case: PASS if case.index else Outcome(verdict="timeout"))
    runner.healthy = False
    api = start(runner)
    job_id = api.submit(cases=cases(2))
    eventually(lambda: not api.items("devices")[0]["healthy"])
    assert api.verdicts(job_id) == ["timeout"]
    status, detail = refusal(api.send("POST", "jobs", json={"cases": [CASE]}))
    assert status == 409
    assert "set aside as unhealthy" in detail
    runner.healthy = True
    assert api.finished(job_id)["counts"] == {"timeout": 1, "pass": 1}


def test_a_command_does_not_wait_for_ever_on_a_wedged_device(settings, monkeypatch):
    monkeypatch.setattr(health, "FIRST_RECHECK_SECONDS", 0)
    runner = FakeRunner(answer=lambda *_: Outcome(verdict="crash"))
    runner.healthy = False
    with server.embedded(settings, runner) as http:
        api = Api(http)
        crashed, lost = api.results(api.run(cases=cases(2))["id"])
    assert (crashed["verdict"], lost["verdict"]) == ("crash", "lost")
    assert "health check" in lost["reason"]


def test_stopping_does_not_wait_for_a_health_check(settings):
    runner = FakeRunner(answer=lambda *_: Outcome(verdict="crash"))
    checking = threading.Event()
    runner.is_healthy = lambda _: checking.set() or runner.hang(runner.tasks[0], None)
    with server.embedded(settings, runner) as http:
        assert Api(http).run()["counts"] == {"crash": 1}
        assert checking.wait(60)


def test_processors_run_side_by_side_and_each_one_task_at_a_time(start):
    devices = [
        fake_device(f"{processor}-{backend}", backend, name=processor, processor=processor)
        for processor in ("left", "right")
        for backend in ("opencl", "vulkan")
    ]
    both, busy = threading.Barrier(2), {"left": threading.Lock(), "right": threading.Lock()}

    def answer(task, case):
        lock = busy[task.device_id.partition("-")[0]]
        if not lock.acquire(blocking=False):
            return Outcome(verdict="fail")
        both.wait(60)
        lock.release()
        return PASS

    assert start(FakeRunner(devices, answer)).run()["counts"] == {"pass": 4}


def test_stopping_gives_the_task_back_at_no_cost(settings, start):
    job_id = None
    for done in range(1, 5):
        with service_with(settings, hanging_from(done)) as service, client_of(service) as http:
            api = Api(http)
            job_id = job_id or api.submit(cases=cases(5))
            eventually(lambda: len(api.results(job_id)) == done)  # noqa: B023
    runner = FakeRunner()
    assert start(runner).finished(job_id)["counts"] == {"pass": 5}
    assert indexes(runner) == [[4]]


def test_services_on_one_store_run_each_case_once(start):
    runners = [FakeRunner() for _ in range(3)]
    apis = [start(runner) for runner in runners]
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda n: apis[n % 3].run(cases=cases(3)), range(24)))
    assert all(job["counts"] == {"pass": 3} for job in jobs)
    ran = sorted(task.job_id for runner in runners for task in runner.tasks)
    assert ran == sorted(job["id"] for job in jobs)


def test_a_command_beside_a_service_runs_its_own_jobs_and_no_others(settings, start):
    resident, passing = hanging_from(0), FakeRunner()
    api = start(resident)
    running, waiting = api.submit(), api.submit()
    with server.embedded(settings, passing) as http:
        own = Api(http).run()["id"]
    assert [task.job_id for task in passing.tasks] == [own]
    assert api.get(f"jobs/{own}")["passed"]
    assert api.get(f"jobs/{waiting}")["status"] == "queued"
    eventually(lambda: [task.job_id for task in resident.tasks] == [running])
    assert start().items("devices")[0]["online"]


def test_a_command_leaves_no_device_online(settings, start):
    with server.embedded(settings, FakeRunner()):
        pass
    status, detail = refusal(start().send("POST", "jobs", json={"cases": [CASE]}))
    assert status == 409
    assert "offline" in detail


def test_a_queued_job_outlives_a_driver_update(settings, start):
    with service_with(settings, hanging_from(1)) as service, client_of(service) as http:
        job_id = Api(http).submit(cases=cases(2))
        eventually(lambda: Api(http).results(job_id))
    api = start(FakeRunner([fake_device(driver="2.0")]))
    assert api.finished(job_id)["passed"]
    assert [r["device"]["driver"] for r in api.results(job_id)] == ["1.0", "2.0"]
