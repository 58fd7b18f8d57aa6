"""A crash or a hang costs one case, and the executor never outlives its worker."""

import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from opgauge.runners.executor.handle import Executor, Interrupted
from opgauge.runners.session import locks
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.worker import Worker
from tests.device.runners.increment import CASE, ENDLESS, RIGHT, SEGFAULT, increment, sized
from tests.support.devices import Link, run_cases, task_for


def only_at(count, body):
    return increment(body=f"if (n == {count}) {{ {body} }} {RIGHT}")


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [(SEGFAULT, "crash", "signal 11"), (ENDLESS, "timeout", "no end after 5 s")],
    ids=["crash", "hang"],
)
def test_a_fault_costs_one_case(worker, opencl, body, verdict, words):
    cases = [sized(10), sized(13), sized(20)]
    before, bad, after = run_cases(worker, opencl, cases, kernel=only_at(13, body), timeout_s=5)
    assert [before.verdict, bad.verdict, after.verdict] == ["pass", verdict, "pass"]
    assert words in bad.reason
    assert bad.reproduce.startswith("opgauge run")
    assert worker.is_healthy(opencl.id)


def test_an_interrupt_ends_a_hung_task_with_no_result(worker, opencl):
    link = Link()
    task = task_for(opencl, [sized(10), sized(13)], kernel=only_at(13, ENDLESS), timeout_s=600)
    running = threading.Thread(target=worker.run, args=(task, link))
    running.start()
    while not link.outcomes:
        time.sleep(0.01)
    worker.interrupt(opencl.id)
    running.join(60)
    assert not running.is_alive()
    assert [outcome.verdict for outcome in link.outcomes] == ["pass"]
    assert worker.is_healthy(opencl.id)


def test_a_hung_executor_dies_with_its_worker(opencl):
    script = """
from opgauge.runners.worker import Worker
from tests.device.runners.test_isolation import *
class Loud(Link):
    def report(self, index, outcome):
        print(outcome.verdict, flush=True)
        return True
worker = Worker(backends=["opencl"])
cases, kernel = [sized(10), sized(13)], only_at(13, ENDLESS)
worker.run(task_for(worker.devices()[0], cases, kernel=kernel), Loud())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"pass\n"
        (child,) = psutil.Process(parent.pid).children()
        time.sleep(0.3)
        parent.kill()
    deadline = time.monotonic() + 20
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_executor_has_no_credentials_and_bounded_memory(monkeypatch):
    for name in ("OPGAUGE_TOKEN", "AWS_SECRET_ACCESS_KEY", "POCL_MARK"):
        monkeypatch.setenv(name, "value")
    earlier = set(psutil.Process().children())
    executor = Executor("opencl", RunnerSettings(executor_memory_mb=3000))
    executor.devices()
    (child,) = set(psutil.Process().children()) - earlier
    environment, limit = child.environ(), child.rlimit(psutil.RLIMIT_DATA)
    executor.close()
    assert [name for name, value in environment.items() if value == "value"] == ["POCL_MARK"]
    assert limit == (3000 << 20, 3000 << 20)


def test_an_executor_killed_while_idle_costs_no_case():
    earlier = set(psutil.Process().children())
    worker = Worker(backends=["opencl"])
    device = worker.devices()[0]
    (child,) = set(psutil.Process().children()) - earlier
    child.kill()
    # It looks like a zombie before its last thread has ended. Its worker must still reap it.
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    (outcome,) = run_cases(worker, device, [CASE])
    worker.close()
    assert outcome.verdict == "pass"


def test_a_missing_driver_costs_only_its_back_end(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", os.devnull)
    monkeypatch.setenv("VK_DRIVER_FILES", os.devnull)
    worker = Worker(backends=["opencl", "vulkan"])
    working, missing = worker.backends()
    worker.close()
    assert working.devices
    assert (missing.devices, "apt-get install libvulkan1" in missing.remedy) == ([], True)


def test_a_processor_is_held_by_one_at_a_time(tmp_path):
    given_up = threading.Event()
    given_up.set()
    with locks.holding(tmp_path, "cpu", given_up), locks.holding(tmp_path, "gpu", given_up):
        second = locks.holding(tmp_path, "cpu", given_up)
        with pytest.raises(Interrupted):
            second.__enter__()
    with locks.holding(tmp_path, "cpu", given_up):
        pass


def test_cpu_devices_share_a_processor(opencl, vulkan):
    assert opencl.processor == vulkan.processor
    assert opencl.id != vulkan.id
    assert opencl.environment["POCL_WORK_GROUP_METHOD"] == "loops"


@pytest.mark.gpu
def test_a_gpu_is_one_processor_through_every_back_end(worker):
    processors = {}
    for device in worker.devices():
        if device.kind == "gpu":
            processors.setdefault((device.vendor, device.backend), set()).add(device.processor)
    if len(processors) < 2:
        pytest.skip("no GPU on two back ends")
    for (vendor, _), own in processors.items():
        assert all(own == others for (other, _), others in processors.items() if other == vendor)
