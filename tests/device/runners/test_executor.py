"""Requests that travel together, and compilers that work for one another."""

import os
from contextlib import closing

import numpy as np
import psutil
import pytest

from opgauge.ops import parse_case
from opgauge.runners.executor import memory_file
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.protocol import WINDOW_BYTES
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch import compiling
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.settings import RunnerSettings
from tests.device.runners.increment import CASE, increment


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


def test_a_compilers_assistants_end_with_its_work(device, executor, monkeypatch):
    monkeypatch.setattr(compiling, "_HEAD_START_SECONDS", 0)
    monkeypatch.setattr(compiling, "_MOST_ASSISTANTS", 2)
    case, plans = parse_case(CASE), []
    for number in range(8):
        kernel = increment(device.backend, defines={"UNUSED": number})
        planner = planner_for(executor, kernel, case, device)
        plans.append(planner.plan(planner.default()))
    executor.call("release", [])
    before = set(psutil.Process().children())
    with compiling._assisted(executor, list(plans)):
        executor.call("compile", plans)
    assert set(psutil.Process().children()) == before
    assert LoadedCase(executor, case, {}.get, 30).check(plans[-1]).passes


def test_a_window_is_sealed_also_by_a_python_that_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with os.fdopen(memory_file.create("window", sealed_size=4096), "r+b") as window:
        assert len(window.read()) == 4096
        for size in (0, 8192):
            with pytest.raises(PermissionError):
                window.truncate(size)
