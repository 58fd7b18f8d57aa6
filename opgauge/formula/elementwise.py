"""Each element-wise operation in float64, with the error that it passes on and adds.

A function may be as wrong as the loosest of the OpenCL, Vulkan and CUDA specifications allows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.formula.arithmetic import TINY, ULP, Arithmetic
from opgauge.formula.estimate import (
    Estimate,
    Kind,
    Terms,
    distance,
    inexact,
    narrowed,
    rounded,
    settled,
    wrapped,
)
from opgauge.tensor.dtypes import F32, TYPES
from opgauge.tensor.spec import Array

Function = Callable[..., Any]

# What an operation costs in a narrow type, in roundings. A function that is not named costs 2 ulp.
_NARROW_ROUNDINGS = {"cast": 1, "add": 1, "multiply": 1, "gelu": 1, "gelu_tanh": 1}
_LOSSLESS = ("negative", "abs", "minimum", "maximum", "floor", "ceil", "round", "trunc", "stored")
_BASIC = (*_LOSSLESS, "cast", "add", "multiply")
# Whether these give an infinity, and which, or a NaN, turns on the sign of an operand near 0.
_MIND_SIGNS = ("multiply", "divide", "pow", "sqrt", "rsqrt", "log", "log2")
# The steepest that a GELU gets.
_GELU_SLOPE = 1.13


def apply(
    op: str, kind: Kind, operands: list[Estimate], arithmetic: Arithmetic, dtype: str | None = None
) -> Estimate:
    """`kind` is that of the result. The operands already have the kinds that `op` takes. `dtype`
    is the storage type of a conversion."""
    if op == "where":
        return _where(*operands)
    if kind == "bool":
        return _TESTS[op](*operands)
    if kind == "f32":
        return _float(op, operands, arithmetic, dtype)
    if op == "cast":
        return _to_integer(dtype or kind, *operands)
    function, passes_on = _INTEGERS[op]
    value = np.asarray(function(*(operand.value for operand in operands)))
    return wrapped(value, passes_on(*operands), kind)


def _float(
    op: str, operands: list[Estimate], arithmetic: Arithmetic, dtype: str | None
) -> Estimate:
    if dtype:
        result = (_stored if op == "stored" else _converted)(dtype, arithmetic, *operands)
    elif op in _BY_ARITHMETIC:
        result = _BY_ARITHMETIC[op](arithmetic, *operands)
    else:
        result = _FLOATS[op](*operands)
    if arithmetic.extra_ulps and op not in _BASIC:
        result.error = result.error + arithmetic.extra_ulps * ULP * result.size
    if op in _FLOORS and any(x.least is not None for x in operands[: 1 if op == "divide" else 2]):
        is_positive = np.all(np.broadcast_arrays(*(x.low >= 0 for x in operands)), axis=0)
        least = np.maximum(_FLOORS[op](*operands) * (1 - 5 * ULP) - TINY, 0)
        result.least = np.where(is_positive, least, -np.inf)
    result = settled(result, operands, op in _MIND_SIGNS)
    # A shader may square by `pow`.
    is_function = op not in _BASIC or (op == "multiply" and operands[0] is operands[1])
    if is_function and not arithmetic.functions_keep_nans:
        result.error = np.where(np.isnan(result.value), np.inf, result.error)
    if arithmetic.kept_in and op not in _LOSSLESS:
        return narrowed(result, arithmetic, _narrow_roundings(op, operands[0], arithmetic))
    return result


def _narrow_roundings(op: str, x: Estimate, arithmetic: Arithmetic) -> Any:
    """Where a rounding may cost a whole ulp, four are more than the specifications allow these two
    in f16: a division 2.5 ulp, and an exponential 2 and the two roundings of `x log2(e)`."""
    roundings = _NARROW_ROUNDINGS.get(op, 4)
    if op not in ("divide", "exp", "exp2") or not arithmetic.truncated.issuperset(
        arithmetic.kept_in
    ):
        return roundings
    return 2.5 if op == "divide" else np.fmin(2 + 2 * x.size, roundings)


def _spread(function: Function, x: Estimate, value: Array) -> Any:
    """How far a monotonic function can move while its argument stays within its error."""
    if x.is_exact:
        return 0.0
    below, above = function(x.low), function(x.high)
    spread = np.maximum(distance(below, value), distance(above, value))
    return np.where(np.isinf(x.error), np.inf, spread)


def _smooth(function: Function, ulps: Any, absolute: float, x: Estimate) -> Estimate:
    value = function(x.value)
    return inexact(value, _spread(function, x, value) + absolute, ulps)


def _stepped(function: Function, x: Estimate) -> Estimate:
    value = function(x.value)
    return Estimate(value, _spread(function, x, value))


def _exponential(function: Function, x: Estimate) -> Estimate:
    value = function(x.value)
    # A kernel may scale each term of the argument by log2(e), which rounds it, before it adds them.
    doubt = x.error + ULP * np.fmin(x.terms.mass, F32.largest) if x.terms else x.error
    carried = function(x.value + doubt) - value if x.terms or not x.is_exact else 0.0
    return inexact(value, carried, 3 + 2 * np.minimum(x.size, 256))


def _periodic(function: Function, x: Estimate) -> Estimate:
    """Vulkan promises 2**-11 up to pi. Beyond that, reducing the argument costs its last bits."""
    return Estimate(function(x.value), x.error + 2.0**-11 + 2 * ULP * x.size)


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and every command imports this module

    return erf(x)


def _gelu(arithmetic: Arithmetic, x: Estimate) -> Estimate:
    from scipy.special import ndtr

    # OpenCL allows erf 16 ulp, which is 8 roundings after halving, and its argument adds one. A
    # polynomial in 1 / (1 + p x), where a language has no erf, magnifies its division near 0.
    return _gated(arithmetic, x, ndtr(x.value), np.fmax(20 - 13 * x.size, 9))


def _gelu_tanh(arithmetic: Arithmetic, x: Estimate) -> Estimate:
    t = x.value * (0.7978845608028654 + 0.7978845608028654 * 0.044715 * x.value**2)
    gate = 1 / (1 + np.exp(-2 * t))
    # tanh may be off by 5 ulp, or be a quotient of exponentials that Vulkan allows 3 + 2|2t| ulp.
    # Their error, and that of t, reach the gate through its slope.
    size = np.minimum(np.abs(t), 100)
    roundings = 3.5 + gate * (1 - gate) * (6 + 18 * size)
    if "f32" in arithmetic.truncated:
        roundings += np.abs(gate - 0.5) * _quotient_ulps(size)
    return _gated(arithmetic, x, gate, roundings)


def _tanh(arithmetic: Arithmetic, x: Estimate) -> Estimate:
    # A quotient of exponentials errs absolutely near zero.
    ulps = _quotient_ulps(x.size) if "f32" in arithmetic.truncated else 5
    return _smooth(np.tanh, ulps, 4 * ULP, x)


def _quotient_ulps(size: Array) -> Array:
    """Vulkan's tanh is sinh over cosh: two exponentials, their sums and a division."""
    ulps: Array = 10.5 + 4 * np.minimum(size, 88)
    return ulps


def _gated(arithmetic: Arithmetic, x: Estimate, gate: Array, roundings: Array) -> Estimate:
    """`x * gate`. The gate's error does not shrink with it, since `1 + erf` cancels."""
    # A narrow type's functions are held to 2 ulp, so they cost fewer of its roundings.
    roundings *= arithmetic.rounding("f32") + arithmetic.narrowing / 3
    roundings *= x.size
    # The products, and the sigmoid form's division at 2.5 ulp.
    return inexact(x.value * gate, roundings + _GELU_SLOPE * x.error, 3.5)


def _add(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
    value = a.value + b.value
    left, right = (x.terms or Terms(1, x.size, x.error) for x in (a, b))
    terms = Terms(left.count + right.count, left.mass + right.mass, left.error + right.error)
    for product, other in ((left, right), (right, left)):
        if product.drift is not None:
            terms.error = terms.error + product.drift * (other.mass + other.error)
            terms.drift = product.drift + (0 if terms.drift is None else terms.drift)
    if terms.count == 2:
        result = rounded(value, terms.error)
        result.terms = terms
        return result
    error = terms.error + (terms.count - 1) * (ULP + arithmetic.narrowing) * (
        terms.mass + terms.error
    )
    return Estimate(value, error + np.minimum(terms.mass, arithmetic.tiny), terms)


def _product_error(a: Estimate, b: Estimate) -> Any:
    if a.is_exact or b.is_exact:
        return b.size * a.error if not a.is_exact else 0.0 if b.is_exact else a.size * b.error
    return (b.size + b.error) * a.error + a.size * b.error


def _multiply(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
    result = rounded(a.value * b.value, _product_error(a, b))
    return _distributed(arithmetic, _distributed(arithmetic, result, a, b.size), b, a.size)


def _distributed(arithmetic: Arithmetic, product: Estimate, x: Estimate, factor: Any) -> Estimate:
    """A kernel may scale each term of `x` before it adds them, as in a folded batch norm."""
    if x.terms is None or x.terms.drift is not None:
        return product
    mass = rounded(x.terms.mass * factor, product.error)
    cost = x.terms.count * (ULP * (mass.error > 0) + arithmetic.narrowing)
    error = product.error + cost * mass.value
    return Estimate(product.value, error, Terms(2, mass.value, error))


def _divide(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
    value = a.value / b.value
    least = np.maximum(np.where(b.value > 0, b.low, -b.high), 0.0)
    share = np.maximum(b.size / least - 1, b.error / (b.size + b.error))
    carried = a.error / least + np.abs(value) * np.where(b.error, share, 0)
    if b.least is not None:
        # Of a divisor that overflowed the reference, only its floor is known.
        carried = np.where(np.isinf(b.value), (a.size + a.error) / least, carried)
    result = inexact(value, carried, 2.5)
    return _distributed(arithmetic, result, a, 2.5 / b.size) if a.terms else result


def _power(a: Estimate, b: Estimate) -> Estimate:
    value = np.power(a.value, b.value)
    carried = _spread(lambda base: np.power(base, b.value), a, value)
    carried = carried + _spread(lambda exponent: np.power(a.value, exponent), b, value)
    # A negative power has a pole at zero, which the two ends of the base's range do not show.
    pole = (b.value < 0) & (a.low < 0) & (a.high > 0)
    return inexact(value, np.where(pole, np.inf, carried), pow_ulps(a.size, b.size))


def pow_ulps(base: Any, exponent: Any) -> Any:
    """For these sizes. Vulkan's pow is exp2(b * log2(a)), where log2 may be off by 2**-21. OpenCL
    allows 16."""
    bits = np.nan_to_num(np.abs(exponent * np.log2(base)), posinf=0.0)
    return 16 + 5 * np.minimum(bits, 256) + 3 * np.minimum(exponent, 1 / ULP)


def _extreme_error(function: Function, a: Estimate, b: Estimate) -> Any:
    if a.is_exact and b.is_exact:
        return 0.0
    value = function(a.value, b.value)
    below, above = function(a.low, b.low), function(a.high, b.high)
    return np.maximum(distance(below, value), distance(above, value))


def _extreme(function: Function, a: Estimate, b: Estimate) -> Estimate:
    return Estimate(function(a.value, b.value), _extreme_error(function, a, b))


def _converted(dtype: str, arithmetic: Arithmetic, x: Estimate) -> Estimate:
    """A value that the reference rounds to a narrow type."""
    nearest = _stepped(lambda v: v.astype(np.float32).astype(TYPES[dtype].numpy).astype(float), x)
    if dtype not in arithmetic.truncated and arithmetic.flushed_below(dtype) == TINY:
        return nearest
    either = _stored(dtype, arithmetic, x)
    gap = distance(nearest.value, x.value)
    is_open = (either.error > 0) & ((dtype in arithmetic.truncated) | (x.size < TYPES[dtype].tiny))
    return Estimate(nearest.value, np.where(is_open, either.error + gap, nearest.error))


def _stored(dtype: str, arithmetic: Arithmetic, x: Estimate) -> Estimate:
    """An output that another one reads: a kernel may use it as stored or unrounded."""
    storing = Arithmetic((dtype,), truncated=arithmetic.truncated)
    return narrowed(Estimate(x.value, x.error), storing)


def _to_integer(dtype: str, x: Estimate) -> Estimate:
    if x.value.dtype != np.float64:
        return wrapped(x.value, x.error, dtype)
    whole = _stepped(np.trunc, x)
    lowest, highest = TYPES[dtype].range
    # The languages leave a float beyond the integer's range undefined.
    defined = (whole.value >= lowest) & (whole.value <= highest)
    return wrapped(np.where(defined, whole.value, 0), np.where(defined, whole.error, np.inf), dtype)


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


_BY_ARITHMETIC: dict[str, Function] = {
    "add": _add,
    "multiply": _multiply,
    "divide": _divide,
    "tanh": _tanh,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
}

# How a variance's floor passes through what is usually done with it.
_FLOORS: dict[str, Function] = {
    "add": lambda a, b: a.low + b.low,
    "multiply": lambda a, b: a.low * b.low,
    "divide": lambda a, b: a.low / b.high,
    "maximum": lambda a, b: np.maximum(a.low, b.low),
    "sqrt": lambda x: np.sqrt(x.low),
}

_FLOATS: dict[str, Callable[..., Estimate]] = {
    "cast": lambda x: rounded(x.value.astype(np.float64), x.error),
    "negative": lambda x: Estimate(-x.value, x.error, x.terms),
    "pow": _power,
    "abs": lambda x: Estimate(x.size, x.error),
    # These two stand only in the gains of flushing.py.
    "at_least_one": lambda x: Estimate(np.fmax(x.size, 1.0) * (x.size + x.error != 0)),
    "at_most_one": lambda x: Estimate(np.fmin(x.size, 1.0)),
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
    # Vulkan has no erf, and what stands in for it errs absolutely near zero.
    "erf": partial(_smooth, _erf, 16, 4 * ULP),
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
