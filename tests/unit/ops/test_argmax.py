"""The rules for ties and NaN, and the bugs that the suite must find in each form."""

import itertools
from functools import partial

import numpy as np
import pytest

from opgauge.suite import suites
from tests.support.cases import ArgMax
from tests.support.host_memory import examine, uncaught
from tests.support.numpy_kernels import F, load


def accepted(row, **fields):
    """Every index that passes for this row, among those in range and just outside."""
    case = ArgMax(shape=(1, len(row)), inputs={"x": [row]}, **fields)
    return [
        index
        for index in range(-1, len(row) + 1)
        if not examine(case, lambda memory, index=index: memory["y"].fill(index)).problems
    ]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("row", "fields", "indices"),
    [
        ([0, 1, 1, "nan"], {}, [1]),
        ([0, 1, 1, "nan"], {"ties": "any"}, [1, 2]),
        ([0, 1, 1, "nan"], {"nan": "propagate"}, [3]),
        (["nan", 2, -3, -3], {"mode": "min"}, [2]),
        (["inf", "nan", "nan"], {"nan": "propagate"}, [1]),
        (["-inf", "nan", "nan"], {"nan": "propagate", "mode": "min", "ties": "any"}, [1, 2]),
        ([0, 1, 1, "nan"], {"ties": "last"}, [2]),
        (["nan", 1, "nan"], {"ties": "last", "nan": "propagate"}, [2]),
        ([0, 1, "nan"], {"nan": "any"}, [0, 1, 2]),
        ([0, 1, 1], {"nan": "any"}, [1]),
        (["nan", "nan"], {}, [0]),
        (["nan", "nan"], {"ties": "any"}, [0]),
        (["nan", "-inf", "-inf"], {}, [1]),
        (["nan", "inf"], {"mode": "min"}, [1]),
        ([-1, -0.0, 0.0], {}, [1]),
        ([1, 0.0, -0.0], {"mode": "min", "ties": "any"}, [1, 2]),
    ],
)
def test_the_indices_that_pass(row, fields, indices, dtype):
    assert accepted(row, dtype=dtype, **fields) == indices


def test_a_device_may_flush_denormals_before_it_compares():
    assert accepted([-1, 0, 1e-40, 0]) == [1, 2]


def test_values_tie_as_stored():
    assert accepted([1, 1.0001], dtype="f16") == [0]


def test_expected_indices_replace_the_reference():
    assert accepted([5, 1, 1], expected={"y": [1]}) == [1]
    assert accepted([5, 1, 1], expected={"y": [1]}, ties="any") == [1]
    assert accepted([5, 1, 5], expected={"y": [2]}, ties="any") == [0, 2]


def first_best(x):
    return (x == np.fmax.reduce(x, axis=1, keepdims=True)).argmax(axis=1)


def without(columns):
    def search(x):
        x = x.copy()
        x[:, columns(x.shape[1])] = np.nan
        return first_best(x)

    return search


def in_lanes(x, lanes=64):
    """Each lane is searched well, but of equal lanes the lowest wins."""
    order = np.argsort(np.arange(x.shape[1]) % lanes, kind="stable")
    return order[first_best(x[:, order])]


BUGS = {
    "last column left out": without(lambda cols: cols - 1),
    "first column left out": without(lambda cols: 0),
    "tail left out": without(lambda cols: np.s_[cols & ~3 :]),
    "one lane of 32 left out": without(lambda cols: np.s_[19::32]),
    "last of equals": lambda x: x.shape[1] - 1 - first_best(x[:, ::-1]),
    "lowest lane of equals": in_lanes,
    "starts from 0": lambda x: first_best(np.fmax(x, 0)),
    "starts from -10,000": lambda x: first_best(np.fmax(x, -1e4)),
    "compares sizes": lambda x: first_best(np.abs(x)),
    "NaN as -inf": lambda x: first_best(np.where(np.isnan(x), -np.inf, x)),
    "NaN wins": lambda x: x.argmax(axis=1),
    "infinity as NaN": lambda x: first_best(np.where(np.isinf(x), np.nan, x)),
    "+0 above -0": lambda x: first_best(np.where((x == 0) & np.signbit(x), F(-1e-45), x)),
    "index in f16": lambda x: np.minimum(first_best(x), 65504).astype(np.float16),
    "index in 16 bits": lambda x: first_best(x) & 0xFFFF,
}


@pytest.mark.parametrize(
    ("dtype", "mode", "strided"),
    [*itertools.product(("f32", "f16", "bf16"), ("max", "min"), [False]), ("f16", "max", True)],
)
def test_the_suite_catches_each_bug_in_a_kernel_of_one_form(dtype, mode, strided):
    cases = [
        case
        for case in suites.expand("conformance", "argmax")
        if (case.dtype, case.mode, case.variables()["inner"] > 1) == (dtype, mode, strided)
        if (case.nan, case.ties, case.layout) == ("skip", "first", "plain")
    ]

    def kernel(search, case, memory):
        x = load(memory, "x").reshape(case.computation.data.folded("x")) * F(
            1 if mode == "max" else -1
        )
        memory["y"].reshape(len(x), -1)[...] = search(x)

    assert uncaught(cases, {bug: partial(kernel, search) for bug, search in BUGS.items()}) == []
