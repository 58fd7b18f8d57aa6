"""Real drivers on hosts that are stopped, have no disk left, or are in use."""

import threading
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from opgauge.runners.session import locks
from opgauge.runners.settings import RunnerSettings
from tests.support.commands import opgauge
from tests.support.disks import small_disk
from tests.support.processes import terminate_tree
from tests.support.programs import Program, Replica
from tests.support.services import eventually
from tests.system.lab.forked import Forked
from tests.system.service.api import Api, kernel

pytestmark = pytest.mark.timeout(180)

ROW_NORM = Path(__file__).parents[3] / "examples/opencl/row_norm.toml"
RUN = ("run", "--kernel", ROW_NORM, "--shape", "4x64", "--kind", "cpu", "--deadline", 60)
ENDLESS = kernel(
    source="""kernel void norm(global float *x, global volatile float *y, int cols) {
        for (y[0] = 0; y[0] == 0;) {}
    }"""
)
HELD = "is held by another run"


def real_worker(lab, log, **options):
    token = lab.api.post("tokens", {"name": log.name, "scopes": ["worker"]})["secret"]
    flags = ("--server", lab.url, "--backend", "opencl", "--allow-custom-code")
    kind = Program if "within" in options else Forked
    worker = kind(log, "worker", *flags, token=token, host_name=log.name, **options)
    return lab.enter_context(worker).wait_for("connected to the broker")


def run_in(lab, *flags):
    return opgauge(
        *RUN, *flags, "--server", lab.url, "--token", lab.api.headers["Authorization"].split()[1]
    )


def stop_mid_kernel(program, api):
    """The kernel never ends, so the signal is sure to find it running."""
    root = psutil.Process(program.process.pid)

    def busy_seconds():
        """Of the driver's own threads, since an executor starts and compiles on its first."""
        with suppress(psutil.NoSuchProcess):
            children = root.children(recursive=True)
            return sum(t.user_time for c in children for t in c.threads() if t.id != c.pid)
        return 0

    job_id = api.submit(kernel=ENDLESS, timeout_s=600)
    eventually(lambda: busy_seconds() > 2, seconds=120)
    terminate_tree(program.process)
    assert program.process.wait(60) == 0
    assert "failed a task" not in program.output()
    return job_id


def test_sigterm_to_a_worker_and_its_children_stores_no_verdict(lab, opencl, tmp_path, caplog):
    job_id = stop_mid_kernel(real_worker(lab, tmp_path / "one"), lab.api)
    job = lab.api.get(f"jobs/{job_id}")
    assert (job["status"], job["counts"]) == ("running", {})
    assert job["waiting"][-1].endswith("is offline on one")
    assert "failed a task" not in caplog.text


def test_sigterm_to_a_service_and_its_children_stores_no_verdict(opencl, tmp_path):
    replica = Replica(tmp_path / "log", data_dir=tmp_path)
    with replica, httpx.Client(base_url=replica.ready().url, timeout=120) as http:
        job_id = stop_mid_kernel(replica, Api(http))
    job = opgauge("jobs", "--json", OPGAUGE_DATA_DIR=str(tmp_path)).json["items"][0]
    assert (job["id"], job["counts"], job["finished_at"]) == (job_id, {}, None)


def test_a_full_cache_disk_is_the_hosts_fault_in_a_lab(lab, opencl, tmp_path):
    disk = lab.enter_context(small_disk(tmp_path / "cache"))
    real_worker(lab, tmp_path / "full", within=disk.within, cache_dir=disk.folder)
    disk.fill()
    ran = run_in(lab, "--json")
    (result,) = ran.json["results"]
    assert (ran.status, result["verdict"]) == (3, "lost")
    assert result["reason"].startswith("a fault of the host full")
    assert "No space left" in result["reason"]
    disk.free()
    assert run_in(lab).status == 0
    # With so little room, no job's scratch folder may stay in the way of the next.
    eventually(lambda: not any((disk.seen_from_outside / "jobs").iterdir()))


def test_a_full_cache_disk_is_the_hosts_fault_in_a_command(opencl, tmp_path):
    with small_disk(tmp_path / "cache") as disk:
        disk.fill()
        with Program(tmp_path / "log", *RUN, within=disk.within, cache_dir=disk.folder) as command:
            assert command.process.wait(120) == 3
    assert "No space left" in command.output()
    assert "compile_error" not in command.output()


@pytest.fixture
def held(opencl):
    return locks.holding(RunnerSettings().lock_dir, opencl.processor, threading.Event())


def test_a_command_says_that_another_run_holds_its_processor(held, tmp_path):
    with Program(tmp_path / "log", *RUN, data_dir=tmp_path) as command:
        with held:
            command.wait_for(HELD)
        assert command.process.wait(120) == 0


def test_a_worker_says_that_another_run_holds_its_processor(lab, held, tmp_path):
    real_worker(lab, tmp_path / "one")
    with held:
        job_id = lab.api.submit()
        eventually(lambda: HELD in str(lab.api.get(f"jobs/{job_id}")["waiting"]))
    assert lab.api.finished(job_id)["passed"]
