"""A work group that takes several rows in turn needs a barrier between them."""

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
OP = {
    "name": "total",
    "axes": ["rows", "cols"],
    "tensors": {"x": {}},
    "reference": {"y": "sum(x, -1)"},
}


@pytest.mark.parametrize(("waits", "problems"), [(1, set()), (0, {"race"})])
def test_the_suite_watches_a_second_row_of_a_capped_grid(waits, problems, worker, opencl):
    require("oclgrind")
    launch = {"entry": "run", "args": ["x", "y", "i32(rows)", "i32(cols)"]}
    launch |= {"groups": ["min(rows, 65535)"], "local": [4]}
    variant = {"source": "total.cl", "when": "dtype == 'f32'", "launch": [launch]}
    kernel = {"name": "total", "op": "total", "op_file": OP, "backend": "opencl"}
    kernel |= {"variant": [variant], "files": {"total.cl": f"#define WAITS {waits}\n{SOURCE}"}}
    job = make_job({"kernel": kernel, "suite": "conformance"})
    (case,) = (x for x in job.followed_suite(opencl).cases if x.sanitize and x.shape[0] > 65535)
    (outcome,) = run_cases(worker, opencl, [case], kernel=job.kernel, shrink=False)
    assert (outcome.sanitizer, {each.kind for each in outcome.problems}) == ("Oclgrind", problems)
