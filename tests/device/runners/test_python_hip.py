"""Kernels that are Python functions, on HIP: over the host's stand-in for CuPy, and on a GPU."""

import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from opgauge.files import load_manifest
from opgauge.kernel.manifest import Manifest
from opgauge.ops import parse_case
from opgauge.runners.backends.base import NotCapturable
from opgauge.runners.executor.protocol import Series
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.worker import Worker
from tests.device.runners.increment import CASE
from tests.support.devices import find_device, run_cases

EXAMPLES = Path(__file__).parents[3] / "examples/python"
SOFTMAX = {"op": "softmax", "shape": [37, 1000]}
ON_THE_HOST = """import cupy, numpy as np
def add(x, y):
    cupy.cuda.get_current_stream().launch_host_func(lambda _: np.add(x, 1, out=y), None)
    return y
"""


def function(code, args=("x", "y"), head=ON_THE_HOST, **variant):
    files = {"k.py": f"{head}\ndef run({', '.join(args)}):\n    {code}\n"}
    variant = {"python": "k.py:run", "args": list(args), **variant}
    return Manifest(name="f", op="extra-fuse", backend="hip", files=files, variant=[variant])


def outcome(place, kernel, case=CASE, **options):
    return run_cases(*place, [case], kernel=kernel, shrink=False, **options)[0]


def test_an_output_is_written_or_returned(hip_shim):
    view = CASE | {"shape": [5, 7], "views": {"x": {"offset": 3, "row_gap": 2}}}
    assert outcome(hip_shim, function("add(x, y)", views=["x"]), view).verdict == "pass"
    for code in ("return x + 1", "return {'y': x + 1}"):
        assert outcome(hip_shim, function(code, ["x"])).verdict == "pass"
    in_place = function("return add(x, x)", ["x"], in_place={"y": "x"})
    assert outcome(hip_shim, in_place).verdict == "pass"


def test_a_returned_array_cannot_pass_with_an_earlier_result(hip_shim):
    once = "if not kept: kept.append(x + 1)\n    return kept[0]"
    assert outcome(hip_shim, function(once, ["x"], head="kept = []")).verdict == "fail"


def test_a_returned_array_must_have_the_outputs_type(hip_shim):
    wide = outcome(hip_shim, function("return x.astype('f8') + 1", ["x"]))
    assert (wide.verdict, "returns float64" in wide.reason) == ("compile_error", True)


@pytest.mark.parametrize(
    ("code", "args", "refusal"),
    [
        ("return add(x, np.empty_like(x))", ["x"], None),
        ("y = x + 1; add(x[:500], y[:500]); return y", ["x"], "not on the stream"),
        ("add(x, y); cupy.cuda.get_current_stream().synchronize()", ["x", "y"], "cannot be capt"),
    ],
    ids=["whole", "half outside", "waits"],
)
def test_a_batch_holds_all_the_work_or_is_refused(hip_shim, code, args, refusal):
    worker, device = hip_shim
    executor, case = worker._executor("hip"), parse_case(CASE)
    try:
        planner = planner_for(executor, function(code, args), case, device)
        plan, loaded = planner.plan(planner.default()), LoadedCase(executor, case, None, 60)
        assert loaded.check(plan).passes
        tensors, series = loaded.tensors_for(plan), Series("case", plan, 3, 3, range(3))
        if refusal:
            with pytest.raises(NotCapturable, match=refusal):
                executor.call("time", [series])
            assert not executor.workspaces
        else:
            executor.call("time", [Series("case", plan), series])
            assert tensors.inspect(tensors.workspace.as_left_by(series, 2)) == []
    finally:
        executor.close()


@pytest.fixture
def gpu(worker):
    return worker, find_device(worker, "hip", "gpu")


@pytest.fixture
def torch_gpu(gpu):
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("torch or Triton is not installed")
    return gpu


def assert_timed(result):
    assert (result.verdict, result.reason) == ("pass", None), result.log
    assert result.timing.median_us > 0


CUPY = "import cupy\nside = cupy.cuda.Stream(non_blocking=True)"
JOINED = """main = cupy.cuda.get_current_stream()
    side.wait_event(main.record())
    with side: cupy.add(x, 1, out=y)
    main.wait_event(side.record())"""


@pytest.mark.gpu
def test_cupy_is_timed(gpu):
    for code, args in (("return -(-x - 1)", ["x"]), (JOINED, ["x", "y"])):
        assert_timed(outcome(gpu, function(code, args, CUPY), bench=True))


@pytest.mark.gpu
@pytest.mark.parametrize("ending", ["", "; side.synchronize()"], ids=["left", "awaited"])
def test_an_unrelated_stream_is_checked_but_not_timed(gpu, ending):
    kernel = function(f"with side: cupy.add(x, 1, out=y){ending}", head=CUPY)
    assert outcome(gpu, kernel).verdict == "pass"
    refused = outcome(gpu, kernel, bench=True)
    assert (refused.verdict, "side stream" in refused.reason) == ("unsupported", True)


@pytest.mark.gpu
def test_a_slow_host_is_not_in_the_devices_time(gpu, tmp_path):
    from opgauge.runners.backends import hip, hip_functions

    class SlowToSend(hip_functions.Calls):
        def __init__(self):
            self._graph = None

        def launch(self):
            time.sleep(0.002)

    context = hip.adapters()[0].open(tmp_path)
    assert context.run([SlowToSend()])[0] > 0.001
    assert min(context.run([SlowToSend(), SlowToSend()])[1] for _ in range(5)) < 0.001


@pytest.mark.gpu
def test_triton_is_timed_against_torch(torch_gpu):
    for name, dtype in (("torch_eager", "f32"), ("torch_compile", "bf16")):
        kernel, rival = (load_manifest(EXAMPLES / f"{each}.toml") for each in ("triton", name))
        result = outcome(torch_gpu, kernel, SOFTMAX | {"dtype": dtype}, against=rival)
        assert_timed(result)
        assert result.rival.timing, result.rival


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ('other=-float("inf")', "other=0.0", "mismatch"),
        ("element_ty), mask=lanes < cols", "element_ty), mask=lanes <= cols", "out_of_bounds"),
    ],
    ids=["padding", "mask"],
)
def test_a_bug_in_a_triton_kernel_is_caught(torch_gpu, right, wrong, kind):
    kernel = load_manifest(EXAMPLES / "triton.toml")
    files = {name: text.replace(right, wrong) for name, text in kernel.files.items()}
    result = outcome(torch_gpu, Manifest(**dict(kernel) | {"files": files}), SOFTMAX)
    assert kind in {problem.kind for problem in result.problems}, result.reason


@pytest.mark.gpu
def test_torch_returns_indices_and_takes_views(torch_gpu):
    kernel = function("return x.argmax(-1)", ["x"], "", arrays="torch", views=["x"])
    kernel = Manifest(**dict(kernel) | {"op": "argmax"})
    case = {"op": "argmax", "shape": [9, 300], "views": {"x": {"offset": 3, "row_gap": 5}}}
    assert_timed(outcome(torch_gpu, kernel, case | {"nan": "any", "ties": "any"}, bench=True))


@pytest.mark.gpu
def test_triton_and_torch_compile_run_in_the_sandbox(torch_gpu):
    kernel, rival = (load_manifest(EXAMPLES / f"{n}.toml") for n in ("triton", "torch_compile"))
    with closing(Worker(backends=["hip"], serves_others=True)) as serving:
        result = outcome((serving, torch_gpu[1]), kernel, SOFTMAX, against=rival)
    assert_timed(result)
    assert result.rival.timing, result.rival
