"""What only the kernels that are generated for OpenCL on a CPU do."""

import pytest

from opgauge.kernels import generated_kernel
from opgauge.ops import parse_case
from opgauge.wire.timing import Choice
from tests.device.formula.test_rows import odd_cases
from tests.support.devices import failures, run_cases
from tests.support.fused import fused
from tests.support.system import require

# Under a vector, whole ones, and a last one that overlaps by 15 lanes and by one.
WIDTHS = (5, 32, 33, 47)


def along_rows(rows, cols, **fields):
    """Every reduction, over a row of several lines. Each way to read an operand is in it."""
    formulas = {
        "y": "(x - mean(x, (1, 2), True)) * rsqrt(var(x, (1, 2), True) + 1) * line + index()",
        "z": "softmax(x[:, :, ::-1] + pairs[:, :, 1::2] * q, (1, 2))",
        "low": "min(x + w, axis=(1, 2), keepdims=True) * w",
        "all": "prod(1 + x * x / 1000, (1, 2))",
    }
    tensors = {"line": {"shape": [3, 1]}, "pairs": {"shape": [rows, 3, 2 * cols]}}
    tensors |= {"q": {"shape": [cols], "dtype": "i8"}, "w": {"shape": [rows, 1, 1]}}
    return fused([rows, 3, cols], formulas, fields, x={}, **tensors)


def by_elements(rows, cols, **fields):
    formulas = {
        "y": f"x[:, :{cols}] * gelu(x[:, {cols}:]) + b",
        "n": "(index(0) << index()) + (1 << q) + (-9 >> q)",
    }
    tensors = {"x": {"shape": [rows, 2 * cols]}, "b": {"shape": [rows, 1]}, "n": {"dtype": "i32"}}
    return fused([rows, cols], formulas, fields, q={"shape": [cols], "dtype": "u8"}, **tensors)


@pytest.mark.parametrize("make", [along_rows, by_elements])
def test_lines_of_any_width(worker, opencl, make):
    rows = 8 * opencl.limits.compute_units * 3 - 1
    cases = [make(rows, cols, data=data) for cols in WIDTHS for data in ("normal", "special")]
    assert failures(cases, run_cases(worker, opencl, cases)) == []


def test_odd_shapes(worker, opencl):
    assert failures(odd_cases(), run_cases(worker, opencl, odd_cases())) == []


def test_vectors_run_across_short_lines(worker, opencl):
    cases = [along_rows(1001, 7, dtype="f16"), by_elements(5501, 3, dtype="bf16")]
    assert all("BY_LANES" in generated_kernel(x, "opencl", "cpu").files["fused.c"] for x in cases)
    assert failures(cases, run_cases(worker, opencl, cases)) == []


def test_only_the_last_stages_terms_are_kept(worker, opencl):
    """The variance has already taken the mean that the formula names last."""
    text = "(var(exp(x), 1, True) + sum(x, 1, True)) * exp(x) - mean(exp(x), 1, True)"
    cases = [fused([5, 37], text, x={})]
    assert failures(cases, run_cases(worker, opencl, cases)) == []


def test_stores_pass_the_cache_only_where_lines_are_whole_vectors(worker, opencl):
    shapes = {"softmax": [2, 8, 4], "glu": [2, 8, 8], "groupnorm": [2, 64, 4]}
    streams = Choice(variant="cpu", config={"STREAM": True, "SHARES": 2, "AHEAD": 32768})
    for op, (*outer, vectors) in shapes.items():
        cases = [parse_case({"op": op, "shape": [*outer, 16 * vectors + more]}) for more in (0, 8)]
        tunings = {generated_kernel(cases[0], "opencl", "cpu").hash: streams}
        outcomes = run_cases(worker, opencl, cases, tunings=tunings)
        assert [(x.verdict, x.config["STREAM"]) for x in outcomes] == [
            ("pass", True),
            ("pass", False),
        ]


def test_no_access_leaves_a_tensor(worker, opencl):
    require("oclgrind")
    cases = [along_rows(5, 17), by_elements(5, 7, dtype="f16")]
    outcomes = run_cases(worker, opencl, cases, sanitize=True)
    assert [(x.verdict, x.notes, x.not_sanitized) for x in outcomes] == [("pass", [], None)] * 2
