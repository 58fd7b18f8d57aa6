"""Tasks reach workers through a real broker, whatever dies on the way."""

import json
import random
import signal

import amqp
import pytest

from opgauge.service.dispatch.broker import MARKER_QUEUE
from opgauge.wire.delivery import PUBLISHED_AT, RUN_TASK
from opgauge.wire.worker import PROTOCOL, Presence
from tests.support.processes import free_port
from tests.support.services import eventually
from tests.system.lab.lab import seeded
from tests.system.lab.scripted import FAILS_ONCE, HOLDS, KILLS_THE_WORKER


def announce(lab, *devices):
    """Devices that no worker serves yet. Gives the first one's queue."""
    presence = Presence(protocol=PROTOCOL, devices=devices)
    made = lab.api.post("tokens", {"name": "absent", "scopes": ["worker"]})
    headers = {"Authorization": f"Bearer {made['secret']}"}
    orders = lab.api.send("POST", "worker/presence", json=presence.model_dump(), headers=headers)
    (queue,) = orders.json()["queues"][devices[0].id]
    return queue


def test_a_message_is_a_task_id_in_json_kept_on_disk_in_its_pools_durable_queue(lab, rabbitmq):
    queue = announce(lab, lab.device("absent"))
    lab.api.submit(priority=7)
    eventually(lambda: not lab.unpublished())
    with rabbitmq.connection() as connection:
        channel = connection.channel()
        # The broker refuses a declaration that differs from the queue's own.
        arguments = {"x-queue-type": "classic", "x-max-priority": 9}
        shape = {"durable": True, "auto_delete": False, "arguments": arguments}
        assert channel.queue_declare(queue, **shape).message_count == 1
        message = channel.basic_get(queue)
    assert (message.content_type, message.delivery_mode) == ("application/json", 2)
    assert (message.headers["task"], message.priority) == (RUN_TASK, 7)
    (task_id,), keywords, _ = json.loads(message.body)
    assert (len(task_id), keywords) == (24, {})


def test_a_queue_that_the_first_release_made_still_serves(lab, rabbitmq):
    queue = announce(lab, lab.device("absent"))
    with rabbitmq.connection() as connection:
        untyped = {"durable": True, "auto_delete": False, "arguments": {"x-max-priority": 9}}
        connection.channel().queue_declare(queue, **untyped)
    job_id = lab.api.submit()
    lab.worker()
    assert lab.api.finished(job_id)["passed"]


def test_a_task_that_was_stored_while_the_broker_was_away_is_published_later(lab):
    announce(lab, lab.device("absent"))
    lab.stop_service()
    lab.start_service(broker=f"amqp://lab:secret@127.0.0.1:{free_port()}/")
    job_id = lab.api.submit()
    assert "opgauge_unpublished_tasks 1.0" in lab.api.send("GET", "/metrics").text
    eventually(lambda: "cannot reach the broker" in str(lab.api.get(f"jobs/{job_id}")["waiting"]))
    lab.stop_service()
    lab.start_service()
    eventually(lambda: "the broker" not in str(lab.api.get(f"jobs/{job_id}")["waiting"]))
    lab.worker()
    assert lab.api.finished(job_id)["passed"]


def test_a_broker_that_lost_its_disk_gets_every_open_task_again(lab, rabbitmq):
    dead = lab.worker().ready()
    running, waiting = lab.api.submit(cases=seeded(HOLDS)), lab.api.submit()
    dead.begins(running)
    eventually(lambda: not lab.unpublished())
    dead.kill()
    with rabbitmq.connection() as connection:
        for queue in (announce(lab, lab.device("absent")), MARKER_QUEUE):
            connection.channel().queue_delete(queue)
    lab.worker().go()
    assert lab.api.finished(running)["passed"]
    assert lab.api.finished(waiting)["passed"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_workers_open_cases_go_to_its_twin_and_a_failure_is_not_run_again(lab, blow):
    first = lab.worker().ready()
    job_id = lab.api.submit(cases=seeded(FAILS_ONCE, HOLDS, 0))
    first.begins(job_id, 1)
    first.process.send_signal(blow)
    second = lab.worker()
    second.begins(job_id, 1)
    first.go()
    first.process.send_signal(signal.SIGCONT)
    if blow == signal.SIGSTOP:
        # Thawed, it serves again, while what it had found is dropped.
        assert lab.api.run()["passed"]
    second.go()
    assert lab.api.finished(job_id)["counts"] == {"fail": 1, "pass": 2}
    devices = [result["device"]["id"] for result in lab.api.results(job_id)]
    assert devices == ["worker0", "worker1", "worker1"]
    assert [index for job, index, _ in second.begun() if job == job_id] == [1, 2]


def test_a_case_that_takes_three_workers_down_is_lost_and_spares_the_fourth(lab):
    worker = lab.worker().ready()
    job_id = lab.api.submit(cases=seeded(FAILS_ONCE, KILLS_THE_WORKER, 0))
    for _ in range(3):
        assert worker.process.wait(120) == -signal.SIGKILL
        worker.start()
    assert lab.api.finished(job_id)["counts"] == {"fail": 1, "lost": 2}
    assert lab.api.results(job_id)[1]["reason"].startswith("its worker was lost 3 times")
    assert lab.api.run()["passed"]


def test_a_higher_priority_goes_first_across_all_the_queues_of_a_processor(lab):
    backends = ("opencl", "vulkan", "hip")
    devices = [lab.device(name, backend=name, processor="gpu") for name in backends]
    worker = lab.worker(devices=devices).ready()
    worker.begins(lab.api.submit(cases=seeded(HOLDS), devices={"backend": "opencl"}))
    # Many tasks that end at once: each is a chance for an early offer to jump the line.
    rng, ranks = random.Random(0), {}
    for _ in range(40):
        rank = rng.randrange(10)
        ranks[lab.api.submit(devices={"backend": rng.choice(backends)}, priority=rank)] = rank
    eventually(lambda: not lab.unpublished())
    assert len(worker.begun()) == 1
    worker.go()
    assert all(lab.api.finished(job_id)["passed"] for job_id in ranks)
    assert [job for job, *_ in worker.begun()[1:]] == sorted(ranks, key=lambda job: -ranks[job])
    assert "Traceback" not in worker.output()


def test_idle_processors_start_the_highest_tasks_even_from_one_queue(lab):
    devices = [
        lab.device(f"{backend}{number}", backend=backend, processor=f"gpu{number}")
        for backend in ("opencl", "vulkan")
        for number in range(2)
    ]
    announce(lab, *[lab.device(f"absent-{name}", backend=name) for name in ("opencl", "vulkan")])
    low, *high = [
        lab.api.submit(cases=seeded(HOLDS), devices={"backend": backend}, priority=rank)
        for backend, rank in [("vulkan", 1), ("opencl", 8), ("opencl", 9)]
    ]
    eventually(lambda: not lab.unpublished())
    worker = lab.worker(devices=devices)
    eventually(lambda: len(worker.begun()) == 2)
    assert {job for job, *_ in worker.begun()} == set(high)
    worker.go()
    assert lab.api.finished(low)["passed"]


def test_messages_that_are_no_task_of_ours_do_not_stall_a_worker(lab, rabbitmq):
    queue = announce(lab, lab.device("absent"))
    strangers = [
        ("text", {}),
        ([[], {}, {}], {"task": "another.task", "id": "1", PUBLISHED_AT: "noon"}),
        ([["too", "many"], {}, {}], {"task": RUN_TASK, "id": "2"}),
        ([["late"], {}, {}], {"task": RUN_TASK, "id": "3", "expires": "2001-01-01T00:00:00Z"}),
    ]
    with rabbitmq.connection() as connection:
        for body, headers in strangers:
            fields = {"content_type": "application/json", "application_headers": headers}
            message = amqp.Message(json.dumps(body), priority=9, **fields)
            connection.channel().basic_publish(message, routing_key=queue)
    job_id = lab.api.submit()
    lab.worker()
    assert lab.api.finished(job_id)["passed"]


def test_a_deadline_or_a_cancellation_frees_the_device(lab):
    worker = lab.worker().ready()
    cancelled = lab.api.submit(cases=seeded(HOLDS))
    worker.begins(cancelled)
    never_begun = lab.api.run(deadline_s=0.1)
    assert never_begun["counts"] == {"lost": 1}
    lab.api.post(f"jobs/{cancelled}/cancel")
    overdue = lab.api.run(cases=seeded(HOLDS, 0), deadline_s=3)
    assert overdue["counts"] == {"lost": 2}
    assert "deadline" in lab.api.results(overdue["id"])[0]["reason"]
    assert lab.api.run()["passed"]
    assert never_begun["id"] not in [job for job, *_ in worker.begun()]


def test_workers_follow_the_service_to_a_broker_on_tls_only_if_they_trust_it(lab, rabbitmq):
    trusting = lab.worker(environment={"SSL_CERT_FILE": str(rabbitmq.certificate)}).ready()
    lab.stop_service()
    lab.start_service(worker_broker=rabbitmq.tls_url)
    wary = lab.worker()
    trusting.wait_for(
        f"connected to the broker at amqps://opgauge:**@127.0.0.1:{rabbitmq.tls_port}"
    )
    wary.wait_for("CERTIFICATE_VERIFY_FAILED")
    assert all(lab.api.run()["passed"] for _ in range(3))
    assert (len(trusting.begun()), wary.begun()) == (3, [])
    assert rabbitmq.password not in trusting.output() + wary.output()
