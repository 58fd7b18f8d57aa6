"""Requests that travel together, and compilers that work for one another."""

import os
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

from opgauge.check import ahead
from opgauge.ops import parse_case
from opgauge.runners.executor import assistants, memory_file
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.protocol import WINDOW_BYTES
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch import compiling
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.settings import RunnerSettings
from tests.device.runners.increment import CASE, increment
from tests.support.devices import run_cases


@pytest.fixture
def executor(device):
    with closing(Executor(device.backend, RunnerSettings())) as executor:
        executor.device_id = device.id
        yield executor


def test_writes_that_wait_for_a_request_land_in_order_and_past_the_window(executor):
    rng, nbytes = np.random.default_rng(0), WINDOW_BYTES // 3
    wanted = {name: np.full(nbytes, 7, np.uint8) for name in "ab"}
    workspace = Workspace(executor, "case", dict.fromkeys(wanted, nbytes), {}, lambda memory: None)
    workspace.ensure()
    for name in wanted:
        workspace.fill(name, 0x07070707)
    for name in "abbaabab":
        start = int(rng.integers(1000))
        wanted[name][start:] = data = rng.integers(256, size=nbytes - start, dtype=np.uint8)
        workspace.write(name, start, data)
    for name, values in wanted.items():
        workspace.read(name, 0, found := np.empty(nbytes, np.uint8))
        assert np.array_equal(found, values)


def test_a_compilers_assistants_end_once_they_are_idle(device, executor, monkeypatch):
    monkeypatch.setattr(compiling, "_HEAD_START_SECONDS", 0)
    monkeypatch.setattr(assistants, "_IDLE_SECONDS", 0.2)
    case, plans = parse_case(CASE), []
    for number in range(8):
        kernel = increment(device.backend, defines={"UNUSED": number})
        planner = planner_for(executor, kernel, case, device)
        plans.append(planner.plan(planner.default()))
    executor.call("release", [])
    before = set(psutil.Process().children())
    with compiling._assisted(executor, 2, list(plans)):
        executor.call("compile", plans)
        while len(started := set(psutil.Process().children()) - before) < 2:
            time.sleep(0.01)
    assert not psutil.wait_procs(started, 30)[1]
    assert LoadedCase(executor, case, {}.get, 30).check(plans[-1]).passes


def test_a_window_is_sealed_also_by_a_python_that_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with os.fdopen(memory_file.create("window", sealed_size=4096), "r+b") as window:
        assert len(window.read()) == 4096
        for size in (0, 8192):
            with pytest.raises(PermissionError):
                window.truncate(size)


def test_work_done_ahead_changes_no_outcome(worker, device, monkeypatch):
    cases = [CASE | {"shape": [size]} for size in (60_001, 5, 70_002, 200_003, 80_004)]
    kernel = increment(device.backend, "if (i < n) y[i] = x[i] + (i == 75000 ? 2 : 1);")
    monkeypatch.setattr(ahead, "_ELEMENTS_HELD", 200_000)
    found = []
    for has_idle_cores in (False, True):
        monkeypatch.setattr(ahead, "HAS_IDLE_CORES", has_idle_cores)
        outcomes = run_cases(worker, device, cases, kernel=kernel, shrink=False)
        found.append([(each.verdict, each.reason, each.bound_used) for each in outcomes])
    assert [verdict for verdict, *_ in found[1]] == ["pass", "pass", "pass", "fail", "fail"]
    assert found[0] == found[1]
