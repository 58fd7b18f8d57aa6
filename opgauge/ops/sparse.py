"""The pattern `sparse`: rows of zeros with a few terms, on which a right sum is nearly exact.

A sum of n terms may be off by n roundings, which in a long row hides a whole term. Adding a zero
costs nothing, so these rows are held to the roundings of their few terms. docs/bounds.md says why
the terms stand where they do.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from opgauge.formula.graph import MOVES, SUMS, Node, reachable
from opgauge.formula.reductions import LONGEST_TAIL, sum_key
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.tensor.spec import Array

NAME = "sparse"
ADDING = SUMS | {"cumsum", "matmul"}

# The first rows have this many terms each. Fewest show n - 1 and lost bits best in f32, but a
# 16-bit output needs many different values, of which some lie near a point where it rounds.
_FEW = (2, LONGEST_TAIL, 1, LONGEST_TAIL, 8, LONGEST_TAIL, 3, LONGEST_TAIL, 1, LONGEST_TAIL, 4, 32)
# One of this many terms still outweighs their roundings, even where additions truncate.
_LONGEST_STRETCH = 2048
# Its exponential is far below one rounding of any term.
_SILENT = -64.0
_MOST_SEARCHED = 2000
_KEEP_ZERO = ("abs", "maximum", "minimum", "tanh", "erf", "gelu", "gelu_tanh", "sin", "atan")
_PASS_ON = ("reshape", "cast", "stored", *_KEEP_ZERO)


@dataclass(frozen=True)
class Rows:
    """How a sum runs through a tensor."""

    length: int
    inner: int
    """The distance between two terms, in elements."""
    count: int
    gain: float = 1.0
    """What the formula multiplies a term by."""
    is_exponent: bool = False
    has_mean: bool = False
    has_variance: bool = False

    @property
    def columns(self) -> int:
        """Those that get terms. A sound variance may shift a row by its first element, and would
        cancel badly if that stood out."""
        return max(self.length - self.has_variance, 1)

    @property
    def stretch(self) -> int:
        """The terms of each later row: as few as will reach every column with the rows at hand."""
        needed = max(self.length / max(self.count - len(_FEW), 1), 2 * math.sqrt(self.length))
        power = min(math.ceil(math.log2(needed)), self.columns.bit_length() - 1)
        return min(1 << power, _LONGEST_STRETCH)

    @property
    def period(self) -> int:
        """The number of rows after which every column has held a term."""
        return len(_FEW) + math.ceil(self.columns / self.stretch)

    def fill(self, patch: Patch) -> Array:
        """Each seed goes on where the rows of the seed before it ended."""
        turn = (patch.seed * self.count % self.period + patch.row) % self.period
        is_few = turn < len(_FEW)
        terms = np.where(is_few, np.minimum(np.take(_FEW, turn, mode="clip"), self.columns), 0)
        terms = np.where(is_few, terms, self.stretch)
        # A running mean rounds at each zero that follows, unless the terms balance.
        anywhere = 0 if self.has_mean else patch.random_col(0) * (turn % 3 > 0)
        after = np.where(is_few, anywhere, (turn - len(_FEW)) * self.stretch)
        start = self.length - terms - np.minimum(after, self.columns - terms)

        outer, col, inner = np.nonzero((patch.col >= start) & (patch.col < start + terms))
        start, terms, is_few, shift = (
            each[outer, 0, inner] for each in (start, terms, is_few, patch.row_random(1))
        )
        place = col + patch.span.start - start
        half = np.where((terms % 2 == 0) & self.has_mean, terms // 2, terms)
        fractions, flips = np.random.default_rng(patch.seed).random((2, 2 * _LONGEST_STRETCH))
        draw = (place % half + (shift * len(flips)).astype(np.int64)) % len(flips)
        sizes = 1 + fractions[draw] * np.where(is_few, 1, 0.25)
        if self.is_exponent:
            values = np.full(patch.shape, _SILENT / self.gain)
            values[outer, col, inner] = sizes / self.gain
            return values
        # The parity of a place's bits balances every lane that takes each 2nd, 4th, 8th... term.
        is_negative = _parity(place) if self.has_variance else (flips[draw] < 0.5) ^ (place >= half)
        sizes *= np.where(is_few & self.has_mean, 8, 1) * math.copysign(1, self.gain)
        values = np.zeros(patch.shape, np.float32)
        values[outer, col, inner] = np.where(is_negative, -sizes, sizes)
        return values


def _parity(numbers: Array) -> Array:
    shifted = [numbers >> bit for bit in range(_LONGEST_STRETCH.bit_length())]
    is_odd: Array = np.sum(shifted, axis=0) % 2 == 1
    return is_odd


def _near_one(patch: Patch) -> Array:
    return patch.uniform(1, 1.25)


class SparsePlan:
    """What each input holds, so that the op's sums get such rows. `floats` are the float
    inputs, and `free` those of them that may take any values."""

    def __init__(
        self, outputs: Collection[Node], floats: Collection[str], free: Collection[str]
    ) -> None:
        self._free = free
        self.carriers: dict[str, Rows] = {}
        """The inputs that hold the terms."""
        # Whatever is added to a term or to a result would hide it.
        self._zeros = {name for output in outputs for name in _signed_addends(output)} & set(floats)
        self._factors: set[str] = set()
        self._searched: dict[tuple[Node, Rows], bool] = {}
        self.sums: set[object] = set()
        nodes = [node for node in reachable(outputs) if node.op in ADDING and node.kind == "f32"]
        # The most demanding go first, since an input can serve only one layout of rows.
        for node in sorted(nodes, key=lambda n: (-length_of(n), n.op != "var", n.op != "mean")):
            if self._serves(node):
                self.sums.add(sum_key(node))

    def pattern_for(self, tensor: str) -> Pattern | None:
        if tensor in self.carriers:
            return self.carriers[tensor].fill
        return zeros if tensor in self._zeros else _near_one if tensor in self._factors else None

    def _serves(self, node: Node) -> bool:
        if node.op == "matmul":
            a, b = node.operands
            sides = [(a, _rows(a, (-1,)), b), (b, _rows(b, (-2,)), a)]
            for x, rows, other in sorted(sides, key=lambda side: -side[1].count):
                if self._carry(x, rows):
                    self._scales_by(other)
                    return True
            return False
        if sorted(node.axes) != list(range(min(node.axes), max(node.axes) + 1)):
            return False
        rows = _rows(node.operands[0], node.axes)
        moments = replace(rows, has_mean=node.op in ("mean", "var"), has_variance=node.op == "var")
        return self._carry(node.operands[0], moments)

    def _carry(self, node: Node, rows: Rows) -> bool:
        """Whether there are inputs that can make `node` sparse. They are given those rows."""
        if (node, rows) not in self._searched:
            fits = node.kind == "f32" and math.prod(node.shape) == rows.count * rows.length
            # Gains that differ on each way to a shared subexpression would multiply the search.
            fits &= len(self._searched) < _MOST_SEARCHED
            self._searched[node, rows] = fits and self._search(node, rows)
        return self._searched[node, rows]

    def _search(self, node: Node, rows: Rows) -> bool:
        if node.op == "tensor" and node.detail in self._free:
            if node.detail in self._factors - self.carriers.keys():
                return False
            known = self.carriers.setdefault(node.detail, rows)
            return len({(x.length, x.inner, x.is_exponent) for x in (known, rows)}) == 1
        if node.op in ("add", "where"):
            silent = [x for x in node.operands[-2:] if not self._carry(x, rows)]
            if len(silent) == 1:
                self._zeros.update(name for name in _signed_addends(*silent) if name in self._free)
            return len(silent) < 2
        if node.op in ("multiply", "divide"):
            divides = node.op == "divide"
            for x, factor in [node.operands, node.operands[::-1]][: 2 - divides]:
                if self._carry(x, replace(rows, gain=rows.gain * _gain(factor, divides))):
                    self._scales_by(factor)
                    return True
        inner = _rows_of_operand(node, rows)
        return inner is not None and self._carry(node.operands[0], inner)

    def _scales_by(self, factor: Node) -> None:
        names = (node.detail for node in reachable([factor]) if node.op == "tensor")
        self._factors.update(name for name in names if name in self._free)


def _rows_of_operand(node: Node, rows: Rows) -> Rows | None:
    """None where a sparse operand would not make the node sparse."""
    if node.op == "negative":
        return replace(rows, gain=-rows.gain)
    if node.op in ("exp", "exp2") and not rows.is_exponent:
        return replace(rows, gain=1.0 if node.op == "exp" else math.log(2), is_exponent=True)
    for axis, source in enumerate(node.detail if node.op == "transpose" else ()):
        if (node.shape[axis], math.prod(node.shape[axis + 1 :])) == (rows.length, rows.inner):
            return replace(rows, inner=math.prod(node.operands[0].shape[source:][1:]))
    return rows if node.op in _PASS_ON else None


def _gain(factor: Node, divides: bool) -> float:
    value = float(factor.detail.value) if factor.op == "constant" else 1.0
    # Beyond this range the values that make up for it would not fit f16.
    return value ** (-1 if divides else 1) if 2**-9 < abs(value) < 2**9 else math.copysign(1, value)


def length_of(node: Node) -> int:
    return math.prod(node.operands[0].shape[axis] for axis in node.axes)


def _rows(x: Node, axes: Collection[int]) -> Rows:
    length = math.prod(x.shape[axis] for axis in axes)
    return Rows(length, math.prod(x.shape[max(axes) :][1:]), math.prod(x.shape) // length)


def addends(root: Node, also_through: Collection[str] = ()) -> list[str]:
    """The tensors that this node is a plain sum of."""
    passed = {"add", "cast", *also_through, *MOVES} - {"gather"}
    others = {node.op for node in reachable([root])} - passed
    return [x.detail for x in reachable([root], frozenset(others)) if x.op == "tensor"]


def _signed_addends(root: Node) -> list[str]:
    return addends(root, ["negative"])
