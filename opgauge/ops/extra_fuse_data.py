"""extra-fuse's input patterns, and its share of the suites."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opgauge.formula.estimate import INTEGER_RANGES
from opgauge.ops.coverage import DTYPES
from opgauge.ops.patterns import COMMON_PATTERNS, Patch, Pattern, named
from opgauge.tensor.spec import Array

Fields = dict[str, Any]


def positive(patch: Patch) -> Array:
    """Values from 1/64 to 64, for roots, logarithms and divisors; integers from 1 to 100."""
    return np.exp2(patch.uniform(-6, 6))


def wide(patch: Patch) -> Array:
    """Either sign and sizes from 1/1000 to 200, where exp overflows; integers of all 32 bits."""
    return patch.signs() * np.exp(patch.uniform(np.log(1e-3), np.log(200)))


def special(patch: Patch) -> Array:
    """Standard normal values, a quarter of them replaced by NaN, an infinity or a zero."""
    odd = patch.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], patch.shape)
    return np.where(patch.uniform(0, 1) < 0.25, odd, patch.normal())


PATTERNS = COMMON_PATTERNS | named(positive, wide, special)


def integer_pattern(name: str) -> Pattern:
    """What the pattern of this name means for an i32 or u32 tensor."""
    return partial(_whole_numbers, name)


def _whole_numbers(name: str, patch: Patch) -> Array:
    lowest, highest = INTEGER_RANGES[patch.dtype]
    ranges = {"wide": (lowest, highest), "positive": (1, 100), "integers": (-4, 4)}
    low, high = ranges.get(name, (-100, 100))
    return patch.rng.integers(max(low, lowest), high, patch.shape, endpoint=True)


def _case(
    shape: list[int], dtype: str, y: str, data: str = "normal", /, **tensors: Fields
) -> Fields:
    return {"shape": shape, "dtype": dtype, "data": data, "tensors": tensors, "reference": {"y": y}}


def _gated(shape: list[int], dtype: str, data: str = "normal") -> Fields:
    return _case(shape, dtype, "silu(a) * b + c", data, a={}, b={}, c={})


def _scaled(shape: list[int], dtype: str, scale: list[int], shift: list[int]) -> Fields:
    formula = "relu(x * scale + shift)"
    return _case(shape, dtype, formula, x={}, scale={"shape": scale}, shift={"shape": shift})


def _conformance() -> Iterator[Fields]:
    """Sizes are arguments, so cases that differ only in them share one compiled program."""
    for dtype in DTYPES:
        # Less than a vector, around one work group's tile, and many tiles with a ragged end.
        for size in (1, 7, 1023, 1024, 2047, 2048, 2049, 65_543):
            yield _gated([size], dtype)
        for data in ("wide", "special"):
            yield _gated([29, 203], dtype, data)
    # Rows of whole vectors, and rows that end inside one.
    for dtype, widths in (("f32", (4, 68)), ("f16", (8, 72)), ("f32", (2, 67)), ("bf16", (3, 68))):
        for width in widths:
            shape = [3, 5, 700 // width, width]
            yield _scaled(shape, dtype, [5, 1, 1], [3, 1, 1, width])
    activations = ("gelu", "gelu_tanh", "sigmoid", "tanh", "softplus", "mish", "elu", "hardswish")
    outputs = {"reference": {f"y_{name}": f"{name}(x)" for name in activations}}
    for data in ("normal", "wide", "special"):
        yield _case([17, 259], "f32", "", data, x={}) | outputs
    roots = "log(x) + rsqrt(x) * sqrt(w) - x ** 1.5 / w"
    yield _case([25, 171], "f32", roots, "positive", x={}, w={})
    yield _case([67, 67], "f16", "where(index(1) <= index(0), x * 0.125, -inf)", x={})
    half, brain, whole = {"dtype": "f16"}, {"dtype": "bf16"}, {"dtype": "i32"}
    yield _case([4099], "f16", "clip(round(x * 16), -128, 127)", x={}, y=whole)
    yield _case([55, 77], "f32", "a * b + k", a=half, b=brain, k=whole, y=brain)
    for dtype in INTEGER_RANGES:
        integer = {"dtype": dtype}
        formula = "(i * j + i // j ^ i >> 3) - i % j"
        yield _case([55, 77], "f32", formula, "wide", i=integer, j=integer, y=integer)


def _models() -> Iterator[Fields]:
    yield _gated([8192, 4096], "f16")
    yield _case([4096, 11008], "bf16", "silu(gate) * up", gate={}, up={})
    yield _case([16384, 3072], "f16", "gelu_tanh(x + bias)", x={}, bias={"shape": [3072]})
    yield _scaled([32, 256, 56, 56], "f32", [256, 1, 1], [256, 1, 1])


def suite(name: str) -> Iterator[Fields]:
    if name == "smoke":
        yield _gated([33, 129], "f16")
        yield _scaled([3, 5, 10, 68], "f32", [5, 1, 1], [3, 1, 1, 68])
    elif name == "conformance":
        yield from _conformance()
    elif name == "models":
        yield from _models()
    elif name == "huge":
        yield _case([(1 << 31) + 5], "f16", "relu(x)", x={})
