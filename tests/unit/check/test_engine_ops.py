"""Ops that engines have beside the built-in ones, each over the small cases of its own suite."""

import json
import math

import numpy as np
import pytest

from opgauge.ops import parse_case
from opgauge.ops.inputs import generate
from opgauge.ops.op_file import read_op
from opgauge.suite import suites
from opgauge.tensor.dtypes import TYPES
from tests.support.host_memory import uncaught
from tests.support.numpy_kernels import F, load, store

INTEGER = {"shape": ["rows", 1], "dtype": "i32"}
TABLE = {"x": [50, "cols"], "i": {"shape": ["rows"], "dtype": "i32"}}


def op_of(formula, tensors):
    op = {"name": "own", "axes": ["rows", "cols"], "tensors": {"x": {}, **tensors}}
    return op | {"reference": {"y": formula}}


def passing(formula, tensors, fields=None, **kernels):
    def launched(kernel):
        def run(_, memory):
            inputs = {
                name: load(memory, name) if spec.is_float else memory[name]
                for name, spec in memory.specs.items()
                if spec.role == "input"
            }
            store(memory, "y", kernel(**inputs))

        return run

    op = read_op(json.dumps(op_of(formula, tensors)))
    cases = suites.expand("conformance", op, fields or {"dtype": "f32"}, builtin=False)
    small = [case for case in cases if math.prod(case.shape) < 6000]
    return uncaught(small, {name: launched(kernel) for name, kernel in kernels.items()})


def columns(x):
    return np.arange(x.shape[-1])


def softmax(x, lowest=-np.inf):
    terms = np.exp(x - x.max(-1, keepdims=True).clip(lowest))
    return terms / terms.sum(-1, keepdims=True)


def norm(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


def label_gradient(x, label):
    y = softmax(x)
    y[np.arange(len(x)), label[:, 0].astype(np.uint32)] -= 1
    return y


def attended(x, k, v, length, hidden=-np.inf):
    return softmax(np.where(np.arange(len(k)) < length, x @ k.T, hidden)) @ v


def rows_or_zeros(is_kept, rows):
    return np.where(is_kept[:, None], rows, 0)


# Each formula with its further tensors, a right kernel and a wrong one.
TWINS = {
    "softmax(x) - (index() == label)": (
        {"label": INTEGER},
        label_gradient,
        lambda x, label: label_gradient(x, label & 127),
    ),
    "where(label == -100, 0, take_along_axis(x, label))": (
        {"label": INTEGER},
        lambda x, label: np.where(label == -100, 0, np.take_along_axis(x, label.clip(0), -1)),
        lambda x, label: np.take_along_axis(x, label.clip(0), -1),
    ),
    "where((i[:, None] >= 200) & (i[:, None] < 250), x[i - 200], 0)": (
        TABLE,
        lambda x, i: rows_or_zeros((i >= 200) & (i < 250), x[(i - 200).clip(0, 49)]),
        lambda x, i: rows_or_zeros((i >= 200) & (i <= 250), x[(i - 200).clip(0, 49)]),
    ),
    "softmax(where(index() < length, x, -inf))": (
        {"length": INTEGER},
        lambda x, length: np.where(length, softmax(np.where(columns(x) < length, x, -np.inf)), 0),
        lambda x, length: softmax(np.where(columns(x) < length.clip(0, 128), x, -np.inf)),
    ),
    "softmax(where(keep, x, -inf))": (
        {"keep": {"dtype": "u8"}},
        lambda x, keep: softmax(np.where(keep == 1, x, -np.inf)),
        lambda x, keep: softmax(np.where(keep == 1, x, F(-1e4))),
    ),
    "x @ f32(w >> 28)": (
        {"w": {"shape": ["cols", 3], "dtype": "u32"}},
        lambda x, w: x @ (w >> 28).astype(F),
        lambda x, w: x @ (w.view(np.int32) >> 28).astype(F),
    ),
    "x @ f32(w)": (
        {"w": {"shape": ["cols", 3], "dtype": "u8"}},
        lambda x, w: x @ w.astype(F),
        lambda x, w: x @ w.view(np.int8).astype(F),
    ),
    "where((x > 0) & (x < 6), dy, 0)": (
        {"dy": {}},
        lambda x, dy: np.where((x > 0) & (x < 6), dy, 0),
        lambda x, dy: np.where((x > 0) & (x <= 6), dy, 0),
    ),
    "where(x > 0, x, x * slope)": (
        {"slope": ["cols"]},
        lambda x, slope: np.maximum(x, 0) + slope * np.minimum(x, 0),
        lambda x, slope: np.maximum(x, x * slope),
    ),
    "x / sqrt(sum(x * x, -1, True))": (
        {},
        lambda x: np.where(norm(x), x / norm(x), 0),
        lambda x: np.nan_to_num(x / norm(x)),
    ),
    "where(isnan(softmax(x)), 0, softmax(x)) + where(isnan(w / w), 0, 1)": (
        {"w": {"data": "integers"}},
        lambda x, w: np.nan_to_num(softmax(x)) + (w != 0),
        lambda x, w: np.nan_to_num(softmax(x)) + w / w,
    ),
    "x * minimum(1, 2 / sqrt(sum(x * x, -1, True)))": (
        {},
        lambda x: x * np.minimum(1, 2 / norm(x)),
        lambda x: x * np.minimum(norm(x), 2) / norm(x),
    ),
    "where(1 / w == inf, 0, 1 / w) * x": (
        {"w": {"data": "integers"}},
        lambda x, w: np.where(w, x / w, 0),
        lambda x, w: x / w,
    ),
    "i32(isinf(1 / w)) + i32(x > 0)": (
        {"w": {"data": "integers"}},
        lambda x, w: (w == 0) * 1 + (x > 0),
        lambda x, w: (x > 0) * 1,
    ),
    "where(any(keep, -1, True), softmax(where(keep, x, -inf)), 0)": (
        {"keep": {"dtype": "u8"}},
        lambda x, keep: np.where(keep.any(-1)[:, None], softmax(np.where(keep, x, -np.inf)), 0),
        lambda x, keep: softmax(np.where(keep, x, -np.inf)),
    ),
    "softmax(x * exp(t))": (
        {"t": [1]},
        lambda x, t: softmax(x * np.exp(t)),
        lambda x, t: softmax(x * np.exp(t), lowest=0),
    ),
    "softmax(x @ k.T / 8) @ v": (
        {"k": [9, "cols"], "v": [9, 4]},
        lambda x, k, v: softmax(x / 8 @ k.T) @ v,
        lambda x, k, v: softmax(x @ k.T / 8, lowest=F(-1e4)) @ v,
    ),
    "softmax(where(arange(9) < length, x @ k.T, -inf)) @ v": (
        {"k": [9, "cols"], "v": [9, 4], "length": INTEGER},
        lambda x, k, v, length: np.where(length, attended(x, k, v, length), 0),
        lambda x, k, v, length: attended(x, k, v, length, hidden=F(-1e4)),
    ),
    "silu(x @ w)": (
        {"w": ["cols", 3]},
        lambda x, w: (z := x @ w) / (1 + np.exp(-z)),
        lambda x, w: (z := x @ w) * np.exp(z) / (1 + np.exp(z)),
    ),
    "clip(x @ w, -500, 500)": (
        {"w": ["cols", 3]},
        lambda x, w: (x @ w).clip(-500, 500),
        lambda x, w: (x @ w).clip(None, 500),
    ),
    "where(isfinite(x), x, 0)": (
        {},
        lambda x: np.where(np.isfinite(x), x, 0),
        lambda x: np.where(np.isnan(x), 0, x),
    ),
    "f32(any(keep, -1))": (
        {"keep": {"dtype": "u8"}},
        lambda x, keep: keep.any(-1),
        lambda x, keep: keep[:, :32].any(-1),
    ),
    "f32(all(keep, -1))": (
        {"keep": {"dtype": "u8"}},
        lambda x, keep: keep.all(-1),
        lambda x, keep: keep[:, :32].all(-1),
    ),
    "(x - 1) / w": (
        {"w": {"data": "integers"}},
        lambda x, w: x * (1 / w) - 1 / w,
        lambda x, w: (x - 1) / np.abs(w),
    ),
    "max(x / 0.7 + noise, axis=-1)": (
        {"noise": {}},
        lambda x, noise: (x / F(0.7) + noise).max(-1),
        lambda x, noise: (x / F(0.7) + noise).max(-1).clip(-1e9),
    ),
    "(1 - t) * x + t * b": (
        {"t": {}, "b": {}},
        lambda x, b, t: x + t * (b - x),
        lambda x, b, t: x + t.astype(np.float16) * (b - x),
    ),
    "lerp(x, b, t)": (
        {"t": {}, "b": {}},
        lambda x, b, t: b - (b - x) * (1 - t),
        lambda x, b, t: b - (b - x) * (F(1.00001) - t),
    ),
    "0.9 * x + 0.1 * b": (
        {"b": {}},
        lambda x, b: b + F(0.9) * (x - b),
        lambda x, b: b + F(0.90001) * (x - b),
    ),
}


@pytest.mark.parametrize("formula", TWINS)
def test_the_right_kernel_passes_and_its_twin_does_not(formula):
    tensors, right, wrong = TWINS[formula]
    assert passing(formula, tensors, right=right, wrong=wrong) == ["right"]


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_narrow_arithmetic_does_not_hide_the_small_term_of_a_running_mean(dtype):
    def narrow(values):
        return values.astype(TYPES[dtype].numpy).astype(F)

    kernels = {
        "right": lambda x, g: x + narrow(narrow(F(0.001)) * (narrow(g * g) - x)),
        "wrong": lambda x, g: F(0.999) * x + F(0.002) * g * g,
    }
    fields = {"dtype": dtype, "arithmetic": "stored"}
    assert passing("0.999 * x + 0.001 * (g * g)", {"g": {}}, fields, **kernels) == ["right"]


@pytest.mark.parametrize(
    ("formula", "least", "largest"),
    [
        ("x[i + 2]", 0, 47),
        ("x[i - 1]", 1, 50),
        ("x[i[:, None] * 4 + arange(4)]", 0, 11),
        ("x[pages[i // 16] * 16 + i % 16]", 0, 63),
        ("x[i + i32(x[0, 0] * 0)]", 0, 49),
        ("x[i % 50]", 0, 200),
        ("x[where(i < 0, i + 50, i)]", -1, 49),
        ("where(i[:, None] < 50, x[i], 0)", 0, 50),
        ("x[i] * where(i[:, None] < 50, 1, 2)", 0, 49),
        ("where(index() < i[:, None], x[0], 0)", 0, 7),
        ("where(index() <= i[:, None], x[0], 0)", 0, 6),
    ],
)
@pytest.mark.parametrize("data", ["normal", "magnitudes"])
def test_an_index_or_a_length_takes_all_its_range_and_no_more(formula, least, largest, data):
    op = op_of(formula, TABLE | {"pages": {"shape": [4], "dtype": "i32"}})
    case = parse_case({"op_file": op, "shape": [99, 7], "data": data})
    values = generate(case, "i", case.tensor_specs()["i"], 0)
    assert (values.min(), values.max()) == (least, largest)


def test_a_length_that_is_declared_positive_is_never_0():
    op = op_of("where(index() < length, x, 0)", {"length": INTEGER | {"data": "positive"}})
    case = parse_case({"op_file": op, "shape": [99, 7]})
    assert set(generate(case, "length", case.tensor_specs()["length"], 0).flat) == {*range(1, 8)}
