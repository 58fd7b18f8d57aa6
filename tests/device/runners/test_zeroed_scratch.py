"""Scratch that a run finds as zeros, and must leave so."""

from contextlib import closing

import pytest
from pydantic import ValidationError

from opgauge.kernel.manifest import Manifest
from opgauge.ops import parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.protocol import Series
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.settings import RunnerSettings
from tests.device.runners.increment import CASE
from tests.support.devices import run_cases

# The last thread to finish writes the whole output.
BODY = """
    if (i >= n) return;
    kept[i] = x[i] + 1;
    FENCE;
    if (COUNT != uint(n - 1)) return;
    FENCE;
    for (int k = 0; k < n; k++) y[k] = kept[k];
    finished[1] = LEFT;"""
SOURCES = {
    "opencl": """__kernel void run(__global const float* x, __global float* y,
            __global volatile float* kept, __global uint* finished, int n) {
        #define FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
        #define COUNT atomic_inc(finished + 1)
        #define uint(value) (uint)(value)
        int i = get_global_id(0); BODY }""",
    "vulkan": """layout(local_size_x_id = 0) in; layout(push_constant) uniform Values { int n; };
        layout(binding = 0) buffer A { float x[]; }; layout(binding = 1) buffer B { float y[]; };
        layout(binding = 2) coherent buffer C { float kept[]; };
        layout(binding = 3) buffer D { uint finished[]; };
        #define FENCE memoryBarrierBuffer()
        #define COUNT atomicAdd(finished[1], 1u)
        void run() { int i = int(gl_GlobalInvocationID.x); BODY }""",
}


def counting(backend, left="0u", zeroed=("finished",)):
    args = ["x", "y", "kept", "finished", "i32(shape[0])"]
    variant = {
        "source": SOURCES[backend].replace("BODY", BODY.replace("LEFT", left)),
        "scratch": {"kept": "4 * shape[0]", "finished": 8},
        "zeroed": zeroed,
        "launch": [{"entry": "run", "args": args, "global": ["shape[0]"], "local": [8]}],
    }
    return Manifest(name="counting", op="extra-fuse", backend=backend, variant=[variant])


@pytest.fixture(params=SOURCES)
def device(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("cache", ["cold", "hot"])
def test_every_checked_and_timed_run_finds_zeros(worker, device, cache):
    kernel = counting(device.backend)
    (outcome,) = run_cases(worker, device, [CASE], kernel=kernel, against=kernel, cache=cache)
    assert (outcome.verdict, outcome.rival.verdict) == ("pass", "pass")


def test_a_counter_that_is_not_set_back_fails(worker, device):
    (outcome,) = run_cases(worker, device, [CASE], kernel=counting(device.backend, left="7u"))
    assert [(x.kind, x.tensor) for x in outcome.problems] == [("input_modified", "finished")]


def test_a_counter_in_plain_scratch_gets_a_hint(worker, device):
    (outcome,) = run_cases(worker, device, [CASE], kernel=counting(device.backend, zeroed=()))
    assert outcome.verdict == "fail"
    assert any("zeros in kept, finished" in note for note in outcome.notes)


def test_only_scratch_can_be_zeroed():
    with pytest.raises(ValidationError, match="y is in zeroed, but not in scratch"):
        counting("opencl", zeroed=["y"])


def test_a_hot_caches_lead_in_finds_zeros_in_a_new_workspace(opencl):
    """Fresh memory may be 0 by luck, so it also looks for the guard band."""
    source = """__kernel void run(__global uint* y, __global uint* finished) {
        y[0] = finished[-1] != 0 && finished[0] == 0; }"""
    launch = {"entry": "run", "args": ["y", "finished"], "global": [1]}
    variant = {"source": source, "scratch": {"finished": 4}, "zeroed": ["finished"]}
    kernel = Manifest(
        name="looking", op="extra-fuse", backend="opencl", variant=[variant | {"launch": [launch]}]
    )
    with closing(Executor("opencl", RunnerSettings())) as executor:
        executor.device_id = opencl.id
        planner = planner_for(executor, kernel, parse_case(CASE), opencl)
        lead_in = Series("case", planner.plan(planner.default()))
        workspace = Workspace(executor, "case", {"y": 4}, {"y": 7}, lambda memory: None)
        workspace.ensure()
        executor.call("time", [lead_in, lead_in._replace(outputs=range(1, 2))])
        assert workspace.read("y", 0, 4).view("u4").tolist() == [1]
