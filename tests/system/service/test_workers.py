"""The protocol that a lab's workers speak, and the outbox that feeds their broker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from opgauge.base import limits
from opgauge.service.store import devices, queue
from opgauge.wire.worker import PROTOCOL
from tests.support.services import fake_device, timed
from tests.system.service.api import BROKER, CASE, Api, cases, kernel, refusal


@dataclass
class Worker:
    api: Api
    device: object

    def announce(self, **presence):
        body = {"protocol": PROTOCOL, "devices": [self.device.model_dump()]} | presence
        return self.api.send("POST", "worker/presence", json=body)

    def queues(self, **presence):
        return self.announce(**presence).json()["queues"][self.device.id]

    def call(self, task_id, verb, **body):
        body = {"protocol": PROTOCOL} | body
        return self.api.send("POST", f"worker/tasks/{task_id}/{verb}", json=body)

    def start(self, task_id, **more):
        return self.call(task_id, "start", device_id=self.device.id, **more).json()

    def send(self, task, outcomes):
        results = [{"index": index, "outcome": outcome} for index, outcome in outcomes.items()]
        return self.call(task["id"], "results", attempt=task["attempt"], results=results)

    def report(self, task, verdicts):
        outcomes = {index: {"verdict": verdict} for index, verdict in verdicts.items()}
        return self.send(task, outcomes).json()["proceed"]


@pytest.fixture
def api(start):
    return start(broker=BROKER).holding("admin")


def worker_for(api, *names, **fields):
    worker = Worker(api.holding("worker"), fake_device(*names, **fields))
    assert worker.announce().status_code == 200
    return worker


def published(api):
    messages = []
    queue.publish(api.service.db, messages.extend)
    return messages


def one_task(api, **job):
    job_id = api.submit(**job)
    (message,) = published(api)
    return job_id, message.task_id


def test_a_job_goes_through_the_outbox_to_a_worker_and_back(api):
    worker = worker_for(api)
    assert worker.announce().json()["broker_url"] == BROKER
    job_id = api.submit(cases=cases(2), priority=7, bench=True)
    (message,) = published(api)
    assert (message.priority, [message.queue]) == (7, worker.queues())
    assert published(api) == []
    task = worker.start(message.task_id)
    assert (task["attempt"], task["options"]["bench"], len(task["cases"])) == (1, True, 2)
    assert worker.report(task, {})
    assert worker.report(task, {1: "pass", 0: "pass"})
    assert api.get(f"jobs/{job_id}")["passed"]
    assert worker.start(message.task_id) is None


def test_a_task_stays_in_the_outbox_while_the_broker_is_away(api):
    worker_for(api)
    api.submit()
    with pytest.raises(ZeroDivisionError):
        queue.publish(api.service.db, lambda _: 1 / 0)
    assert len(published(api)) == 1


def test_replicas_publish_each_task_once(api):
    worker_for(api)
    api.submit(cases=cases(250), tune="heavy")
    with ThreadPoolExecutor(4) as pool:
        ids = [m.task_id for batch in pool.map(published, [api] * 4) for m in batch]
    assert len(ids) == len(set(ids)) == 250


def test_a_wrong_result_is_never_replaced(api):
    worker = worker_for(api)
    job_id, task_id = one_task(api, cases=cases(2))
    task = worker.start(task_id)
    assert worker.report(task, {0: "fail"})
    assert worker.report(task, {0: "pass", 99: "pass"})
    again = worker.start(task_id)
    assert [case["index"] for case in again["cases"]] == [1]
    worker.report(again, {0: "pass", 1: "pass"})
    assert api.verdicts(job_id) == ["fail", "pass"]


def test_reports_that_race_store_each_result_once(api):
    worker = worker_for(api)
    job_id, task_id = one_task(api, cases=cases(8), timeout_s=1)
    task = worker.start(task_id)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: worker.report(task, {n % 8: "pass"}), range(24)))
    assert api.get(f"jobs/{job_id}")["counts"] == {"pass": 8}
    assert [result["index"] for result in api.results(job_id)] == list(range(8))


def test_a_redelivery_makes_the_earlier_attempt_stale_and_the_third_loss_ends_it(api):
    frozen, other = worker_for(api, "a"), worker_for(api, "b")
    job_id, task_id = one_task(api, cases=cases(2))
    stale, second = frozen.start(task_id), other.start(task_id)
    assert not frozen.report(stale, {0: "fail"})
    assert other.report(second, {0: "pass"})
    assert frozen.start(task_id)["attempt"] == 3
    assert other.start(task_id) is None
    assert api.verdicts(job_id) == ["pass", "lost"]
    assert api.results(job_id)[0]["device"]["id"] == "b"


def test_a_start_that_is_sent_again_costs_no_attempt(api):
    worker = worker_for(api)
    _, task_id = one_task(api)
    assert [worker.start(task_id, nonce="one")["attempt"] for _ in range(5)] == [1] * 5
    assert worker.start(task_id, nonce="two")["attempt"] == 2


def test_a_task_that_was_published_twice_stays_with_its_worker(api):
    worker, other = worker_for(api, "a"), worker_for(api, "b")
    _, task_id = one_task(api)
    task = worker.start(task_id, message="first")
    assert [other.start(task_id, message=f"copy {n}") for n in range(4)] == [None] * 4
    assert worker.report(task, {})
    assert other.start(task_id, message="first")["attempt"] == 2


@pytest.mark.parametrize(("cause", "status"), [("stopping", "running"), ("failed", "done")])
def test_a_released_task_is_published_again_and_only_failures_count(api, cause, status):
    worker = worker_for(api)
    job_id, task_id = one_task(api)
    for _ in range(3):
        attempt = worker.start(task_id)["attempt"]
        for _ in range(2):
            assert worker.call(task_id, "release", attempt=attempt, cause=cause).status_code == 204
    assert api.get(f"jobs/{job_id}")["status"] == status
    assert len(published(api)) == (status == "running")


def test_a_cancelled_job_tells_its_worker_to_stop(api):
    worker = worker_for(api)
    job_id, task_id = one_task(api)
    task = worker.start(task_id)
    api.post(f"jobs/{job_id}/cancel")
    assert not worker.report(task, {0: "pass"})
    assert api.results(job_id) == []


def test_a_worker_touches_only_its_own_tasks_devices_and_blobs(api):
    owner, other = worker_for(api, "a"), worker_for(api, "b", name="Other GPU")
    blob, unrelated = api.upload(bytes(4 * 32)), api.upload(b"private")
    job = {"cases": [CASE | {"inputs": {"x": {"blob": blob}}}], "devices": {"id": "a"}}
    job_id, task_id = one_task(api, **job)
    assert not other.report({"id": task_id, "attempt": 0}, {0: "pass"})
    task = owner.start(task_id)

    assert other.send(task, {0: {"verdict": "pass"}}).status_code == 403
    assert other.call(task_id, "release", attempt=1).status_code == 403
    assert other.call(task_id, "start", device_id="a").status_code == 403
    assert other.call(task_id, "start", device_id="b").status_code == 409
    assert Worker(other.api, owner.device).announce().status_code == 403
    assert api.results(job_id) == []

    def fetch(worker, blob):
        return worker.api.send("GET", f"worker/tasks/{task_id}/blobs/{blob}")

    assert fetch(owner, blob).content == bytes(4 * 32)
    assert (fetch(owner, unrelated).status_code, fetch(other, blob).status_code) == (404, 404)


def test_custom_code_goes_only_to_workers_that_opted_in(api):
    wary = worker_for(api, "a")
    status, detail = refusal(api.send("POST", "jobs", json={"cases": [CASE], "kernel": kernel()}))
    assert status == 409
    assert "opted in" in detail
    willing = worker_for(api, "b")
    queues = willing.queues(custom_code=True)
    api.submit(kernel=kernel())
    (message,) = published(api)
    assert message.queue in set(queues) - set(wary.queues())
    assert wary.start(message.task_id)["code"] == "conflict"
    assert willing.start(message.task_id)["options"]["kernel"]["name"] == "mine"


def test_a_job_that_pins_tags_gets_a_queue_that_only_such_devices_learn(api):
    plain, tagged = worker_for(api, "a"), worker_for(api, "b", tags=["liquid"])
    api.submit(devices={"tags": ["liquid"]})
    (message,) = published(api)
    assert message.queue in set(tagged.queues()) - set(plain.queues())


def test_a_driver_update_is_a_new_driver_on_the_same_device(api):
    worker = worker_for(api)
    for driver in ("1.0", "2.0"):
        worker.device = fake_device(driver=driver)
        worker.announce()
        worker.report(worker.start(one_task(api)[1]), {0: "pass"})
    assert [(d["id"], d["driver"]) for d in api.items("devices")] == [("gpu0", "2.0")]
    history = api.items(f"results/{api.items('results')[0]['id']}/history")
    assert [result["device"]["driver"] for result in history] == ["2.0", "1.0"]


def test_a_device_takes_no_jobs_while_unhealthy_leaving_or_silent(api, monkeypatch):
    worker = worker_for(api)

    def submitted():
        return api.send("POST", "jobs", json={"cases": [CASE]}).status_code

    for presence, status in [({"unhealthy": ["gpu0"]}, 409), ({"leaving": True}, 409), ({}, 202)]:
        worker.announce(**presence)
        assert submitted() == status
    later = devices.now() + timedelta(minutes=2)
    monkeypatch.setattr(devices, "now", lambda: later)
    assert submitted() == 409
    assert Worker(api.holding("worker"), worker.device).announce().status_code == 200


def test_what_no_database_could_hold_is_refused_or_cut(api):
    worker = worker_for(api)
    wordy = Worker(worker.api, fake_device(driver="9" * 10_000))
    assert refusal(wordy.announce())[1].startswith("devices.0.driver: is longer than the limit")
    job_id, task_id = one_task(api)
    task = worker.start(task_id)
    sound = timed().model_dump()
    for wrong in ({"bytes": 1 << 70}, {"median_us": "nan"}):
        assert (
            worker.send(task, {0: sound | {"timing": sound["timing"] | wrong}}).status_code == 422
        )
    noise = "".join(map(str, range(30_000)))
    log = f"first\0error{noise}last words"
    worker.send(task, {0: {"verdict": "crash", "log": log, "fault": noise, "bound_used": "inf"}})
    (result,) = api.results(job_id)
    assert len(result["log"]) <= limits.LOG_CHARS
    assert result["log"].startswith("first\0error")
    assert result["log"].endswith("last words")


def test_a_service_without_a_broker_says_so_to_a_worker(start_lite):
    status, detail = refusal(Worker(start_lite(), fake_device()).announce())
    assert status == 409
    assert "--broker" in detail


@pytest.mark.parametrize(("protocol", "older"), [(1, "this worker"), (PROTOCOL + 1, "the service")])
def test_a_worker_of_another_release_is_refused_with_the_remedy(api, protocol, older):
    worker = worker_for(api)
    api.submit()
    (message,) = published(api)
    start = worker.call(message.task_id, "start", device_id=worker.device.id, protocol=protocol)
    for answer in (worker.announce(protocol=protocol), start):
        status, detail = refusal(answer)
        assert (status, f"Upgrade opgauge on {older}" in detail) == (409, True)
