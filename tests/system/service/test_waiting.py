"""A job that waits says why."""

from sqlalchemy import event

from opgauge.wire.result import Outcome
from tests.support.services import FakeRunner, client_of, eventually, service_with
from tests.system.service.api import Api, cases, kernel


def hanging():
    runner = FakeRunner()
    runner.answer = runner.hang
    return runner


def cause_of(api, job_id):
    """Once there is one. The job's page must have it too."""
    (cause,) = eventually(lambda: api.get(f"jobs/{job_id}")["waiting"])
    assert cause in api.send("GET", f"/jobs/{job_id}").text
    return cause


def test_other_jobs_ahead(start):
    runner = hanging()
    api = start(runner)
    running = api.submit()
    eventually(lambda: runner.tasks)
    behind = api.submit()
    cause = cause_of(api, behind)
    assert cause.startswith("other jobs are ahead of it")
    assert cause.endswith(f"Test GPU (opencl) is held by job {running}")
    assert [job["waiting"] for job in api.items("jobs")] == [[cause], []]
    assert api.post(f"jobs/{behind}/cancel")["waiting"] == []


def test_a_device_offline_which_the_deadline_then_names(settings, start):
    with service_with(settings, hanging()) as service, client_of(service) as http:
        job_id = Api(http).submit(deadline_s=4)
    api = start()
    assert cause_of(api, job_id) == "Test GPU (opencl) is offline on rack1"
    assert api.finished(job_id)["waiting"] == []
    assert api.results(job_id)[0]["reason"].endswith("is offline on rack1")


def test_a_device_set_aside(start_lite):
    runner = FakeRunner(answer=lambda *_: Outcome(verdict="crash"))
    runner.healthy = False
    api = start_lite(runner)
    assert "is set aside on rack1" in cause_of(api, api.submit(cases=cases(2)))


def test_the_first_token_made_mid_job(start_lite):
    runner = hanging()
    api = start_lite(runner)
    blocker = api.submit()
    job_id = api.submit(kernel=kernel())
    api = api.holding("admin")
    api.post(f"jobs/{blocker}/cancel")
    eventually(lambda: not api.service.dispatcher._announced.custom_code)
    cause = cause_of(api, job_id)
    assert cause.startswith("no worker allows custom code")
    assert "--allow-custom-code" in cause


def test_a_list_costs_the_same_queries_however_many_of_its_jobs_wait(settings, start):
    with service_with(settings, hanging()) as service, client_of(service) as http:
        for _ in range(20):
            Api(http).submit()
    api, statements = start(), []
    event.listen(api.service.db.engine, "before_execute", lambda *call: statements.append(call[1]))

    def cost(limit):
        statements.clear()
        assert all(job["waiting"] for job in api.get("jobs", limit=limit)["items"])
        # The deadline keeper asks meanwhile.
        return sum("deadline <=" not in str(statement) for statement in statements)

    assert cost(1) == cost(20)
