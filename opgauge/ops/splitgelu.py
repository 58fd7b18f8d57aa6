"""splitgelu: y = left * gelu(right), over the two halves of the last dimension."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np

from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase
from opgauge.ops.case import Case, Expectation, Piece
from opgauge.ops.coverage import TALL, WIDE, WIDTHS, Fields, cover, each_type, ladder, matrix
from opgauge.ops.patterns import COMMON_PATTERNS, Patch, Pattern, mixture, named, normal
from opgauge.tensor.precision import F32, U
from opgauge.tensor.spec import Array, TensorSpec, Where, tiles, widen

# Two bias sums, `1 + erf`, three products, and a division at 2.5 ulp in the sigmoid form.
_PRODUCT_ERROR = 11 * U


def _halves(patch: Patch, left: Array, right: Array) -> Array:
    return np.where(patch.col < patch.cols // 2, left, right)


def sweep(patch: Patch) -> Array:
    """Gates spread evenly from -6 to 6, where the forms of GELU and their constants differ."""
    return _halves(patch, patch.signs() * patch.uniform(0.5, 2), patch.uniform(-6, 6))


def far_from_zero(patch: Patch) -> Array:
    """Gates of either sign from 4 to 60,000, where exponentials and cubes overflow."""
    gates = patch.signs() * (4 + 60_000 * patch.uniform(0, 1) ** 8)
    return _halves(patch, patch.uniform(-1, 1), gates)


def near_zero(patch: Patch) -> Array:
    """Gates from 1e-4 to 0.1 against large left halves, where a cut-off or f16 arithmetic shows."""
    gates = patch.signs() * (1e-4 + 0.1 * patch.uniform(0, 1) ** 4)
    return _halves(patch, patch.uniform(-60_000, 60_000), gates)


_DIRECTED = (sweep, far_from_zero, near_zero)


def _erf_gate(x: Array) -> tuple[Array, Array]:
    """The normal distribution function, and the absolute error of an honest one."""
    from scipy.special import ndtr

    # OpenCL allows erf 16 ulp, which is 8 U after halving; the argument's roundings add under 1 U.
    # A polynomial in 1 / (1 + p x), where a language has no erf, magnifies its division near 0.
    return ndtr(x), U * np.fmax(20 - 13 * np.abs(x), 9)


def _tanh_gate(x: Array) -> tuple[Array, Array]:
    """The same for `(1 + tanh(t)) / 2`, computed as a sigmoid so that nothing cancels."""
    t = math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)
    gate = 1 / (1 + np.exp(-2 * t))
    # tanh may be off by 5 ulp, or be a quotient of exponentials that Vulkan allows 3 + 2|2t| ulp.
    # Their error, and that of t, reach the gate through its slope.
    slope = gate * (1 - gate)
    return gate, U * (3.5 + slope * (6 + 18 * np.minimum(np.abs(t), 100)))


class SplitGelu(Case):
    """Gate the left half of the last dimension with the GELU of the right half."""

    patterns = COMMON_PATTERNS | named(*_DIRECTED, mixture(*_DIRECTED))

    op: Literal["splitgelu"] = "splitgelu"
    bias: bool = False
    """Add the tensor `bias`, as long as the last dimension, first."""
    gelu: Annotated[Literal["erf", "tanh"], AnyLetterCase] = "erf"

    def check_fields(self) -> None:
        if self.shape[-1] % 2:
            raise BadInput(
                f"the last dimension is split in halves and must be even, but {self.shape[-1]} "
                "is odd",
                "shape",
            )

    def variables(self) -> dict[str, int | bool]:
        rows = math.prod(self.shape[:-1])
        return {"rows": rows, "cols": self.shape[-1] // 2, "has_bias": self.bias}

    def tensor_specs(self) -> dict[str, TensorSpec]:
        specs = {"x": TensorSpec(self.shape, self.dtype, "input")}
        if self.bias:
            specs["bias"] = TensorSpec(self.shape[-1:], self.dtype, "input")
        specs["y"] = TensorSpec((*self.shape[:-1], self.shape[-1] // 2), self.dtype, "output")
        return specs

    def pattern_for(self, tensor: str) -> Pattern:
        return normal if tensor == "bias" else super().pattern_for(tensor)

    def reference(self, tensors: Mapping[str, Array]) -> Iterator[Piece]:
        rows, cols, _ = self.folded("y")
        x = tensors["x"].reshape(rows, 2, cols)
        bias = tensors["bias"].reshape(2, cols) if self.bias else None
        for tile in tiles((rows, cols)):
            yield partial(self._gate, x, bias, tile)

    def _gate(self, x: Array, bias: Array | None, tile: Where) -> Iterator[Expectation]:
        rows, cols = tile
        left, right = widen(x[rows, 0, cols]), widen(x[rows, 1, cols])
        if bias is not None:
            left += widen(bias[0, cols])
            right += widen(bias[1, cols])
        gate, gate_error = _erf_gate(right) if self.gelu == "erf" else _tanh_gate(right)
        product = left * right
        wanted = product * gate
        bound = np.abs(product, out=product)
        overflows = bound > F32.largest
        bound *= gate_error + _PRODUCT_ERROR * gate
        # Either factor may be flushed to 0 if it is denormal.
        bound += 2 * F32.tiny * (np.abs(left, out=left) + np.abs(right, out=right))
        bound[overflows] = np.inf
        yield Expectation("y", (len(x), x.shape[2]), tile, wanted, bound)

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        if name == "smoke":
            yield cls(shape=(2, 16, 640), bias=True)
            yield cls(shape=(7, 74), dtype="f16")
            yield cls(shape=(32, 512), dtype="bf16", gelu="tanh")
            yield cls(shape=(3, 2050), gelu="tanh", data="far_from_zero")
        if name == "conformance":
            for (*leading, cols), fields in _conformance():
                yield cls(shape=(*leading, 2 * cols), **fields)
        if name == "huge":
            yield cls(shape=(2**18 + 3, 8194), dtype="f16", gelu="tanh")
            yield cls(shape=(2**19 + 3, 8192), dtype="f16", bias=True)
            yield cls(shape=(2**20 + 3, 2048))
        if name == "models":
            yield cls(shape=(2, 1024, 5120), dtype="f16", bias=True)  # Stable Diffusion 1.5
            yield cls(shape=(2, 256, 10240), dtype="f16", bias=True)  # its lowest level
            yield cls(shape=(512, 32768), dtype="bf16", gelu="tanh")  # Gemma 2B


def _conformance() -> Iterator[tuple[tuple[int, ...], Fields]]:
    """Shapes here are the output's, so an odd width puts the second half off every alignment."""
    for cols, fields in each_type(WIDTHS, data="sweep"):
        yield matrix(cols), fields
    forms: list[Fields] = [{"bias": True}, {"gelu": "tanh"}, {"gelu": "tanh", "bias": True}]
    yield from ladder(forms)
    directed = [
        {"gelu": gelu, "data": data} for gelu in ("erf", "tanh") for data in named(*_DIRECTED)
    ]
    yield from cover([(33, 1024), (33, 1027)], directed, each=2)
    yield from cover([(3, cols) for cols in WIDE], [{}], each=2)
    yield from each_type(TALL[:1])
    yield from cover(TALL[1:], [{}], each=1)
    yield from cover([(1,), (1, 1, 640), (2, 7, 20), (2, 3, 5, 9)], [{}, forms[0]], each=2)
    # More elements than 65,535 groups of 64 threads.
    yield (4099, 1025), {"dtype": "f16"}
    yield (4099, 1024), {}
