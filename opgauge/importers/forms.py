"""The case for an op as most model formats state it. Each raises Skip where there is none."""

import math
from collections.abc import Sequence

import numpy as np

from opgauge.importers.draft import Fields, Skip

Shape = Sequence[int]

GATES = ("silu", "gelu", "gelu_tanh", "quick_gelu", "relu")
"""The activations of the op glu."""


def short(value: float) -> float:
    """The shortest decimal that gives the same f32: 1e-05, not 9.999999747378752e-06."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def axis_of(shape: Shape, axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise Skip(f"its axis {axis} is outside the {len(shape)} of its input")
    return axis % len(shape)


def elementwise(shape: Shape, formula: str, **others: Shape) -> Fields:
    """`y` as a formula of `x` and the other tensors."""
    own = {k: {} if list(v) == list(shape) else {"shape": [*v] or [1]} for k, v in others.items()}
    case = {"op": "extra-fuse", "shape": [*shape] or [1], "tensors": {"x": {}} | own}
    return case | {"reference": {"y": formula}}


def rows_along(shape: Shape, axis: int) -> list[int]:
    """The shape for an op that works on its last axis."""
    axis = axis_of(shape, axis)
    if math.prod(shape[axis + 1 :]) > 1:
        raise Skip(f"it works along axis {axis} of {len(shape)}, and the op here along the last")
    return [*shape[: axis + 1]]


def matmul(a: Shape, b: Shape, transpose_a: bool = False, transpose_b: bool = False) -> Fields:
    """NumPy's product of two tensors, whose shapes are given as stored."""
    if not a or not b:
        raise Skip("an operand is a scalar")
    *a_batch, m, k = (1, *a) if len(a) == 1 else _turned(a, transpose_a)
    *b_batch, depth, n = (*b, 1) if len(b) == 1 else _turned(b, transpose_b)
    if k != depth:
        raise Skip(f"its operands have {k} and {depth} terms to a sum")
    transpose_a, transpose_b = transpose_a and len(a) > 1, transpose_b and len(b) > 1
    rank = max(len(a_batch), len(b_batch))
    a_batch, b_batch = ([1] * (rank - len(sizes)) + sizes for sizes in (a_batch, b_batch))
    shared = max((axis + 1 for axis, size in enumerate(b_batch) if size > 1), default=0)
    if a_batch[:shared] != b_batch[:shared]:
        raise Skip("its batches broadcast, and here only neighbouring products may share a matrix")
    batch, matrices = math.prod(a_batch), math.prod(b_batch)
    if matrices == 1 and not transpose_a:
        m, batch = batch * m, 1
    case = {"op": "matmul", "shape": [m, n, k], "transpose_a": transpose_a}
    case |= {"transpose_b": transpose_b, "batch": batch}
    return case | ({"b_batch": matrices} if matrices != batch else {})


def _turned(shape: Shape, is_turned: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape


def attention(q: Shape, kv_heads: int, keys: int, v_dim: int, scale: float | None = None) -> Fields:
    """`q` is batch, heads, queries and a head's size."""
    batch, heads, queries, dim = q
    case: Fields = {"op": "attention", "shape": [batch, heads, queries, keys, dim]}
    if kv_heads != heads:
        case["kv_heads"] = kv_heads
    if v_dim != dim:
        case["v_dim"] = v_dim
    if scale is not None and not math.isclose(scale, dim**-0.5, rel_tol=1e-6):
        case["scale"] = short(scale)
    return case
