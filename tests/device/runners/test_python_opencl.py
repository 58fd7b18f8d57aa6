"""Kernels that are Python functions, on OpenCL."""

import socket
from pathlib import Path

import httpx
import pytest

from opgauge.files import load_manifest
from opgauge.kernel.manifest import Manifest
from tests.device.runners.increment import CASE, RIGHT, sized, slowed
from tests.support.devices import find_device, run_cases
from tests.support.programs import Replica
from tests.system.service.test_sandboxing import ONE_DRIVER

EXAMPLES = Path(__file__).parents[3] / "examples/python"
MODULE = """import contextlib, functools, os, socket, time
import numpy as np, pyopencl as cl
import helper

@functools.cache
def build(context):
    head = "__kernel void k(__global const float* x, __global float* y, int n)"
    return cl.Program(context, head + "{ int i = get_global_id(0);" + helper.BODY + "}").build().k

def run(queue, x, y, n, extra=0):
    def launch(on=queue, count=n):
        return build(on.context)(on, ((n + extra + 63) // 64 * 64,), (64,), x, y, np.int32(count))
    """
CALL_LINE = 13


def function(code="launch()", body=RIGHT, **variant):
    files = {"k.py": MODULE + code.replace("\n", "\n    "), "helper.py": f"BODY = {body!r}"}
    variant = {"python": "k.py:run", "args": ["x", "y", "shape[0]"], **variant}
    return Manifest(name="f", op="extra-fuse", backend="opencl", files=files, variant=[variant])


@pytest.fixture(
    scope="module", params=["opencl-cpu", pytest.param("opencl-gpu", marks=pytest.mark.gpu)]
)
def run(request, worker):
    device = find_device(worker, *request.param.split("-"))
    return lambda kernel, case=CASE, **options: run_cases(
        worker, device, [case], kernel=kernel, **options
    )[0]


def test_guards_poison_and_shrinking_apply(run):
    assert run(function()).verdict == "pass"
    past = run(function("launch(count=n + 1)"), shrink=False)
    assert past.problems[0].kind == "out_of_bounds"
    short = run(function("launch(count=n - (n > 5))"), sized(40))
    assert short.problems[0].kind == "unwritten"
    assert 5 < short.shrunk.shape[0] < 10


def test_manifests_keep_their_own_modules(run):
    wrong = function(body=RIGHT.replace("+ 1", "+ 2"))
    verdicts = [run(each, shrink=False).verdict for each in (function(), wrong, function())]
    assert verdicts == ["pass", "fail", "pass"]


def test_an_exception_is_a_verdict_with_its_traceback(run):
    raised = run(function("raise ValueError('no such size')"))
    assert (raised.verdict, raised.reason) == ("crash", "ValueError: no such size")
    assert f'File "k.py", line {CALL_LINE}, in run' in raised.log
    assert "opgauge/runners" not in raised.log


def test_any_message_can_be_stored(run):
    outcome = run(function(r"raise ValueError(os.fsdecode(b'caf\xe9'))"))
    assert '"ValueError: caf?"' in outcome.model_dump_json()


def test_an_import_that_fails_shows_its_exception_and_what_it_printed(run):
    kernel = function("pass")
    kernel.files["helper.py"] = "import argparse; argparse.ArgumentParser().error('no GPU')"
    outcome = run(kernel)
    assert (outcome.verdict, outcome.reason) == ("compile_error", "SystemExit: 2")
    assert outcome.log.endswith("error: no GPU")


def test_a_program_of_another_context_is_explained(run):
    code = "build(cl.Context([queue.device]))(queue, (1,), None, x, y, np.int32(n))"
    assert run(function(code)).reason.endswith("must belong to queue.context")


def test_a_tunable_that_reaches_nothing_is_refused(run):
    outcome = run(function(tune={"extar": [0, 1]}))
    assert (outcome.verdict, "extar changes nothing" in outcome.reason) == ("compile_error", True)
    through_args = function(tune={"more": [0]}, let={"n": "shape[0] + more"}, args=["x", "y", "n"])
    assert run(through_args).verdict == "pass"


@pytest.mark.parametrize(
    "code", ["with queue: launch()", "first = cl.enqueue_marker(queue); launch(); first.wait()"]
)
def test_it_may_wait_for_a_part_of_its_work(worker, opencl, code):
    kernel = function(code, slowed(40_000))
    (outcome,) = run_cases(worker, opencl, [sized(64)], kernel=kernel, bench=True, cache="hot")
    assert outcome.verdict == "pass"


def test_a_build_that_fails_is_a_compile_error(run):
    outcome = run(function(body="nothing;"))
    assert (outcome.verdict, "nothing" in outcome.reason) == ("compile_error", True)


def test_another_context_is_refused(run):
    outcome = run(function("cl.enqueue_marker(cl.CommandQueue(cl.Context([queue.device])))"))
    assert (outcome.verdict, "another OpenCL context" in outcome.reason) == ("unsupported", True)


def test_a_wait_that_cannot_be_seen_ends(run):
    polling = "event = launch()\nwhile event.command_execution_status: queue.flush()"
    assert run(function(polling)).verdict == "pass"


def test_tunables_arrive_by_name(run):
    kernel = function("launch(count=n + extra)", tune={"extra": [0, 1]})
    outcome = run(kernel, tune="normal")
    assert (outcome.verdict, outcome.config) == ("pass", {"extra": 0})
    assert [each.config for each in outcome.wrong_candidates] == [{"extra": 1}]


def test_a_group_that_is_too_large_is_passed_over_but_not_one_that_misfits(run):
    code = "build(queue.context)(queue, (n + -n % 64,), (extra,), x, y, np.int32(n))"
    outcome = run(function(code, tune={"extra": [1 << 20, 64]}), sized(64))
    assert (outcome.verdict, outcome.config) == ("pass", {"extra": 64})
    # NVIDIA reports a limit of 256 threads that it does not have.
    for misfit in (48, 384):
        outcome = run(function(code, tune={"extra": [misfit, 64]}), sized(1024))
        assert (outcome.verdict, "INVALID_WORK_GROUP_SIZE" in outcome.reason) == ("crash", True)


def test_the_device_is_timed_and_python_is_not(run, request):
    waits = "launch().wait(); time.sleep(0.1); cl.enqueue_copy(queue, np.empty(1, 'f'), y)"
    aside = "launch(cl.CommandQueue(queue.context)); time.sleep(0.1)"
    kernel, rival = (function(code, slowed(40_000)) for code in (waits, aside))
    outcome = run(kernel, sized(64), against=rival, cache="hot")
    refused = [each for each in (outcome, outcome.rival) if each and each.verdict == "unsupported"]
    if refused and request.node.get_closest_marker("gpu"):
        assert "counts the time that the function spends in Python" in refused[0].reason
        return
    # No device takes 40,000 dependent steps in 20 us, and none needs as long as the sleep.
    for timing in (outcome.timing, outcome.rival.timing):
        assert 20 < min(timing.samples_us) < 100_000


def test_the_example_passes(run):
    outcome = run(load_manifest(EXAMPLES / "pyopencl.toml"), {"op": "softmax", "shape": [3, 77]})
    assert outcome.verdict == "pass"


ATTEMPTS = """worked = []
for name, attempt in {attempts}.items():
    with contextlib.suppress(PermissionError):
        eval(attempt)
        worked.append(name)
print("worked:", worked)
cl.enqueue_copy(queue, y, np.float32([2]))"""


def test_through_a_service_it_reaches_nothing(worker, opencl, tmp_path):
    (tmp_path / "secret").write_text("planted_words")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "own file": "open('helper.py').read()",
            "read": f"open('{tmp_path}/secret').read()",
            "write": f"open('{tmp_path}/new', 'w')",
            "connect": f"socket.socket().connect({server.getsockname()})",
            "signal": "os.kill(os.getppid(), 0)",
        }
        kernel = function(ATTEMPTS.format(attempts=attempts))
        case = sized(1) | {"inputs": {"x": [1]}}
        job = {"cases": [case], "kernel": kernel.model_dump(mode="json"), "bench": False}
        with (
            Replica(tmp_path / "log", data_dir=tmp_path, environment=ONE_DRIVER) as service,
            httpx.Client(base_url=f"{service.ready().url}/api/v1", timeout=120) as http,
        ):
            answer = http.post("jobs", json=job | {"devices": {"id": opencl.id}})
            route = f"jobs/{answer.raise_for_status().json()['id']}"
            http.get(route, params={"wait": 60})
            (confined,) = http.get(f"{route}/results").json()["items"]
            confined = http.get(f"results/{confined['id']}").json()
        assert confined["verdict"] == "pass"
        assert set(confined["log"].splitlines()) == {"worked: ['own file']"}
        assert not (tmp_path / "new").exists()
        (free,) = run_cases(worker, opencl, [case], kernel=kernel)
        assert f"worked: {list(attempts)}" in free.log


def test_what_a_function_writes_beside_its_sources_reaches_no_other_executor(run):
    kernel = function(
        "if os.path.exists('left'): return\nif n == 7: open('left', 'w'); os.abort()\nlaunch()"
    )
    assert run(kernel, sized(7), shrink=False).verdict == "crash"
    assert run(kernel, sized(40), shrink=False).verdict == "pass"
