"""`opgauge run` ends soon after its deadline, with status 3 and the cause, whatever goes wrong."""

import sqlite3
from contextlib import closing

import pytest

from opgauge import Client, ServiceError
from opgauge.client import api, waiting
from opgauge.service.settings import Settings
from opgauge.service.store import database
from tests.support.commands import opgauge
from tests.support.disks import small_disk
from tests.support.processes import frozen
from tests.support.programs import Program, Replica

pytestmark = pytest.mark.timeout(100)

RUN = ("run", "--op", "argmax", "--shape", "4", "--backend", "opencl")
JOB = {"cases": [{"op": "argmax", "shape": [4]}], "devices": {"backend": "opencl"}}
FULL = "its disk is full"


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    for module in (api, waiting):
        monkeypatch.setattr(module, "GRACE_SECONDS", 2)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        yield disk


def test_the_embedded_stores_disk_fills_during_the_job_or_before_it(opencl, disk, tmp_path):
    job = ("run", "--suite", "conformance", "--backend", "opencl", "--deadline", 4)
    with Program(tmp_path / "log", *job, within=disk.within, data_dir=disk.folder) as command:
        command.wait_for("job ")
        disk.fill()
        assert command.process.wait() == 3
        assert FULL in command.output().splitlines()[-1]
        disk.fill()
        command.start()
        assert command.process.wait() == 3
        assert FULL in command.output().splitlines()[-1]


def test_a_servers_disk_fills_and_then_it_freezes(opencl, disk, tmp_path):
    with Replica(tmp_path / "log", within=disk.within, data_dir=disk.folder) as replica:
        url = replica.ready().url
        with Client(url, patience_s=1) as client:
            job = client.submit(JOB | {"suite": "smoke"})
            disk.fill()
            with pytest.raises(ServiceError, match=f"could not finish job {job.id}: .*{FULL}"):
                client.wait(job.id)
            refused = opgauge(*RUN, "--deadline", 1, "--server", url)
            assert (refused.status, FULL in refused.err) == (3, True)
            disk.free()
            client.cancel(job.id)
            assert client.run(JOB).passed
        with frozen(replica.process):
            unanswered = opgauge(*RUN, "--deadline", 1, "--server", url)
        assert (unanswered.status, "timed out" in unanswered.err) == (3, True)


def test_another_program_keeps_the_store_locked(runner, monkeypatch):
    monkeypatch.setattr(database, "_SQLITE_BUSY_SECONDS", 1)
    assert opgauge(*RUN).status == 0
    path, answer = Settings().data_dir / "opgauge.sqlite", runner.answer
    with closing(sqlite3.connect(path, check_same_thread=False)) as other:
        runner.answer = lambda *case: other.execute("BEGIN IMMEDIATE") and answer(*case)
        ran = opgauge(*RUN, "--deadline", 2)
    assert (ran.status, "database is locked" in ran.err.splitlines()[-1]) == (3, True)
