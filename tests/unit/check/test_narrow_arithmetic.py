"""Kernels that keep every value in f16, as `arithmetic = "stored"` allows."""

import numpy as np
import pytest

from tests.support.numpy_kernels import F
from tests.support.own_ops import blaming, is_blamed, largest, own, total

STORED = {"dtype": "f16", "arithmetic": "stored"}


def nearest(x):
    return np.asarray(x, F).astype(np.float16).astype(F)


def cut(x):
    kept = np.array(x, np.float16)
    kept.view(np.uint16)[...] -= np.abs(kept.astype(F)) > np.abs(x)
    return kept.astype(F)


def divided(shifted, extra):
    terms = cut(np.exp(shifted))
    return cut(terms / cut(total(terms) + F(extra)))


def by_its_reciprocal(shifted, extra):
    terms = cut(np.exp2(cut(shifted * cut(1.442695))))
    return cut(terms * cut(1 / cut(total(np.exp(shifted)) + F(extra))))


def by_its_logarithm(shifted, extra):
    whole = cut(total(cut(np.exp(shifted))) + F(extra))
    return cut(np.exp(cut(shifted - cut(np.log(whole)))))


@pytest.mark.parametrize("form", [divided, by_its_reciprocal, by_its_logarithm])
@pytest.mark.parametrize("cols", [2, 37, 1000])
def test_an_eps_in_a_softmax_shows_although_every_step_truncates(form, cols):
    def kernel(x, extra):
        return form(cut(x - largest(x)), extra)

    fields = {"op": "softmax", "shape": [43, cols], "rounding": "any"} | STORED
    assert blaming(fields, kernel, extra=0) == []
    assert "peak" in blaming(fields, kernel, extra=0.01)


BLENDS = [
    lambda x, b, t: nearest(nearest(1 - t) * x) + nearest(t * b),
    lambda x, b, t: x + nearest(t * nearest(b - x)),
    lambda x, b, t: b - nearest(nearest(1 - t) * nearest(b - x)),
]


@pytest.mark.parametrize("formula", ["(1 - t) * x + t * b", "lerp(x, b, t)"])
@pytest.mark.parametrize("kernel", BLENDS)
def test_a_blend_may_overflow_in_any_of_its_forms_only_if_f16_is_declared(formula, kernel):
    fields = own(formula, b={}, t={}) | STORED | {"shape": [43, 64]}
    assert blaming(fields, kernel) == []
    assert is_blamed(fields | {"data": "magnitudes"}, lambda **x: kernel(**x).clip(-3e4, 3e4))


def test_a_difference_that_overflows_is_blamed_in_f32_arithmetic():
    fields = own("(1 - t) * x + t * b", b={}, t={}) | {"shape": [1, 2], "dtype": "f16"}
    fields |= {"inputs": {"x": [[-40_000, 1]], "b": [[40_000, 2]], "t": [[0.5, 0.5]]}}
    assert is_blamed(fields, BLENDS[1])
    assert not is_blamed(fields | STORED, BLENDS[1])
