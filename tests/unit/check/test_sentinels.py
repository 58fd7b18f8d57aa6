"""A finite number that stands for minus infinity shows, and no way to fold a scale is blamed."""

import itertools
from functools import partial

import numpy as np
import pytest

from opgauge.check.further_runs import further_cases
from tests.support.fused import fused
from tests.support.numpy_kernels import F
from tests.unit.check.test_usual_kernels import LOG2_E, is_blamed, largest, own, total

LOWEST = np.finfo(F).min


def fma(a, b, c):
    return (a.astype(float) * float(b) + c).astype(F)


def plain(raw, top, scale):
    return np.exp(raw * scale - top * scale)


# Each gives the exponentials of unscaled scores, less their maximum.
EXPONENTIALS = {
    "plain": plain,
    "contracted": lambda raw, top, scale: np.exp(fma(raw, scale, -top * scale)),
    "scaled last": lambda raw, top, scale: np.exp((raw - top) * scale),
    "folded": lambda raw, top, scale: np.exp2(fma(raw, scale * LOG2_E, -top * (scale * LOG2_E))),
    "folded late": lambda raw, top, scale: np.exp2(fma(raw * scale, LOG2_E, -top * scale * LOG2_E)),
}


def online(raw, scale, causal, terms=plain, start=-np.inf, hidden=-np.inf):
    """The sum is taken over two halves of a row, each with its own maximum."""
    if causal:
        raw = np.where(np.tri(*raw.shape[-2:], np.diff(raw.shape[-2:])[0], bool), raw, F(hidden))
    halves = np.array_split(raw, 2, -1)
    tops = [np.maximum(largest(half), F(max(start, LOWEST / 2))) for half in halves]
    top = np.maximum(*tops)
    sums = [
        total(terms(half, own_top, scale)) * np.exp((own_top - top) * scale)
        for half, own_top in zip(halves, tops, strict=True)
    ]
    return terms(raw, top, scale) / np.maximum(sum(sums), F(1e-37))


def through_logarithm(raw, scale, causal):
    seen = np.tri(*raw.shape[-2:], np.diff(raw.shape[-2:])[0], bool) | (not causal)
    x = np.where(seen, raw * scale, -np.inf)
    return np.exp(x - (largest(x) + np.log(total(np.exp(x - largest(x))))))


def softmax_is_blamed(fields, weigh, **style):
    fields = {"op": "softmax", "shape": [19, 37], "data": "far_below"} | fields
    scale, causal = F(fields.get("scale", 1)), fields.get("causal")
    return is_blamed(fields, lambda x: weigh(x, scale, causal, **style))


def attention_is_blamed(fields, weigh, dim=64, keys=37, **style):
    fields = {"op": "attention", "shape": [1, 2, 19, keys, dim], "data": "far_below"} | fields
    scale, causal = F(dim**-0.5), fields.get("causal")
    return is_blamed(fields, lambda q, k, v: weigh(q @ k.mT, scale, causal, **style) @ v)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("way", [*EXPONENTIALS, "logarithm"])
def test_right_kernels_are_not_blamed(way, dtype):
    weigh = partial(online, terms=EXPONENTIALS[way]) if way in EXPONENTIALS else through_logarithm
    fields = {"dtype": dtype, "causal": True}
    for scale in (1.0, 0.125, 0.1):
        assert not softmax_is_blamed(fields | {"scale": scale}, weigh)
    for dim in (64, 80):
        assert not attention_is_blamed(fields, weigh, dim)
    assert not attention_is_blamed(fields | {"arithmetic": "stored"}, weigh)
    for dim, keys in itertools.product((64, 80), (37, 38, 39, 40)):
        assert not attention_is_blamed(fields | {"data": "farthest"}, weigh, dim, keys)


@pytest.mark.parametrize("use", ["start", "hidden"])
@pytest.mark.parametrize("sentinel", [-1e4, -65504, -1e9, -1e30])
def test_a_sentinel_shows(use, sentinel):
    bug, causal = {use: sentinel}, {"causal": True}
    assert softmax_is_blamed(causal, online, **bug)
    assert softmax_is_blamed(causal | {"dtype": "bf16", "scale": 0.125}, online, **bug)
    assert attention_is_blamed(causal, online, **bug)
    assert attention_is_blamed(causal | {"dtype": "bf16", "arithmetic": "stored"}, online, **bug)
    assert softmax_is_blamed(causal | {"scale": 0.1}, online, **bug)
    assert attention_is_blamed(
        causal | {"dtype": "bf16", "arithmetic": "stored"}, online, 80, **bug
    )
    if sentinel > -1e9:
        assert attention_is_blamed(causal | {"dtype": "f16"}, online, 80, **bug)


@pytest.mark.parametrize("use", ["start", "hidden"])
@pytest.mark.parametrize(
    ("way", "dim", "keys", "score", "dtypes"),
    [
        ("plain", 64, 37, -1e10, {}),
        ("plain", 8, 38, -1e9, {}),
        ("folded", 128, 39, -1e9, {}),
        ("folded", 80, 38, -1e30, {"q": "f32"}),
    ],
)
def test_a_sentinel_shows_with_f16_keys(way, dim, keys, score, dtypes, use):
    fields = {"causal": True, "dtype": "f16", "dtypes": dtypes, "data": "farthest"}
    weigh = partial(online, terms=EXPONENTIALS[way])
    assert not attention_is_blamed(fields, weigh, dim, keys)
    bug = {use: score * dim**0.5}
    assert attention_is_blamed(fields, weigh, dim, keys, **bug)
    assert attention_is_blamed(fields | {"arithmetic": "stored"}, weigh, dim, keys, **bug)


@pytest.mark.parametrize("data", ["lowest_in_f16", "farthest", "far_below"])
@pytest.mark.parametrize("dim", [1, 4, 8, 16, 24, 64, 80])
def test_scores_that_overflow_f16_are_no_sentinel(dim, data):
    def kernel(q, k, v, mask, start):
        scores = (q @ k.mT * F(dim**-0.5) + mask).astype(np.float16).astype(F)
        terms = np.exp(scores - np.maximum(largest(scores), start))
        return terms / total(terms) @ v

    fields = {"op": "attention", "dtype": "f16", "arithmetic": "stored", "mask": True, "data": data}
    for keys in (37, 38):
        case = fields | {"shape": [1, 2, 19, keys, dim]}
        assert not is_blamed(case, kernel, start=-np.inf)
        if data == "lowest_in_f16" and dim >= 64:
            assert is_blamed(case, kernel, start=F(-1e4))


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("logsumexp(x, -1)", lambda x, top: top + np.log(total(np.exp(x - top)))),
        ("log_softmax(x)", lambda x, top: x - top - np.log(total(np.exp(x - top)))),
        ("softmax(x)", lambda x, top: np.exp(x - top) / total(np.exp(x - top))),
    ],
)
def test_a_sentinel_shows_in_an_op_of_one_s_own(formula, kernel):
    fields = own(formula) | {"shape": [19, 37], "data": "far_below"}
    assert not is_blamed(fields, lambda x: kernel(x, np.maximum(largest(x), LOWEST)))
    assert is_blamed(fields, lambda x: kernel(x, np.maximum(largest(x), F(-1e30))))


def test_a_sentinel_shows_in_a_plain_maximum():
    fields = own("max(x, axis=-1)") | {"shape": [19, 37]}
    assert not is_blamed(fields, lambda x: np.maximum(largest(x), LOWEST))
    assert is_blamed(fields, lambda x: np.maximum(largest(x), F(-1e30)))


def test_what_overflows_beside_a_softmax_is_not_blamed():
    fields = own("softmax(x) * (x * x)") | {"shape": [19, 37], "data": "far_below"}
    assert not is_blamed(fields, lambda x: online(x, F(1), False) * (x * x))


def test_a_fused_case_is_also_run_on_the_patterns_that_mixed_leaves_out():
    for formula, pattern in (("softmax(x * 0.5)", "far_below"), ("x @ w", "lone_nans")):
        case = fused([8, 8], formula, x={}, w={})
        assert pattern in {each.data for each in further_cases(case, is_own=True)}
