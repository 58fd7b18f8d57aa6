"""Requests that travel together, and compilers that work for one another."""

import mmap
import multiprocessing
import os
import time
from collections import deque, namedtuple
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from opgauge.base.limits import MIB
from opgauge.ops import parse_case
from opgauge.runners.executor import assistants, memory_file
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.programs import Programs
from opgauge.runners.executor.protocol import WINDOW_BYTES, Stretch
from opgauge.runners.executor.requests import Requests
from opgauge.runners.executor.workspace import _READ_WHOLE_BYTES, Workspace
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
    rng, nbytes = np.random.default_rng(0), _READ_WHOLE_BYTES // 3
    wanted = {name: np.full(nbytes, 7, np.uint8) for name in "ab"}
    workspace = Workspace(executor, "case", dict.fromkeys(wanted, nbytes), {}, lambda memory: None)
    workspace.ensure()
    for name in wanted:
        workspace.fill(name, 0x07070707)
    for name in "abbaabab" * 2:
        start = int(rng.integers(1000))
        wanted[name][start:] = data = rng.integers(256, size=nbytes - start, dtype=np.uint8)
        workspace.write(name, start, data)
    for name, values in wanted.items():
        assert np.array_equal(workspace.read(name, 0, nbytes), values)


def test_a_read_may_be_longer_than_the_window(executor):
    data = np.random.default_rng(0).integers(256, size=2 * WINDOW_BYTES + 12, dtype=np.uint8)
    workspace = Workspace(executor, "case", {"a": data.size}, {}, lambda x: x.write("a", 0, data))
    workspace.ensure()
    assert np.array_equal(workspace.read("a", 4, data.size - 4), data[4:])


def round_trip(device, cache_dir, misalignment):
    """Whether large transfers from inside a window arrive."""
    window = np.frombuffer(mmap.mmap(-1, 48 * MIB), np.uint8)[misalignment:]
    requests, nbytes = Requests(device.backend, cache_dir, window), 20 * MIB
    requests.open(device.id, False)
    requests.create("case", {"a": nbytes}, {}, 0, {})
    data = np.random.default_rng(0).integers(256, size=nbytes, dtype=np.uint8)
    window[staged := slice(24 * MIB, 44 * MIB)] = data
    requests.write("case", "a", 0, staged)
    window[:] = 0
    requests.read("case", [Stretch("a", 0, MIB, 19 * MIB), Stretch("a", 0, 0, MIB)])
    return np.array_equal(window[:nbytes], np.roll(data, -MIB))


@pytest.mark.parametrize("misalignment", [0, 4])
def test_transfers_arrive_whether_or_not_the_window_can_be_pinned(device, tmp_path, misalignment):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(round_trip, device, tmp_path, misalignment).result(120)


def test_a_compilers_assistants_end_once_they_are_idle(device, executor, monkeypatch):
    monkeypatch.setattr(assistants, "_IDLE_SECONDS", 0.2)
    case, plans = parse_case(CASE), []
    for number in range(8):
        kernel = increment(device.backend, defines={"UNUSED": number})
        planner = planner_for(executor, kernel, case, device)
        plans.append(planner.plan(planner.default()))
    executor.call("release", [])
    before = set(psutil.Process().children())
    with compiling._assisted(executor, 2, deque(plans)):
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


def test_programs_that_were_not_begun_in_time_are_left_and_compile_later(tmp_path):
    class Slow:
        compilers, compiles_local_size = 1, False

        def compile(self, folder, program, local):
            time.sleep(0.2)
            return program.entry

    def plan(entry):
        step = SimpleNamespace(program=namedtuple("Program", "entry python")(entry, None))
        return SimpleNamespace(kernel_hash="0", steps=[step])

    programs, plans = Programs(Slow(), tmp_path), list(map(plan, "aabcb"))
    assert programs.compile_within(plans, 0.05) == [2, 3]
    assert programs.kernels(plans[3]) == ["c"]
    assert programs.compile_within(plans, None) == []
