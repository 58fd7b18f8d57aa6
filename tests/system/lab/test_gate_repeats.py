"""The gate's repeats, on workers that die between a job and its repeat."""

from opgauge import Client, make_job
from opgauge.gate.judge import Policy
from opgauge.gate.run import run_gate
from tests.system.lab.lab import seeded
from tests.system.lab.scripted import FAILS_ONCE


def test_a_twin_takes_the_repeat_of_a_worker_that_was_killed(lab):
    first = lab.worker()
    first.ready()

    def replace_the_worker(activity, job):
        if job.finished_at and len(lab.workers) == 1:
            first.kill()
            lab.worker()

    secret = lab.api.post("tokens", {"name": "ci", "scopes": ["submit"]})["secret"]
    spec = make_job({"cases": seeded(FAILS_ONCE), "deadline_s": 100})
    with Client(lab.url, secret) as client:
        report = run_gate(client, spec, Policy(), recheck=True, progress=replace_the_worker)
    assert report.results[0].flaky
    assert [device for *_, device in lab.workers[1].begun()] == ["worker1"]
