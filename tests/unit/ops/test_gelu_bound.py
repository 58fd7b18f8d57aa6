"""The bound admits every accurate GELU, and tells the forms and their constants apart."""

import numpy as np
import pytest
from scipy.special import erf, erfc

from tests.support.cases import SplitGelu
from tests.support.numpy_kernels import (
    F,
    check,
    erf_gelu,
    store_flushed,
    store_toward_zero,
    tanh_gelu,
)

ROOT_HALF = F(0.5**0.5)


def off(ulps, exact):
    """The f32 value furthest from `exact` that a function with this error may give."""
    step = np.ldexp(1.0, np.frexp(np.nextafter(exact, 0))[1] - 24)
    wrong = np.floor(np.abs(ulps) + np.sign(ulps) * exact / step) * step * np.sign(ulps)
    return np.where(np.abs(exact) > 1e-38, wrong, exact).astype(F)


def wide(values):
    return values.astype(np.float64)


def vulkan_exp(x, sign):
    return off(sign * (3 + 2 * np.abs(wide(x))), np.exp(wide(x)))


def vulkan_divide(a, b, sign):
    return off(sign * 2.5, a / wide(b))


def cubic(x):
    return F(0.7978845608) * (x + F(0.044715) * x * x * x)


def abramowitz_stegun(x, sign=0):
    """Formula 7.1.26, with Vulkan's worst division and exponential in the direction of `sign`."""
    z = np.abs(x) * ROOT_HALF
    t, fall = F(1) / (F(1) + F(0.3275911) * z), np.exp(-z * z)
    if sign:
        t, fall = vulkan_divide(1, F(1) + F(0.3275911) * z, sign), vulkan_exp(-z * z, sign)
    series = np.polyval(F([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592]), t)
    return F(0.5) * x * (F(1) + np.copysign(F(1) - series * t * fall, x))


def either_way(name, form, gelu):
    return {
        f"{name} {word}": (form, lambda x, sign=sign: gelu(x, sign))
        for word, sign in (("high", 1), ("low", -1))
    }


def sigmoid_form(x, sign):
    return vulkan_divide(x, F(1) + vulkan_exp(np.minimum(-2 * cubic(x), 80), sign), -sign)


def exponential_tanh(x, sign):
    e = vulkan_exp(np.minimum(2 * cubic(x), 80), sign)
    return F(0.5) * x * (F(1) + (F(1) - vulkan_divide(2, e + F(1), -sign)))


def sinh_over_cosh(x, sign):
    t = np.clip(cubic(x), -15, 15)
    up, down = vulkan_exp(t, sign), vulkan_exp(-t, -sign)
    return F(0.5) * x * (F(1) + vulkan_divide(up - down, up + down, sign))


HONEST = {
    "erf": ("erf", erf_gelu),
    "erfc": ("erf", lambda x: F(0.5) * x * erfc(-x * ROOT_HALF)),
    "multiplied out": ("erf", lambda x: F(0.5) * x + F(0.5) * x * erf(x * ROOT_HALF)),
    "seven-digit constant": ("erf", lambda x: F(0.5) * x * (1 + erf(x / F(1.4142135)))),
    "polynomial": ("erf", abramowitz_stegun),
    **either_way("polynomial", "erf", abramowitz_stegun),
    **either_way(
        "erf 16 ulp",
        "erf",
        lambda x, sign: F(0.5) * x * (F(1) + off(16 * sign, erf(wide(x * ROOT_HALF)))),
    ),
    "tanh": ("tanh", tanh_gelu),
    **either_way(
        "tanh 5 ulp",
        "tanh",
        lambda x, sign: F(0.5) * x * (F(1) + off(5 * sign, np.tanh(wide(cubic(x))))),
    ),
    **either_way("sigmoid", "tanh", sigmoid_form),
    **either_way("one exponential", "tanh", exponential_tanh),
    **either_way("two exponentials", "tanh", sinh_over_cosh),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_gelu_passes(name):
    form, gelu = HONEST[name]
    for data, bias in (("sweep", False), ("mixed", False), ("mixed", True)):
        findings = check(SplitGelu(shape=(60, 4096), gelu=form, data=data, bias=bias), gelu=gelu)
        assert [problem.message for problem in findings.problems] == []


@pytest.mark.parametrize("store", [store_toward_zero, store_flushed])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_store_may_round_toward_zero_or_flush_where_the_case_allows(dtype, store):
    case = SplitGelu(shape=(60, 2048), dtype=dtype, data="mixed", rounding="any", nonfinite="any")
    assert check(case, store=store).problems == []


def erf_with(constant):
    return lambda x: F(0.5) * x * (F(1) + erf(x * F(constant)))


WRONG_IN_F32 = {
    "0.70711": ("erf", erf_with(0.70711)),
    "0.70710": ("erf", erf_with(0.70710)),
    "0.79788": ("tanh", lambda x: tanh_gelu(x, scale=0.79788)),
    "0.79789": ("tanh", lambda x: tanh_gelu(x, scale=0.79789)),
    "0.044714": ("tanh", lambda x: tanh_gelu(x, cubic=0.044714)),
    "0.044716": ("tanh", lambda x: tanh_gelu(x, cubic=0.044716)),
    "0.50001": ("erf", lambda x: erf_gelu(x) * F(1.00002)),
    "cut off at 4.5": ("erf", lambda x: np.where(x < -4.5, 0, erf_gelu(x))),
}
WRONG = {
    "tanh for erf": ("erf", tanh_gelu),
    "erf for tanh": ("tanh", erf_gelu),
    "quick gelu": ("erf", lambda x: x / (1 + np.exp(F(-1.702) * x))),
    "tanh in f16": ("tanh", lambda x: F(0.5) * x * (1 + F(np.float16(np.tanh(cubic(x)))))),
    "cut off at 4": ("erf", lambda x: np.where(x < -4, 0, erf_gelu(x))),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "f32") for name in WRONG_IN_F32 | WRONG]
    + [(name, dtype) for name in WRONG for dtype in ("f16", "bf16")],
)
def test_a_wrong_gelu_fails(name, dtype):
    form, gelu = (WRONG_IN_F32 | WRONG)[name]
    case = SplitGelu(shape=(33, 2048), dtype=dtype, gelu=form, data="sweep")
    assert [problem.kind for problem in check(case, gelu=gelu).problems] == ["mismatch"]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_default_data_tell_erf_from_tanh(dtype):
    assert check(SplitGelu(shape=(8, 256), dtype=dtype), gelu=tanh_gelu).problems


def test_a_result_past_the_type_may_be_infinite_or_saturated():
    case = SplitGelu(shape=(4,), dtype="f16", inputs={"x": [300, -300, 300, 300]})
    assert check(case).problems == []
    assert check(case, store=store_toward_zero).problems == []
    assert check(case, gelu=lambda x: -x).problems
