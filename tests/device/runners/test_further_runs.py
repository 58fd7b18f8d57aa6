"""What a job's own case is run on besides its data, and what a device's promises change."""

import json
from pathlib import Path

import pytest

from opgauge import make_job
from tests.support.commands import opgauge
from tests.support.devices import run_cases
from tests.support.fused import fused

ROW_SUMS = """
__kernel void sums(__global const float *x, __global float *y) {
    float total = 0;
    for (int c = 0; c < 50000; c++) total += c == SKIPPED ? 0 : x[get_global_id(0) * 50000 + c];
    y[get_global_id(0)] = total;
}"""
RELU = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
void main() {
    PRECISION float value = x[gl_GlobalInvocationID.x] * 3;
    y[gl_GlobalInvocationID.x] = isnan(value) || value < 0 ? 0 : value;
}"""
BINDINGS = [{"binding": 0, "tensor": "x"}, {"binding": 1, "tensor": "y"}]


def test_a_job_s_own_sum_fails_for_one_lost_term(opencl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = []
    for skipped in (-1, 20_000):
        Path(source := f"sums{skipped}.cl").write_text(ROW_SUMS.replace("SKIPPED", str(skipped)))
        program = {"opencl": source, "entry": "sums", "bindings": BINDINGS}
        program |= {"group_count": [4], "local_size": [1]}
        case = {"op": "extra-fuse", "shape": [4, 50_000], "tensors": {"x": {}}}
        cases.append(case | {"reference": {"y": "sum(x, -1)"}, "program": program})
    Path("job.json").write_text(json.dumps({"cases": cases}))
    right, wrong = opgauge("run", "job.json", "--device-id", opencl.id, "--json").json["results"]
    assert (right["verdict"], wrong["verdict"]) == ("pass", "fail")
    assert "failed with data = sparse, seed = 6" in wrong["notes"][0]


@pytest.mark.parametrize(
    ("precision", "verdict", "note"),
    [("highp", "fail", "passes with nonfinite = any"), ("mediump", "pass", "RelaxedPrecision")],
)
def test_a_shader_must_keep_nans_unless_it_relaxes_its_precision(
    worker, vulkan, precision, verdict, note
):
    program = {"glsl": RELU.replace("PRECISION", precision), "bindings": BINDINGS}
    fields = {"data": "stray_nans", "program": program | {"group_count": [6]}}
    (outcome,) = run_cases(worker, vulkan, [fused([6, 64], "relu(x * 3)", fields, x={})])
    assert outcome.verdict == verdict
    assert note in outcome.notes[-1]


@pytest.mark.parametrize(("relu", "verdict"), [("v < 0 ? 0 : v", "pass"), ("max(v, 0)", "fail")])
@pytest.mark.parametrize("power", ["pow(v, 1.5)", "pow(vec2(v, x[0]), vec2(1.5, x[1])).x"])
def test_a_shader_that_calls_pow_must_keep_nans_too(worker, vulkan, relu, power, verdict):
    body = (
        f"float v = x[gl_LocalInvocationIndex]; v = {relu}; y[gl_LocalInvocationIndex] = {power};"
    )
    glsl = f"{RELU.partition('void main')[0]}void main() {{ {body} }}"
    program = {"glsl": glsl, "bindings": BINDINGS, "group_count": [1]}
    case = fused([8, 8], "relu(x) ** 1.5", {"data": "stray_nans", "program": program}, x={})
    (outcome,) = run_cases(worker, vulkan, [case])
    assert outcome.verdict == verdict


@pytest.mark.parametrize(
    ("square", "verdict", "is_hinted"),
    [("pow(abs(v), 2)", "pass", False), ("pow(v, 2)", "fail", True)],
)
def test_a_shader_may_square_by_pow_where_that_is_defined(
    worker, vulkan, square, verdict, is_hinted
):
    body = f"float v = x[gl_LocalInvocationIndex]; y[gl_LocalInvocationIndex] = {square};"
    glsl = f"{RELU.partition('void main')[0]}void main() {{ {body} }}"
    program = {"glsl": glsl, "bindings": BINDINGS, "group_count": [1]}
    (outcome,) = run_cases(worker, vulkan, [fused([8, 8], "x * x", {"program": program}, x={})])
    assert outcome.verdict == verdict
    assert any("undefined for a base below 0" in note for note in outcome.notes) == is_hinted


@pytest.mark.parametrize(
    ("cols", "first", "verdict", "is_hinted"),
    [(60_000, 0, "pass", False), (70_000, 0, "fail", True), (100, 1, "fail", False)],
)
def test_a_loop_that_lavapipe_ends_gets_a_hint(worker, vulkan, cols, first, verdict, is_hinted):
    if not vulkan.name.startswith("llvmpipe"):
        pytest.skip("only lavapipe ends loops")
    body = f"float s = 0; for (int c = {first}; c < {cols}; c++) s += x[c]; y[0] = s;"
    glsl = f"{RELU.partition('void main')[0].replace('64', '1')}void main() {{ {body} }}"
    program = {"glsl": glsl, "bindings": BINDINGS, "group_count": [1]}
    case = fused([1, cols], "sum(x, -1)", {"program": program, "data": "positive"}, x={})
    (outcome,) = run_cases(worker, vulkan, [case], shrink=False)
    assert outcome.verdict == verdict
    assert any("65,535 rounds" in note for note in outcome.notes) == is_hinted


def test_an_output_that_is_not_among_the_args_gets_a_hint(worker, opencl):
    launch = {"entry": "idle", "args": ["x"], "global": [1]}
    kernel = {"name": "idle", "op": "glu", "backend": "opencl"}
    kernel |= {"variant": [{"source": "idle.cl", "launch": [launch]}]}
    kernel |= {"files": {"idle.cl": "__kernel void idle(__global float *x) {}"}}
    case = {"op": "glu", "shape": [2, 8]}
    (outcome,) = run_cases(
        worker, opencl, [case], kernel=make_job({"kernel": kernel, "cases": [case]}).kernel
    )
    assert list(outcome.notes) == ["`y` is never passed: add it to args"]


def test_a_kernel_that_writes_one_of_two_outputs_is_told_of_op_files(worker, opencl):
    source = "__kernel void first(__global int *indices) { indices[0] = 0; }"
    launch = {"entry": "first", "args": ["indices"], "global": [1]}
    kernel = {"name": "first", "op": "topk", "backend": "opencl"}
    kernel |= {"variant": [{"source": source, "launch": [launch]}]}
    case = {"op": "topk", "shape": [1, 1], "k": 1}
    (outcome,) = run_cases(
        worker, opencl, [case], kernel=make_job({"kernel": kernel, "cases": [case]}).kernel
    )
    (note,) = outcome.notes
    assert note.startswith("`values` is never passed: add it to args, or use an op file without it")


def test_a_kernel_that_writes_bytes_into_words_is_told_of_the_type(worker, opencl):
    source = "__kernel void bytes(__global char *y) { y[get_global_id(0)] = 1; }"
    launch = {"entry": "bytes", "args": ["y"], "global": ["outer"]}
    kernel = {"name": "bytes", "op": "argmax", "backend": "opencl"}
    kernel |= {"variant": [{"source": source, "launch": [launch]}]}
    case = {"op": "argmax", "shape": [21, 2]}
    (outcome,) = run_cases(
        worker, opencl, [case], kernel=make_job({"kernel": kernel, "cases": [case]}).kernel
    )
    (note,) = outcome.notes
    assert note.startswith("`y` is i32, but the kernel seems to write 8-bit values")


def test_a_case_in_which_nothing_can_be_compared_is_no_pass(worker, opencl):
    case = {"op": "layernorm", "shape": [2], "inputs": {"x": [1e30, -1e30]}}
    (outcome,) = run_cases(worker, opencl, [case])
    assert outcome.verdict == "unsupported"
    assert "nothing could be compared" in outcome.reason
