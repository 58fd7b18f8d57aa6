"""`stretches` in attention: a query weighs one stretch of keys alike, and the others with 0."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge.formula.graph import Node, reachable
from opgauge.formula.reductions import shifted_exponent
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.ops.sparse import addends, length_of
from opgauge.ops.stretches import starts, stretch_of
from opgauge.tensor.spec import Array, Folded

# Their product's exponential is 0 in f32 at any scale down to 1/32.
_QUERY, _SILENT_KEY = 16, -256


@dataclass(frozen=True)
class WeightStretches:
    """Each query picks a column of the keys, which holds a stretch of zeros."""

    length: int
    heads: int
    dim: int
    picked: int
    """How many of a head's columns some query picks."""
    folds: dict[str, Folded]
    """Of the queries, the keys and the values, in that order."""
    masks: list[str]

    def stretch(self, seed: int) -> int:
        return stretch_of(self.length, self.heads * self.picked, seed)

    def pattern_for(self, tensor: str) -> Pattern | None:
        fills: list[Pattern] = [partial(_queries, self.picked), self._keys, _values]
        patterns = dict.fromkeys(self.masks, zeros) | dict(zip(self.folds, fills, strict=True))
        return patterns.get(tensor)

    def folded(self, tensor: str, size: int) -> Folded | None:
        return self.folds.get(tensor)

    def _keys(self, patch: Patch) -> Array:
        head, column = np.divmod(patch.row, self.dim)
        rows = self.heads * self.picked
        last = self.length - 1 - starts(self.length, rows, patch.seed, head * self.picked + column)
        is_seen = (patch.col <= last) & (patch.col > last - self.stretch(patch.seed))
        return np.where(is_seen, np.float32(0), np.float32(_SILENT_KEY))


def _queries(picked: int, patch: Patch) -> Array:
    return np.where(patch.col == patch.row % picked, _QUERY, 0)


def _values(patch: Patch) -> Array:
    """Every other one is small, so that a key which both sums lack shows too. Each column has its
    own sizes, so that some 16-bit outputs lie next to a point where they round the other way."""
    return np.where(patch.col % 2, 1 + patch.row * 0.618 % 1, (1 + patch.row * 0.414 % 1) / 16)


def weight_stretches(outputs: Iterable[Node], free: Collection[str]) -> WeightStretches | None:
    """For formulas with a `softmax(q @ k.T) @ v` of three inputs that may take any values."""
    for weighed in _products(outputs):
        weights, values = weighed.operands
        for total in reachable([weights]):
            scores, length = shifted_exponent(total), length_of(weighed)
            if not scores or len(_products([scores])) != 1:
                continue
            (product,) = _products([scores])
            dim = length_of(product)
            sides = zip((*product.operands, values), (dim, length, length), strict=True)
            folds = dict(filter(None, (_only_input(x, size) for x, size in sides)))
            if len(folds.keys() & set(free)) == 3 and product.shape[-1] == length:
                heads = math.prod(product.operands[1].shape[:-2])
                picked = min(math.prod(product.shape[:-1]) // heads, dim)
                masks = [name for name in addends(scores, ["where"]) if name in free]
                return WeightStretches(length, heads, dim, picked, folds, masks)
    return None


def _products(roots: Iterable[Node]) -> list[Node]:
    return [node for node in reachable(roots) if (node.op, node.kind) == ("matmul", "f32")]


def _only_input(root: Node, length: int) -> tuple[str, Folded] | None:
    """With its rows along the last axis of this length."""
    match [node for node in reachable([root]) if node.op == "tensor"]:
        case [Node(detail=name, shape=shape)] if length in shape:
            inner = math.prod(shape[::-1][: shape[::-1].index(length)])
            return name, (math.prod(shape) // (length * inner), length, inner)
    return None
