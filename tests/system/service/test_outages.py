"""A database that is frozen, and a replica whose clock is wrong."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from opgauge.service.settings import Settings
from opgauge.service.store import columns, devices, heartbeat
from opgauge.wire.result import Outcome
from opgauge.wire.worker import Presence
from tests.support.processes import frozen
from tests.support.services import FakeRunner, eventually, fake_device
from tests.system.service.api import CASE

MORE_THAN_THE_SERVICE_HAS_THREADS = 60


@pytest.fixture
def settings(postgres, tmp_path):
    return Settings(data_dir=tmp_path, database=postgres.new_database())


@pytest.mark.timeout(90)
def test_a_frozen_database_gets_503_for_every_request_and_all_goes_on_after_it(start, postgres):
    thawed = []
    runner = FakeRunner(answer=lambda *_: eventually(lambda: thawed) and Outcome(verdict="pass"))
    api = start(runner)
    job_id = api.submit()
    eventually(lambda: runner.tasks)
    requests = [("GET", "/healthz"), ("GET", f"jobs/{job_id}"), ("POST", "jobs")]
    requests *= MORE_THAN_THE_SERVICE_HAS_THREADS // len(requests)
    with ThreadPoolExecutor(len(requests)) as pool, frozen(postgres.process):
        sent = [pool.submit(api.send, *each, json={"cases": [CASE]}) for each in requests]
        assert {answer.result(timeout=30).status_code for answer in sent} == {503}
        thawed.append(True)
        assert api.send("GET", "/healthz").status_code == 503
    eventually(lambda: api.send("GET", "/healthz").is_success)
    assert api.finished(job_id)["passed"]
    assert api.run()["passed"]


def test_a_long_statement_is_not_taken_for_a_frozen_database(start):
    with start().service.db.read() as connection:
        assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(4.5)").scalar() == 1


def test_a_stall_of_the_service_is_not_taken_for_a_frozen_database(start, monkeypatch):
    db, beats = start().service.db, []

    def stalling(ask_server):
        beats.append(ask_server)
        if not beats[1:]:
            # It keeps the interpreter's lock, so no thread runs, as on a host that is overloaded.
            ctypes.PyDLL(None).usleep(3_200_000)
            time.sleep(0.05)
        ask_server()

    with db.read() as connection:
        monkeypatch.setattr(heartbeat, "follow_clock", stalling)
        eventually(lambda: beats[1:])
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1


@pytest.mark.parametrize("minutes", [2, -2])
def test_a_replica_goes_by_the_databases_clock(start, monkeypatch, minutes):
    right = start()
    devices.announce(right.service.db, Presence(devices=[fake_device()]))
    devices.announce(right.service.db, Presence(devices=[fake_device("gone")], leaving=True))
    job_id = right.submit(deadline_s=100)

    class WrongClock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(minutes=minutes)

    right.service.db.close()
    monkeypatch.setattr(columns, "datetime", WrongClock)
    monkeypatch.setattr(columns, "_server_origin", None)
    wrong = start()
    online = {device["id"]: device["online"] for device in wrong.items("devices")}
    assert online == {"gpu0": True, "gone": False}
    created_at = datetime.fromisoformat(wrong.post("jobs", {"cases": [CASE]})["created_at"])
    assert abs(created_at - datetime.now(UTC)) < timedelta(seconds=30)
    assert wrong.get(f"jobs/{job_id}", wait=1.5)["status"] == "queued"
