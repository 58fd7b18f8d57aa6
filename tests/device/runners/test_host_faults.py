"""A fault of the host never counts against a kernel, and is remembered nowhere."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import Queue

import psutil
import pytest

from opgauge.base.errors import HostFault
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.worker import Worker
from tests.device.runners.increment import CASE, ENDLESS, RIGHT, increment, sized
from tests.support.devices import Link, run_cases, task_for


def never_compiled(backend):
    return increment(backend, f"if (n != -{secrets.randbits(30)}) {RIGHT}")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_a_signal_from_outside_leaves_the_case_open(name):
    earlier, reported, link = set(psutil.Process().children()), Queue(), Link()
    link.report = lambda index, outcome: not reported.put(outcome.verdict)
    kernel = increment(body=f"if (n == 13) {{ {ENDLESS} }} {RIGHT}")
    with closing(Worker(backends=["opencl"])) as worker, ThreadPoolExecutor() as pool:
        device = worker.devices()[0]
        run = pool.submit(worker.run, task_for(device, [sized(10), sized(13)], kernel=kernel), link)
        assert reported.get(timeout=60) == "pass"
        (child,) = set(psutil.Process().children()) - earlier
        with pytest.raises(TimeoutError):
            run.result(0.3)
        child.send_signal(signal.Signals[name])
        with pytest.raises(HostFault, match=name):
            run.result()
        assert reported.empty()
        assert worker.is_healthy(device.id)


def test_a_device_that_no_longer_opens(monkeypatch):
    with closing(Worker(backends=["vulkan"])) as worker:
        device = worker.devices()[0]
        worker.close()
        with monkeypatch.context() as patch:
            patch.setenv("VK_ICD_FILENAMES", os.devnull)
            patch.setenv("VK_DRIVER_FILES", os.devnull)
            with pytest.raises(HostFault, match="does not open"):
                run_cases(worker, device, [CASE])
            assert not worker.is_healthy(device.id)
        assert run_cases(worker, device, [CASE])[0].verdict == "pass"


@pytest.mark.parametrize("folder", ["cache_dir", "lock_dir"])
def test_a_folder_that_cannot_be_made(tmp_path, folder):
    (tmp_path / "file").touch()
    settings = RunnerSettings(**{folder: tmp_path / "file" / "folder"})
    worker = Worker(settings=settings, backends=["opencl"])
    with closing(worker), pytest.raises(HostFault, match="Not a directory"):
        run_cases(worker, worker.devices()[0], [CASE])


@pytest.mark.parametrize(("failures", "expected"), [(1, "pass"), (99, "built-in copy")])
def test_a_compiler_that_is_broken_for_a_while(tmp_path, monkeypatch, failures, expected):
    stand_in, log = tmp_path / "glslangValidator", tmp_path / "calls"
    stand_in.write_text(
        f"#!/bin/sh\necho >> {log}\n[ $(wc -l < {log}) -le {failures} ] && exit 1\n"
        f'exec {shutil.which("glslangValidator")} "$@"\n'
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with closing(Worker(backends=["vulkan"])) as worker:
        assert expected in verdict_or_fault(worker, never_compiled("vulkan"))


def verdict_or_fault(worker, kernel):
    try:
        return run_cases(worker, worker.devices()[0], [CASE], kernel=kernel)[0].verdict
    except HostFault as fault:
        return f"host: {fault}"


def run_on_a_disk_that_fills(backend, disk):
    """Prints how new kernels do with less and less room, and then with room again."""
    filler, kernels = disk / "filler", []
    with closing(Worker(backends=[backend])) as worker:
        print(verdict_or_fault(worker, never_compiled(backend)))
        for room in (0, 4096, 64 << 10):
            with filler.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - room)
            kernels.append(never_compiled(backend))
            print(verdict_or_fault(worker, kernels[-1]))
        filler.unlink()
        for kernel in kernels:
            print(verdict_or_fault(worker, kernel))


@pytest.mark.parametrize(
    ("backend", "variable"),
    [
        ("opencl", "OPGAUGE_CACHE_DIR"),
        ("opencl", "POCL_CACHE_DIR"),
        ("vulkan", "OPGAUGE_CACHE_DIR"),
        ("vulkan", "TMPDIR"),
    ],
)
def test_a_full_disk(tmp_path, backend, variable):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=16m small {tmp_path}"
    if subprocess.run([*private, "sh", "-c", mount], check=False).returncode:
        pytest.skip("this host lets no process mount a disk of its own")
    script = (
        f"import pathlib, {__name__} as tests\n"
        f"tests.run_on_a_disk_that_fills({backend!r}, pathlib.Path({str(tmp_path)!r}))"
    )
    printed = subprocess.check_output(
        [*private, "sh", "-c", f'{mount} && exec "$@"', "sh", sys.executable, "-c", script],
        env=os.environ | {variable: str(tmp_path)},
        text=True,
    )
    before, *full, first, second, third = printed.splitlines()
    assert all(re.fullmatch("pass|host: .*(is full|No space left.*)", line) for line in full), full
    assert [before, first, second, third] == ["pass"] * 4
