"""Faults of a loop over rows that change no output on a CPU, and that a sanitizer must see."""

import pytest

from opgauge import make_job
from tests.support.devices import run_cases
from tests.support.system import require

SOURCE = """
__kernel void run(__global const float* x, __global float* y, int rows, int cols) {
    __local float parts[4];
    for (int row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        int lane = get_local_id(0);
        parts[lane] = 0;
        for (int col = lane; col < cols; col += 4) parts[lane] += x[row * cols + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane == 0) y[row] = parts[0] + parts[1] + parts[2] + parts[3];
        if (WAITS) barrier(CLK_LOCAL_MEM_FENCE);
    }
}
"""
GROUPS = "get_num_groups(0)"
PREFETCHING = """
__kernel void run(__global const float* x, __global float* y, int rows, int cols) {
    for (int row = get_global_id(0); row < rows; row += get_global_size(0)) {
        float total = 0, next = x[row * cols];
        for (int col = 0; col < cols; col++) {
            total += next;
            if (GUARD) next = x[row * cols + col + 1];
        }
        y[row] = total;
    }
}
"""
OP = {
    "name": "total",
    "axes": ["rows", "cols"],
    "tensors": {"x": {}},
    "reference": {"y": "sum(x, -1)"},
}


def problems_of(source, when, worker, device, *further):
    """On the cases of the suite that a sanitizer watches."""
    require("oclgrind")
    launch = {"entry": "run", "args": ["x", "y", "i32(rows)", "i32(cols)", *further]}
    launch |= {"groups": ["min(rows, 65535)"], "local": [4]}
    variant = {"source": "total.cl", "when": f"dtype == 'f32' and {when}", "launch": [launch]}
    kernel = {"name": "total", "op": "total", "op_file": OP, "backend": "opencl"}
    kernel |= {"variant": [variant], "files": {"total.cl": source}}
    job = make_job({"kernel": kernel, "suite": "conformance"})
    cases = [x for x in job.followed_suite(device).cases if x.sanitize]
    outcomes = run_cases(worker, device, cases, kernel=job.kernel, shrink=False)
    assert {each.sanitizer for each in outcomes} == {"Oclgrind"}
    return {problem.kind for each in outcomes for problem in each.problems}


@pytest.mark.parametrize(("waits", "problems"), [(1, set()), (0, {"race"})])
@pytest.mark.parametrize(("stride", "when"), [("65535", "cols < 9"), (GROUPS, "cols == 128")])
def test_a_second_row_of_a_capped_grid_is_watched(stride, when, waits, problems, worker, opencl):
    source = f"#define WAITS {waits}\n{SOURCE.replace(GROUPS, stride)}"
    assert problems_of(source, when, worker, opencl) == problems


@pytest.mark.parametrize(
    ("waits", "told"),
    [("(told < rows)", "min(rows, 65535)"), ("told", "rows > 65535"), ("(rows > 65535)", "0")],
)
def test_a_kernel_may_wait_only_where_it_is_told_that_it_loops(waits, told, worker, opencl):
    source = f"#define WAITS {waits}\n{SOURCE.replace('int cols', 'int cols, int told')}"
    assert problems_of(source, "cols == 128", worker, opencl, f"i32({told})") == set()


@pytest.mark.parametrize(
    ("guard", "problems"), [("col + 1 < cols", set()), ("1", {"out_of_bounds"})]
)
def test_a_prefetch_past_the_end_fails_though_it_is_not_used(guard, problems, worker, opencl):
    assert (
        problems_of(PREFETCHING.replace("GUARD", guard), "cols == 64", worker, opencl) == problems
    )
