"""`opgauge init`: the draft for a simple kernel runs as it is."""

import subprocess
import tomllib

import pytest

from opgauge.files import load_manifest
from opgauge.ops import parse_case
from tests.support.commands import opgauge
from tests.support.system import require
from tests.zoo.hunt import blame, conformance, size, takes

NORM = """
    float mean = 0, squares = 0;
    for (int c = 0; c < width; c++) mean += src[row * width + c];
    mean /= width;
    for (int c = 0; c < width; c++) { float d = src[row * width + c] - mean; squares += d * d; }
    for (int c = 0; c < width; c++)
        dst[row * width + c] =
            (src[row * width + c] - mean) / sqrt(squares / width + epsilon) * weight[c] + bias[c];
}"""
SHADER = f"""#version 450
layout(local_size_x = 16) in;
layout(constant_id = 3) const float epsilon = 1;
layout(binding = 0) writeonly buffer A {{ float dst[]; }};
layout(binding = 1) readonly buffer B {{ float src[]; }};
layout(binding = 4) readonly buffer C {{ float weight[]; }};
layout(std430, binding = 5) readonly buffer D {{ float bias[]; }};
layout(push_constant) uniform Sizes {{ int width, numRows; }};
void main() {{
    int row = int(gl_GlobalInvocationID.x);
    if (row >= numRows) return;{NORM}"""
KERNELS = {
    "norm.cl": (
        "layernorm",
        """__kernel void norm(__global float *dst, __global const float *restrict src,
            /* per column */ __global const float *weight, __global const float *bias,
            const int width, float epsilon) {
    int row = get_global_id(0);"""
        + NORM,
    ),
    "norm.hip": (
        "layernorm",
        """extern "C" __global__ void __launch_bounds__(256) norm_rows(
            const float* __restrict__ src,
            const float* weight, const float* bias, float* dst, int n, int width, float epsilon) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n) return;"""
        + NORM,
    ),
    "norm.comp": ("layernorm", SHADER),
    "compiled.spv": ("layernorm", SHADER),
    "team.cl": (
        "layernorm",
        """kernel void k(global const T *a, global T *b, int N, float e, local float *parts) {
    int t = get_local_id(0), at = get_group_id(0) * N;
    float sum = 0;
    for (int c = t; c < N; c += GROUP_SIZE) sum += a[at + c] * a[at + c];
    parts[t] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum = 0;
    for (int c = 0; c < GROUP_SIZE; c++) sum += parts[c];
    for (int c = t; c < N; c += GROUP_SIZE) b[at + c] = a[at + c] * rsqrt(sum / N + e);
}""",
    ),
    "weight_only.cl": (
        "layernorm",
        """kernel void rms(global float *x, global float *w, global float *y, int dim, float eps) {
    int at = get_global_id(0) * dim;
    float sum = 0;
    for (int c = 0; c < dim; c++) sum += x[at + c] * x[at + c];
    for (int c = 0; c < dim; c++) y[at + c] = x[at + c] * rsqrt(sum / dim + eps) * w[c];
}""",
    ),
    "geglu.cl": (
        "splitgelu",
        """__kernel void geglu(__global const float *in, __global float *out, int cols) {
    int i = get_global_id(0), j = get_global_id(1);
    float gate = in[(2 * i + 1) * cols + j];
    out[i * cols + j] = in[2 * i * cols + j] * gate * 0.5f * erfc(-gate * M_SQRT1_2_F);
}""",
    ),
    "swiglu.cl": (
        "glu",
        """kernel void k(global const float *gate, global const float *up, global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = gate[i] / (1 + exp(-gate[i])) * up[i];
}""",
    ),
    "linear.cl": (
        "matmul",
        """kernel void k(global const float *A, global const float *B, global const float *bias,
            global float *C, int N, int K) {
    int row = get_global_id(0), col = get_global_id(1);
    float sum = bias[col];
    for (int i = 0; i < K; i++) sum += A[row * K + i] * B[i * N + col];
    C[row * N + col] = sum;
}""",
    ),
    "argmin.cl": (
        "argmax",
        """__kernel void argmin(__global const float *x, __global int *y, int n) {
    int row = get_global_id(0), best = 0;
    x += row * n;
    for (int c = 1; c < n; c++) if (x[c] < x[best] || (isnan(x[best]) && !isnan(x[c]))) best = c;
    y[row] = best;
}""",
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_draft_runs_as_it_is(name, worker, request, tmp_path):
    (op, text), source = KERNELS[name], tmp_path / name
    source.write_text(text)
    if source.suffix == ".spv":
        command = [require("glslangValidator"), "--stdin", "-V", "-S", "comp", "-o", source]
        subprocess.run(command, input=text, text=True, check=True)
    ran = opgauge("init", source, "--op", op)
    assert (ran.status, ran.out) == (0, source.with_suffix(".toml").read_text())

    kernel = load_manifest(source.with_suffix(".toml"))
    if kernel.backend == "hip":
        worker, device = request.getfixturevalue("hip_shim")
    else:
        device = request.getfixturevalue(kernel.backend)
    small = (
        parse_case(case.model_dump() | kernel.set)
        for case in conformance(op)
        if 100 < size(case) < 5000
    )
    cases = [case for case in small if takes(kernel, case, device)][:4]
    outcomes, lines = blame(worker, device, kernel, cases)
    assert (lines, len(outcomes) > 1) == ([], True)


def test_what_cannot_be_guessed_is_left_to_fill_in(tmp_path):
    (tmp_path / "k.cl").write_text(
        "#ifdef FAST\n#endif\nkernel void other(global float *x) {}\n"
        "kernel void layer_norm(global const float *x, global float *y, int2 mystery) { y[TILE]; }"
    )
    draft = opgauge("init", tmp_path / "k.cl", "--op", "layernorm", "-o", tmp_path / "a/k.toml").out
    (variant,) = tomllib.loads(draft)["variant"]
    assert (variant["source"], variant["launch"][0]["entry"]) == ("../k.cl", "layer_norm")
    todo = " ".join(line for line in draft.splitlines() if "TODO" in line)
    assert all(word in todo for word in ("FAST", "TILE", "mystery", "other"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["k.cl", "--op", "argmax"], "k.toml exists"),
        (["k.cl", "--op", "argmax", "--entry", "absent"], "it has: k"),
        (["k.cl", "--op", "argmux"], "argmax"),
        (["k.toml", "--op", "argmax"], "no OpenCL or HIP kernel"),
        (["absent.cl", "--op", "argmax"], "absent.cl"),
        (["k.py", "--op", "argmax"], "is Python"),
    ],
)
def test_bad_input_loses_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cl").write_text("kernel void k(global float *x) {}")
    (tmp_path / "k.toml").write_text("mine")
    ran = opgauge("init", *words)
    assert (ran.status, (tmp_path / "k.toml").read_text()) == (2, "mine")
    assert message in ran.err


@pytest.mark.parametrize(
    ("op", "parameters", "values", "grid"),
    [
        (
            "rope",
            "global int *pos, global float *out, int head_dim, float freq_base",
            ["i32(dim)", "f32(theta)"],
            "tokens * heads * dim",
        ),
        (
            "attention",
            "global float *k, global float *v, global float *out, int q_len, int kv_len",
            ["i32(queries)", "i32(keys)"],
            "batch * heads * queries * dim",
        ),
    ],
)
def test_a_number_that_follows_from_the_shape_is_no_condition(
    op, parameters, values, grid, tmp_path
):
    (tmp_path / "k.cl").write_text(f"kernel void k(global const float *in, {parameters}) {{}}")
    (variant,) = tomllib.loads(opgauge("init", tmp_path / "k.cl", "--op", op).out)["variant"]
    (launch,) = variant["launch"]
    assert variant["when"] == "dtype == 'f32'"
    assert (launch["args"][-2:], launch["global"]) == (values, [grid])
