"""Each element-wise operation in float64, with the error that it passes on and adds.

A function may be as wrong as the loosest of the OpenCL, Vulkan and CUDA specifications allows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.formula.estimate import (
    INTEGER_RANGES,
    TINY,
    ULP,
    Estimate,
    Kind,
    Terms,
    distance,
    inexact,
    rounded,
    settled,
    wrapped,
)
from opgauge.tensor.dtypes import NUMPY_TYPES
from opgauge.tensor.spec import Array

Function = Callable[..., Any]

# The relative step of each 16-bit type, and the step between its subnormals.
_STEPS = {"f16": (2.0**-10, 2.0**-24), "bf16": (2.0**-7, TINY)}


def apply(op: str, kind: Kind, operands: list[Estimate]) -> Estimate:
    """`kind` is that of the result. The operands already have the kinds that `op` takes."""
    if op == "where":
        return _where(*operands)
    if kind == "bool":
        return _TESTS[op](*operands)
    if kind == "f32":
        return settled(_FLOATS[op](*operands), operands)
    if op == "cast":
        return _to_integer(kind, *operands)
    function, passes_on = _INTEGERS[op]
    value = np.asarray(function(*(operand.value for operand in operands)))
    return wrapped(value, passes_on(*operands), kind)


def _spread(function: Function, x: Estimate, value: Array) -> Any:
    """How far a monotonic function can move while its argument stays within its error."""
    if x.is_exact:
        return 0.0
    below, above = function(x.value - x.error), function(x.value + x.error)
    spread = np.maximum(distance(below, value), distance(above, value))
    return np.where(np.isinf(x.error), np.inf, spread)


def _smooth(function: Function, ulps: float, absolute: float, x: Estimate) -> Estimate:
    value = function(x.value)
    return inexact(value, _spread(function, x, value), ulps, absolute)


def _stepped(function: Function, x: Estimate) -> Estimate:
    value = function(x.value)
    return Estimate(value, _spread(function, x, value))


def _exponential(function: Function, x: Estimate) -> Estimate:
    value = function(x.value)
    carried = 0.0 if x.is_exact else function(x.value + x.error) - value
    return inexact(value, carried, 3 + 2 * np.minimum(np.abs(x.value), 256))


def _periodic(function: Function, x: Estimate) -> Estimate:
    """Vulkan promises 2**-11 up to pi. Beyond that, reducing the argument costs its last bits."""
    return Estimate(function(x.value), x.error + 2.0**-11 + 2 * ULP * np.abs(x.value))


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and every command imports this module

    return erf(x)


def _terms(x: Estimate) -> Terms:
    return x.terms or Terms(1, np.abs(x.value), x.error)


def _add(a: Estimate, b: Estimate) -> Estimate:
    value, left, right = a.value + b.value, _terms(a), _terms(b)
    terms = Terms(left.count + right.count, left.mass + right.mass, left.error + right.error)
    error = terms.error + (terms.count - 1) * ULP * (terms.mass + terms.error)
    error = error + np.minimum(terms.mass, TINY)
    if terms.count == 2 and not np.all(terms.error):
        error = np.where(terms.error == 0, rounded(value, 0.0).error, error)
    return Estimate(value, error, terms)


def _product_error(a: Estimate, b: Estimate) -> Any:
    if a.is_exact:
        return 0.0 if b.is_exact else np.abs(a.value) * b.error
    return (np.abs(b.value) + b.error) * a.error + np.abs(a.value) * b.error


def _divide(a: Estimate, b: Estimate) -> Estimate:
    value = a.value / b.value
    least = np.maximum(np.abs(b.value) - b.error, 0.0)
    return inexact(value, (a.error + np.abs(value) * b.error) / least, 2.5)


def _power(a: Estimate, b: Estimate) -> Estimate:
    value = np.power(a.value, b.value)
    carried = _spread(lambda base: np.power(base, b.value), a, value)
    carried = carried + _spread(lambda exponent: np.power(a.value, exponent), b, value)
    # A negative power has a pole at zero, which the two ends of the base's range do not show.
    pole = (b.value < 0) & (a.error > np.abs(a.value))
    # Vulkan's pow is exp2(b * log2(a)), where log2 may be off by 2**-21; OpenCL allows 16.
    bits = np.nan_to_num(np.abs(b.value * np.log2(np.abs(a.value))), posinf=0.0)
    ulps = 16 + 5 * np.minimum(bits, 256) + 3 * np.minimum(np.abs(b.value), 1 / ULP)
    return inexact(value, np.where(pole, np.inf, carried), ulps)


def _extreme_error(function: Function, a: Estimate, b: Estimate) -> Any:
    if a.is_exact and b.is_exact:
        return 0.0
    value = function(a.value, b.value)
    below = function(a.value - a.error, b.value - b.error)
    above = function(a.value + a.error, b.value + b.error)
    return np.maximum(distance(below, value), distance(above, value))


def _extreme(function: Function, a: Estimate, b: Estimate) -> Estimate:
    return Estimate(function(a.value, b.value), _extreme_error(function, a, b))


def _narrow(dtype: str, x: Array) -> Array:
    return x.astype(np.float32).astype(NUMPY_TYPES[dtype]).astype(np.float64)


def _stored(dtype: str, x: Estimate) -> Estimate:
    """An output that another one reads: a kernel may use it as stored or unrounded."""
    relative, subnormal = _STEPS[dtype]
    return Estimate(x.value, x.error + relative / 2 * (np.abs(x.value) + x.error) + subnormal)


def _to_integer(kind: Kind, x: Estimate) -> Estimate:
    if x.value.dtype != np.float64:
        return wrapped(x.value, x.error, kind)
    whole = _stepped(np.trunc, x)
    lowest, highest = INTEGER_RANGES[kind]
    # The languages leave a float beyond the integer's range undefined.
    defined = (whole.value >= lowest) & (whole.value <= highest)
    return wrapped(np.where(defined, whole.value, 0), np.where(defined, whole.error, np.inf), kind)


def _where(condition: Estimate, a: Estimate, b: Estimate) -> Estimate:
    value = np.where(condition.value, a.value, b.value)
    error = np.where(condition.value, a.error, b.error)
    if not condition.is_exact:
        other = np.where(condition.value, b.error, a.error)
        jump = distance(a.value.astype(np.float64), b.value.astype(np.float64))
        error = np.where(condition.error > 0, np.maximum(error, jump + other), error)
    return Estimate(value, error)


def _compare(function: Function, a: Estimate, b: Estimate) -> Estimate:
    value, slack = function(a.value, b.value), a.error + b.error
    if not np.any(slack):
        return Estimate(value)
    undecided = (slack > 0) & (np.abs(a.value - b.value) <= slack) | np.isinf(slack)
    return Estimate(value, undecided.astype(np.float64))


def _logical(function: Function, *operands: Estimate) -> Estimate:
    """And and or are monotonic, so the outcome is open only if the two extremes differ."""
    least = function(*(x.value & (x.error == 0) for x in operands))
    most = function(*(x.value | (x.error > 0) for x in operands))
    return Estimate(function(*(x.value for x in operands)), (least != most).astype(np.float64))


def _classify(function: Function, x: Estimate) -> Estimate:
    return Estimate(function(x.value), np.isinf(x.error).astype(np.float64))


def _unknown_unless_exact(*operands: Estimate) -> Any:
    return np.where(sum(operand.error for operand in operands) > 0, np.inf, 0.0)


_FLOATS: dict[str, Callable[..., Estimate]] = {
    "cast": lambda x: rounded(x.value.astype(np.float64), x.error),
    "add": _add,
    "negative": lambda x: Estimate(-x.value, x.error, x.terms),
    "multiply": lambda a, b: rounded(a.value * b.value, _product_error(a, b)),
    "divide": _divide,
    "pow": _power,
    "abs": lambda x: Estimate(np.abs(x.value), x.error),
    "minimum": partial(_extreme, np.minimum),
    "maximum": partial(_extreme, np.maximum),
    "floor": partial(_stepped, np.floor),
    "ceil": partial(_stepped, np.ceil),
    "round": partial(_stepped, np.rint),
    "trunc": partial(_stepped, np.trunc),
    "sqrt": partial(_smooth, np.sqrt, 4.5, 0.0),
    "rsqrt": partial(_smooth, lambda x: 1 / np.sqrt(x), 2, 0.0),
    "exp": partial(_exponential, np.exp),
    "exp2": partial(_exponential, np.exp2),
    "log": partial(_smooth, np.log, 3, 2.0**-21),
    "log2": partial(_smooth, np.log2, 3, 2.0**-21),
    "sin": partial(_periodic, np.sin),
    "cos": partial(_periodic, np.cos),
    "atan": partial(_smooth, np.arctan, 4096, 0.0),
    # Vulkan builds tanh from exponentials and has no erf, so near zero both err absolutely.
    "tanh": partial(_smooth, np.tanh, 5, 4 * ULP),
    "erf": partial(_smooth, _erf, 16, 4 * ULP),
    **{dtype: partial(_stepped, partial(_narrow, dtype)) for dtype in _STEPS},
    **{f"stored_{dtype}": partial(_stored, dtype) for dtype in _STEPS},
}

_INTEGERS: dict[str, tuple[Function, Function]] = {
    "add": (np.add, lambda a, b: a.error + b.error),
    "negative": (np.negative, lambda x: x.error),
    "multiply": (np.multiply, _product_error),
    "abs": (np.abs, lambda x: x.error),
    "minimum": (np.minimum, partial(_extreme_error, np.minimum)),
    "maximum": (np.maximum, partial(_extreme_error, np.maximum)),
    "floor_divide": (np.floor_divide, _unknown_unless_exact),
    "remainder": (np.remainder, _unknown_unless_exact),
    "and": (np.bitwise_and, _unknown_unless_exact),
    "or": (np.bitwise_or, _unknown_unless_exact),
    "xor": (np.bitwise_xor, _unknown_unless_exact),
    "not": (np.invert, lambda x: x.error),
    "left_shift": (lambda a, b: a << (b & 31), _unknown_unless_exact),
    "right_shift": (lambda a, b: a >> (b & 31), _unknown_unless_exact),
}

_TESTS: dict[str, Callable[..., Estimate]] = {
    "less": partial(_compare, np.less),
    "less_equal": partial(_compare, np.less_equal),
    "equal": partial(_compare, np.equal),
    "and": partial(_logical, np.logical_and),
    "or": partial(_logical, np.logical_or),
    "xor": lambda a, b: Estimate(a.value ^ b.value, np.maximum(a.error, b.error)),
    "not": lambda x: Estimate(~x.value, x.error),
    "isnan": partial(_classify, np.isnan),
    "isinf": partial(_classify, np.isinf),
}
