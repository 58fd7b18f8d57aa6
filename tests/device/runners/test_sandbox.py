"""Submitted code reaches nothing of its host. Each attempt aims at what the test has set up, and
is also made without the sandbox, where it must work."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psutil
import pytest

from opgauge.runners.executor.sandbox import Sandbox
from opgauge.runners.session.readiness import problem_with
from opgauge.runners.session.sanitizers import SANITIZERS
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.worker import Worker
from tests.device.runners.increment import CASE, RIGHT, increment, sized
from tests.device.runners.test_isolation import is_running
from tests.support.devices import Link, run_cases, task_for
from tests.support.services import eventually

WORDS = "planted_words"
# On PoCL a kernel is native code.
SYSTEM_CALL = """long call(long number, long a, long b, long c) {
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(number), "D"(a), "S"(b), "d"(c)
                     : "rcx", "r11", "memory");
    return result;
}
"""
OPEN, SOCKET, CONNECT, FORK, PAUSE, KILL, SETSID = 2, 41, 42, 57, 34, 62, 112


@pytest.fixture(scope="module")
def serving(private_folders):
    with closing(Worker(serves_others=True)) as worker:
        yield worker


@pytest.fixture
def planted(tmp_path):
    (tmp_path / "secret").write_text(WORDS)
    (tmp_path / "secret").chmod(0o600)
    with ExitStack() as stack:

        def bound(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        yield SimpleNamespace(
            file=str(tmp_path / "secret"),
            folder=str(tmp_path),
            tcp=bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            udp=bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            unix=bound(socket.AF_UNIX, socket.SOCK_STREAM, str(tmp_path / "s")),
            datagrams=bound(socket.AF_UNIX, socket.SOCK_DGRAM, str(tmp_path / "d")),
            abstract=bound(socket.AF_UNIX, socket.SOCK_STREAM, ""),
            worker=os.getpid(),
        )


def right_unless(attempt, prelude=""):
    """Its result is wrong if the attempt, an expression, is not negative."""
    body = f"{RIGHT} if (i == 0 && ({attempt}) >= 0) y[0] = -7;"
    return increment(body=body, prelude=SYSTEM_CALL + prelude)


def verdict(worker, device, kernel, job="j"):
    link, task = Link(), task_for(device, [CASE], kernel=kernel, shrink=False)
    worker.run(task.model_copy(update={"job_id": job}), link)
    return link.outcomes[0].verdict


def test_a_kernel_reaches_nothing(worker, serving, opencl, planted):
    port = planted.tcp[1]
    address = f"__constant uchar to[16] = {{2, 0, {port >> 8}, {port & 255}, 127, 0, 0, 1}};\n"
    attempts = [
        f'call({OPEN}, (long)"{planted.file}", 0, 0)',
        f'call({OPEN}, (long)"{planted.folder}/new", {os.O_CREAT | os.O_WRONLY}, 0600)',
        f"call({CONNECT}, call({SOCKET}, 2, 1, 0), (long)to, 16)",
        f"call({KILL}, {planted.worker}, 0, 0)",
    ]
    cases = [sized(count) for count in range(1, len(attempts) + 1)]
    by_size = "".join(f"n == {n} ? {attempt} : " for n, attempt in enumerate(attempts, 1))
    options = {"kernel": right_unless(f"{by_size} -1", address), "shrink": False}
    assert {each.verdict for each in run_cases(serving, opencl, cases, **options)} == {"pass"}
    assert {each.verdict for each in run_cases(worker, opencl, cases, **options)} == {"fail"}


def test_a_compiler_reads_nothing(worker, serving, device, planted):
    kernel = increment(device.backend, f'\n#include "{planted.file}"\n')
    if device.backend == "vulkan":
        kernel = increment("vulkan", f'\n#include "{"../" * 20}{planted.file}"\n')
    (free,) = run_cases(worker, device, [CASE], kernel=kernel)
    (confined,) = run_cases(serving, device, [CASE], kernel=kernel)
    assert (free.verdict, confined.verdict) == ("compile_error", "compile_error")
    assert WORDS in free.log
    assert WORDS not in confined.model_dump_json()


def test_kernels_are_timed_and_sanitized_in_it(serving, device):
    options = {"bench": True, "sanitize": True, "cache": "hot"}
    (outcome,) = run_cases(serving, device, [CASE], kernel=increment(device.backend), **options)
    assert outcome.verdict == "pass"
    assert outcome.timing.median_us > 0
    if device.runtime == "cuda" and SANITIZERS["cuda"].is_installed():
        assert "--no-sandbox" in outcome.not_sanitized.reason
    elif device.kind == "cpu":
        assert outcome.not_sanitized is None


def test_the_extra_intel_works_in_it(intel):
    with closing(Worker(backends=["opencl"], serves_others=True)) as worker:
        assert problem_with(worker, intel[1], as_submitted=True) is None


def test_a_job_leaves_no_file_for_another(serving, opencl):
    first_time = f'call({OPEN}, (long)"mark", {os.O_CREAT | os.O_EXCL}, 0600)'
    kernel = right_unless(first_time)
    verdicts = [verdict(serving, opencl, kernel, job) for job in ("a", "a", "b")]
    assert verdicts == ["fail", "pass", "fail"]


def test_a_job_leaves_no_process(opencl, tmp_path):
    stays = f"call({SETSID}, 0, 0, 0) + call({PAUSE}, 0, 0, 0)"
    kernel = right_unless(f"call({FORK}, 0, 0, 0) ? -1 : {stays}")
    settings, link, seen = RunnerSettings(cache_dir=tmp_path), Link(), []
    with closing(Worker(settings=settings, backends=["opencl"], serves_others=True)) as worker:
        worker.devices()
        earlier = set(psutil.Process().children(recursive=True))
        link.report = lambda *_: seen.extend(set(psutil.Process().children(True)) - earlier)
        worker.run(task_for(opencl, [CASE], kernel=kernel), link)
        assert len(seen) > 1
        eventually(lambda: not any(map(is_running, seen)))
    assert list((tmp_path / "jobs").iterdir()) == []


PYTHON_ATTEMPTS = """
import fcntl, json, os, resource, socket, subprocess, sys
from pathlib import Path
from types import SimpleNamespace
from opgauge.runners.executor.confinement import confine

access, p = json.loads(sys.argv[1]), SimpleNamespace(**eval(sys.argv[2]))
if access:
    confine(**access)
def local(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)
def chmod():
    os.chmod(p.file, 0o644)
    return os.stat(p.file).st_mode & 4 or os.read(-1, 1)
attempts = {
    "read": lambda: open(p.file).read(),
    "read by a tool": lambda: subprocess.check_output(["cat", p.file]),
    "list": lambda: os.listdir(p.folder),
    "read another job": lambda: open(p.other_job).read(),
    "write": lambda: open(p.folder + "/new", "w"),
    "write its sources": lambda: open(p.sources + "/new", "w"),
    "link": lambda: os.link(p.file, p.home + "/link"),
    "chmod": chmod,
    "truncate": lambda: os.truncate(p.file, 0),
    "remove": lambda: os.unlink(p.file),
    "tcp": lambda: socket.socket().connect(p.tcp),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", p.udp),
    "unix": lambda: local().connect(p.unix),
    "abstract": lambda: local().connect(p.abstract),
    "datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", p.datagrams),
    "signal": lambda: os.kill(p.worker, 0),
    "signal by a handle": lambda: os.pidfd_open(p.worker),
    "signal by a pipe": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, p.worker),
    "limits": lambda: resource.prlimit(p.worker, resource.RLIMIT_CORE),
    "see the worker": lambda: open(f"/proc/{p.worker}/cmdline").read(),
    "list processes": lambda: os.listdir("/proc"),
    "leave the group": os.setsid,
    "its scratch": lambda: Path(p.home, "own").write_text("x"),
    "a named folder": lambda: open(p.named).read(),
    "import": lambda: __import__("scipy.special"),
}
def works(attempt):
    try:
        attempt()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True
print(json.dumps({name: works(attempt) for name, attempt in attempts.items()}))
"""


def test_python_reaches_nothing(planted, tmp_path):
    # The cache lies in a folder that the owner has opened, and stays closed all the same.
    named = tmp_path / "named"
    settings = RunnerSettings(cache_dir=named / "cache", sandbox_read=str(named))
    other, own = Sandbox("a", settings), Sandbox("b", settings)
    planted.other_job, planted.named = str(other.settings.cache_dir / "made/x"), str(named / "x")
    subprocess.run(["touch", planted.other_job, planted.named], check=True)
    access = own.settings.access
    planted.sources, planted.home = access["readable"][0], access["writable"][0]

    def attempts(access):
        arguments = [json.dumps(access), repr(vars(planted))]
        return json.loads(
            subprocess.check_output([sys.executable, "-c", PYTHON_ATTEMPTS, *arguments])
        )

    confined, free = attempts(access), attempts(None)
    other.remove()
    own.remove()
    assert [name for name in confined if confined[name]] == [
        "its scratch",
        "a named folder",
        "import",
    ]
    assert [name for name in free if not free[name]] == []


TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def increment(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), tl.load(x + tl.arange(0, N)) + 1)

x = torch.arange(64.0, device="cuda")
y = torch.empty_like(x)
increment[(1,)](x, y, 64)
assert torch.equal(y, x + 1)
"""


@pytest.mark.gpu
def test_triton_works_in_it(tmp_path):
    if not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    sandbox = Sandbox("a", RunnerSettings(cache_dir=tmp_path))
    source = sandbox.settings.cache_dir / "sources/kernel.py"
    source.write_text(TRITON)
    script = (
        "import runpy; from opgauge.runners.executor.confinement import confine\n"
        f"confine(**{sandbox.settings.access}); runpy.run_path({str(source)!r})"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    sandbox.remove()


def test_what_a_killed_worker_left_is_removed(tmp_path):
    (tmp_path / "jobs/left/home").mkdir(parents=True, mode=0)
    running, new = (Sandbox(job, RunnerSettings(cache_dir=tmp_path)) for job in "ab")
    assert set((tmp_path / "jobs").iterdir()) == {
        each.settings.cache_dir for each in (running, new)
    }
    running.remove()
    new.remove()
