"""Attention in which a query weighs one stretch of keys alike, and the others with exactly 0."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge.formula.graph import Node, reachable
from opgauge.formula.reductions import shifted_exponent, sum_key
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.ops.sparse import addends, length_of
from opgauge.tensor.spec import Array, Folded

# Fewer terms would leave no room for the roundings of a kernel that merges splits of the keys.
_SHORTEST_STRETCH = 512
# Their product's exponential is 0 in f32 at any scale down to 1/32.
_QUERY, _SILENT_KEY = 16, -256


@dataclass(frozen=True)
class SparseWeights:
    """Each query picks a column of the keys, which holds a stretch of zeros."""

    length: int
    heads: int
    dim: int
    picked: int
    """How many of a head's columns some query picks."""
    folds: dict[str, Folded]
    """Of the queries, the keys and the values, in that order."""
    masks: list[str]
    sums: set[object]

    @property
    def runs(self) -> int:
        return math.ceil(self._period / (self.heads * self.picked))

    def pattern_for(self, tensor: str) -> Pattern | None:
        fills: list[Pattern] = [partial(_queries, self.picked), self._keys, _values]
        patterns = dict.fromkeys(self.masks, zeros) | dict(zip(self.folds, fills, strict=True))
        return patterns.get(tensor)

    def folded(self, tensor: str, size: int) -> Folded | None:
        return self.folds.get(tensor)

    @property
    def _stretch(self) -> int:
        needed = max(self.length / (self.heads * self.picked), _SHORTEST_STRETCH)
        return min(1 << math.ceil(math.log2(needed)), 1024 if self.length <= 16_384 else 2048)

    @property
    def _period(self) -> int:
        return math.ceil(self.length / self._stretch)

    def _keys(self, patch: Patch) -> Array:
        head, column = np.divmod(patch.row, self.dim)
        before_end = self.length - 1 - patch.col
        if patch.image in ("start", "end"):
            # To lose one of these few is a gross error. An odd count is inexact to divide by.
            place = patch.col if patch.image == "start" else before_end
            return np.where((place >= 2) & (place < 5 + 2 * (column % 8)), 0, _SILENT_KEY)
        first = patch.seed * self.heads * self.picked % self._period
        turn = (first + head * self.picked + column) % self._period
        place = before_end - np.minimum(turn * self._stretch, self.length - self._stretch)
        return np.where((place >= 0) & (place < self._stretch), 0, _SILENT_KEY)


def _queries(picked: int, patch: Patch) -> Array:
    return np.where(patch.col == patch.row % picked, _QUERY, 0)


def _values(patch: Patch) -> Array:
    """Each column has its own size, so that some 16-bit outputs lie next to a midpoint."""
    values: Array = patch.uniform(1 / 16, 1 / 8) * (1 + patch.row_random(0))
    return values


def sparse_weights(outputs: Iterable[Node], free: Collection[str]) -> SparseWeights | None:
    """For formulas with a long `softmax(q @ k.T) @ v` of three inputs that may take any values."""
    for weighed in _products(outputs):
        weights, values = weighed.operands
        for total in reachable([weights]):
            scores, length = shifted_exponent(total), length_of(weighed)
            if not scores or length < 2 * _SHORTEST_STRETCH or len(_products([scores])) != 1:
                continue
            (product,) = _products([scores])
            dim = length_of(product)
            sides = zip((*product.operands, values), (dim, length, length), strict=True)
            folds = dict(filter(None, (_only_input(x, size) for x, size in sides)))
            if len(folds.keys() & set(free)) == 3 and product.shape[-1] == length:
                heads = math.prod(product.operands[1].shape[:-2])
                picked = min(math.prod(product.shape[:-1]) // heads, dim)
                masks = [name for name in addends(scores, ["where"]) if name in free]
                sums = {sum_key(total), sum_key(weighed)}
                return SparseWeights(length, heads, dim, picked, folds, masks, sums)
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
