"""The bound admits every honest way to normalise a row, and little else."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from opgauge.suite import suites
from tests.support.cases import LayerNorm, cols_of
from tests.support.host_memory import VULKAN, uncaught
from tests.support.numpy_kernels import (
    F,
    check,
    divided,
    layernorm,
    serial_mean,
    store,
    store_flushed,
    store_toward_zero,
    two_pass,
)

DTYPES = ("f32", "f16", "bf16")
ULP = F(2**-23)


def tree_mean(values):
    cols = values.shape[1]
    while (width := values.shape[1]) > 1:
        values = np.pad(values, ((0, 0), (0, width % 2), (0, 0)))
        values = values[:, ::2] + values[:, 1::2]
    return values * (F(1) / F(cols))


def with_mean(average):
    return lambda x: (mean := average(x), average((x - mean) ** 2))


def welford_lanes(x, lanes):
    count, mean, squares = np.zeros((3, len(x), lanes, x.shape[2]), F)
    for start in range(0, x.shape[1], lanes):
        part = x[:, start : start + lanes]
        busy = np.s_[:, : part.shape[1]]
        count[busy] += 1
        step = part - mean[busy]
        mean[busy] += step / count[busy]
        squares[busy] += step * (part - mean[busy])
    return count, mean, squares


def welford(x, lanes=1):
    """Welford's update in each lane, then Chan's merge of the lanes."""
    count, mean, squares = welford_lanes(x, lanes)
    while count.shape[1] > 1:
        (a, b), (mean_a, mean_b), (left, right) = (
            np.split(v, 2, 1) for v in (count, mean, squares)
        )
        count, step = a + b, mean_b - mean_a
        share = b / np.maximum(count, 1)
        mean, squares = mean_a + step * share, left + right + step * step * a * share
    return mean, squares / count


def corrected(x):
    mean = tree_mean(x)
    rest = tree_mean(x - mean)
    return mean + rest, np.maximum(tree_mean((x - mean) ** 2) - rest * rest, 0)


def shifted(x):
    rest = x - x[:, :1]
    mean = tree_mean(rest)
    return x[:, :1] + mean, np.maximum(tree_mean(rest * rest) - mean * mean, 0)


def folded(x, mean, variance, eps, gamma, beta):
    slope = gamma / np.sqrt(variance + eps)
    return x * slope + (beta - mean * slope)


def scaled_by(factor):
    def finish(x, mean, variance, eps, gamma, beta):
        return (x - mean) * (F(factor) / np.sqrt(variance + eps)) * gamma + beta

    return finish


HONEST = {
    "left to right": {},
    "tree": {"moments": with_mean(tree_mean)},
    "largest first": {"moments": with_mean(lambda v: serial_mean(np.sort(v, axis=1)[:, ::-1]))},
    "divided before the sum": {
        "moments": with_mean(lambda v: np.cumsum(v * F(1 / v.shape[1]), 1, F)[:, -1:])
    },
    "corrected two-pass": {"moments": corrected},
    "one pass, shifted by the first element": {"moments": shifted},
    "welford": {"moments": welford},
    "welford in 32 lanes": {"moments": lambda x: welford(x, 32)},
    "mean folded into beta": {"finish": folded},
    "pow 16 ulp high": {"finish": scaled_by(1 + 15 * ULP)},
    "pow 16 ulp low": {"finish": scaled_by(1 - 15 * ULP)},
    "stores flushed, on Vulkan": {"store": store_flushed, "promises": VULKAN},
}


def failures(cases, **style):
    findings = ((case, check(case, **style).problems) for case in cases)
    return [f"{case.title()}: {problems[0].message}" for case, problems in findings if problems]


@pytest.mark.parametrize("style", HONEST)
def test_an_honest_kernel_passes_on_every_pattern(style):
    cases = [
        LayerNorm(shape=(rows, cols), dtype=dtype, data="mixed", eps=eps, seed=cols)
        for rows, cols in ((2100, 1), (2100, 2), (2100, 3), (700, 16), (210, 129), (42, 1027))
        for dtype in DTYPES
        for eps in (1e-5, 1e-12)
    ]
    assert failures([*cases, LayerNorm(shape=(35, 8200), data="mixed")], **HONEST[style]) == []


@pytest.mark.parametrize("rounding", [store, store_toward_zero, store_flushed])
@pytest.mark.parametrize("reread", [(), ("finish",), ("moments",), ("moments", "finish")])
def test_the_sum_may_be_normalised_as_stored_or_unrounded(reread, rounding):
    cases = [
        LayerNorm(shape=(350, cols), dtype=dtype, data="mixed", residual=True, rms=rms, eps=1e-12)
        for cols in (2, 5, 64)
        for dtype in DTYPES
        for rms in (False, True)
    ]
    if rounding is not store:
        cases = [case.model_copy(update={"rounding": "any", "nonfinite": "any"}) for case in cases]
    assert failures(cases, reread=reread, store=rounding) == []


@pytest.mark.parametrize("style", ["left to right", "welford", "welford in 32 lanes"])
def test_rows_that_differ_by_a_few_ulp_blame_no_honest_kernel(style):
    rng = np.random.default_rng(0)
    cases = [
        LayerNorm(
            shape=(200, cols), inputs={"x": 2.0**26 + 8.0 * rng.integers(0, top, (200, cols))}
        )
        for cols in (2, 3, 5, 40)
        for top in (2, 4, 16)
    ]
    assert failures(cases, **HONEST[style]) == []


def test_the_worst_order_comes_close_to_the_bound():
    """Each small element is just under half an ulp of the sum, so each addition loses it."""
    case = LayerNorm(
        shape=(4096,), rms=True, affine=False, inputs={"x": [1] + [2.44e-4] * 4095}, eps=0
    )
    assert 0.9 < check(case).bound_used <= 1


def one_pass(x):
    mean = tree_mean(x)
    return mean, np.maximum(tree_mean(x * x) - mean * mean, 0)


def rounded_to(numpy_type, values):
    return values.astype(numpy_type).astype(F)


def without_column(column):
    def moments(x):
        x = x.copy()
        x[:, column(x.shape[1])] = 0
        return two_pass(x)

    return moments


WRONG = {
    "one-pass variance": {"moments": one_pass},
    "mean kept in bf16": {
        "moments": lambda x: (rounded_to(ml_dtypes.bfloat16, tree_mean(x)), two_pass(x)[1])
    },
    "variance kept in f16": {
        "moments": lambda x: (tree_mean(x), rounded_to(np.float16, two_pass(x)[1]))
    },
    "statistics of the first half": {"moments": lambda x: two_pass(x[:, : -(-x.shape[1] // 2)])},
    "statistics of the row before": {"moments": lambda x: two_pass(np.roll(x, 1, axis=0))},
    "last column left out": {"moments": without_column(lambda cols: cols - 1)},
    "first column left out": {"moments": without_column(lambda cols: 0)},
    "eps as a floor": {
        "finish": lambda x, m, v, eps, g, b: divided(x, m, np.maximum(v, eps), F(0), g, b)
    },
    "eps twice": {"finish": lambda x, m, v, eps, g, b: divided(x, m, v, 2 * eps, g, b)},
    "beta before gamma": {"finish": lambda x, m, v, eps, g, b: divided(x, m, v, eps, g, g * b)},
    "gamma without its sign": {
        "finish": lambda x, m, v, eps, g, b: divided(x, m, v, eps, abs(g), b)
    },
}
PATHS = {
    "narrow": lambda case: cols_of(case) <= 128,
    "wide": lambda case: cols_of(case) > 1024,
    "aligned": lambda case: cols_of(case) % 64 == 0,
    "odd": lambda case: cols_of(case) % 2,
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_suite_catches_a_bug_that_lives_in_one_path(dtype, path):
    cases = [
        case
        for case in suites.expand("conformance", "layernorm")
        if case.dtype == dtype and PATHS[path](case)
        if case.affine and not (case.rms or case.residual) and case.layout == "plain"
    ]
    assert uncaught(cases, {bug: partial(layernorm, **style) for bug, style in WRONG.items()}) == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_suite_catches_a_mean_that_loses_a_little_of_a_very_wide_row(dtype):
    def mean_up_to(stop):
        def moments(x):
            mean = x[:, : stop(x.shape[1])].sum(axis=1, keepdims=True) / F(x.shape[1])
            return mean, tree_mean((x - mean) ** 2)

        return partial(layernorm, moments=moments)

    suite = suites.expand("conformance", "layernorm")
    cases = [
        case for case in suite if case.dtype == dtype and cols_of(case) > 20_000 and not case.rms
    ]
    bugs = {"tail": mean_up_to(lambda cols: cols & ~3), "16 bits": mean_up_to(lambda _: 1 << 16)}
    assert uncaught(cases, bugs) == []


@pytest.mark.parametrize("cols", [8, 768])
def test_a_scale_wrong_in_the_fifth_digit_fails_in_f32(cols):
    assert check(LayerNorm(shape=(16, cols)), finish=scaled_by(1.0001)).problems


def test_the_default_data_expose_missing_statistics_in_a_very_wide_row():
    assert check(LayerNorm(shape=(2, 1 << 20)), moments=lambda x: (F(0), F(1))).problems


def test_where_f32_has_no_answer_any_value_passes_and_the_result_says_so():
    case = LayerNorm(shape=(2, 2), affine=False, inputs={"x": [[1e30, -1e30], [1, 2]]})
    findings = check(case)
    assert findings.problems == []
    assert "2 of 4 elements" in findings.notes[0]


@pytest.mark.parametrize("rms", [False, True])
def test_a_nan_spoils_its_own_row_only(rms):
    case = LayerNorm(shape=(2, 3), rms=rms, inputs={"x": [[1, "nan", 3], [1, 2, 4]]})
    assert check(case).problems == []
    assert check(case, store=lambda memory, name, y: store(memory, name, np.nan_to_num(y))).problems
    assert check(case, store=lambda memory, name, y: store(memory, name, y + 0 * y.sum())).problems
