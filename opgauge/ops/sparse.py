"""Which inputs hold the terms of the pattern `sparse`. Each sum is followed back to them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from opgauge.formula.functions import squared
from opgauge.formula.graph import MOVES, SUMS, Node, inputs_of, reachable
from opgauge.formula.reductions import shifted_exponent, sum_key, variance_key
from opgauge.ops.aiming import Inputs, aimed
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.ops.routes import Route, route_of, route_of_broadcast, routes_of_operands, scattered
from opgauge.ops.silencers import silenced_at, silencers
from opgauge.ops.sparse_rows import Rows
from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array, Folded

NAME = "sparse"
ADDING = SUMS | {"cumsum", "matmul", "prod"}

_MOST_SEARCHED = 2000


def _near_one(patch: Patch) -> Array:
    return patch.uniform(1, 1.25)


def ones(patch: Patch) -> Array:
    return np.ones(patch.shape)


def in_turn(low: int, high: int, patch: Patch) -> Array:
    places: Array = low + patch.col % (high + 1 - low)
    return places


class SparsePlan:
    """What each input holds, so that the op's sums get such rows. `floats` are the float
    inputs, `free` those of them that may take any values, and `positive` any above 0."""

    _uses_factors = False
    """An input that multiplies the terms of one sum may hold those of another."""
    _floor = 1e-15
    """What a term may be, where it should vanish."""

    def __init__(
        self,
        outputs: Mapping[Node, StorageType],
        floats: Collection[str],
        free: Collection[str],
        positive: Collection[str],
    ) -> None:
        self._free, self._positive = free, positive
        self._narrow = {x: t for x, t in outputs.items() if t.is_float and t.numpy.itemsize == 2}
        self._routes: dict[str, list[Route]] = {}
        self.indices: set[str] = set()
        """The inputs that pick terms from a table."""
        # Whatever is added to a term or to a result would hide it.
        self._zeros = {name for output in outputs for name in _signed_addends(output)} & set(floats)
        self._factors: set[str] = set()
        self._searched: dict[tuple[Node, Route], bool] = {}
        self.sums: set[object] = set()
        nodes = [node for node in reachable(outputs) if node.op in ADDING and node.kind == "f32"]
        self._unsummed = set(floats) - inputs_of(nodes)
        for node in sorted(nodes, key=_urgency):
            if self._serves(node):
                self.sums |= {sum_key(node), *[variance_key(node)][: node.op == "var"]}
        self.carriers = {name: routes[0].rows for name, routes in self._routes.items()}
        """The inputs that hold the terms."""
        norms = (rows for rows in self.carriers.values() if rows.has_variance or rows.is_spread)
        self._norm = next(norms, None)

    @property
    def runs(self) -> int:
        """With consecutive seeds, to give every column a term."""
        return max((math.ceil(x.period / x.count) for x in self.carriers.values()), default=0)

    def pattern_for(self, tensor: str) -> Pattern | None:
        if routes := self._routes.get(tensor):
            if routes[0].moves:
                return partial(scattered, routes, Rows.at, _near_one)
            stretch, few = self._aims
            return replace(routes[0].rows, stretch_sizes=stretch, few_sizes=few).fill
        if self._norm and tensor in self._unsummed:
            return partial(self._norm.affine, tensor in self._zeros)
        if tensor in self._factors - self._zeros:
            return ones if any(self._aims) else _near_one
        return zeros if tensor in self._zeros else None

    def folded(self, tensor: str, size: int) -> Folded | None:
        """The rows and columns that `pattern_for` needs this tensor to have."""
        if (routes := self._routes.get(tensor)) and not routes[0].moves:
            rows = routes[0].rows
            return rows.count // rows.inner, rows.length, rows.inner
        return (1, size, 1) if routes or tensor in self.indices else None

    @cached_property
    def _aims(self) -> tuple[tuple[float, ...], tuple[tuple[float, ...], ...]]:
        """The sizes in a stretch that show one term less, and those of six that show n ± 1."""
        rows, *others = self.carriers.values()
        is_varied = rows.is_exponent and any(math.prod(x.shape) > rows.count for x in self._narrow)
        if is_varied or not self._narrow or any(x.period != rows.period for x in others):
            return (), ()
        fixed = dict.fromkeys(self._factors, 1.0) | dict.fromkeys(self._zeros, 0.0)
        inputs: Inputs = {**fixed, **self.carriers}
        aim = partial(aimed, self._narrow, inputs, rows.length)
        stretch = aim(
            (rows.stretch - 2, 2), ((0, 1), (1, 1.3 + rows.is_exponent / 2)), -1 / rows.stretch
        )
        errors = (1 / rows.length, -1 / rows.length) * rows.has_mean
        few = (aim((2, 2, 2), ((3, 4), (-2, 3), (-8, -2)), error) for error in errors)
        return stretch, tuple(filter(None, few))

    def _serves(self, node: Node) -> bool:
        if node.op == "matmul":
            a, b = node.operands
            sides = [(a, route_of(a, (-1,)), b), (b, route_of(b, (-2,)), a)]
            for x, route, other in sorted(sides, key=lambda side: -side[1].rows.count):
                # A softmax's own sum has no zeros, and each term takes on its error.
                is_weighed = any(map(shifted_exponent, reachable([other])))
                rows = replace(route.rows, dense_sum=route.rows.length * is_weighed)
                if self._carry(x, replace(route, rows=rows)):
                    self._scales_by(other)
                    return True
            return False
        route = route_of(node.operands[0], node.axes)
        if node.op == "prod":
            # A stretch of factors this near to 1 stays in range, in any order.
            factors = Route(replace(route.rows, rest=1.0, gain=16.0), route.moves)
            return node.operands[0].op == "tensor" and self._carry(node.operands[0], factors)
        has_mean, has_variance = node.op in ("mean", "var"), node.op == "var"
        spread_of = node.operands[0] if has_variance else squared(node.operands[0])
        is_spread = bool(has_mean and spread_of and addends(spread_of, ["stored"]))
        rows = replace(
            route.rows, has_mean=has_mean, has_variance=has_variance, is_spread=is_spread
        )
        rows = replace(rows, needs_margin=bool(self._narrow))
        return self._carry(node.operands[0], replace(route, rows=rows))

    def _carry(self, node: Node, route: Route) -> bool:
        """Whether there are inputs that can make `node` sparse. They are given those rows."""
        if (node, route) not in self._searched:
            fits = node.kind == "f32" and math.prod(node.shape) == route.size
            # Gains that differ on each way to a shared subexpression would multiply the search.
            fits &= len(self._searched) < _MOST_SEARCHED
            self._searched[node, route] = fits and self._search(node, route)
        return self._searched[node, route]

    def _search(self, node: Node, route: Route) -> bool:
        if node.op == "tensor":
            rows = route.rows
            is_positive = rows.is_one_sided and min(rows.rest, rows.gain) > 0
            fits = node.detail in self._free or (is_positive and node.detail in self._positive)
            return fits and self._holds(node.detail, route)
        for x, rest, side in silencers(node, self._floor):
            if not rest and node.op in ("negative", "multiply", "divide"):
                break
            if not (rest and route.rows.is_exponent):
                return self._carry(x, replace(route, rows=silenced_at(route.rows, rest, side)))
        if node.op in ("add", "where"):
            silent = [x for x in node.operands[-2:] if not self._carry(x, route)]
            if len(silent) == 1:
                self._zeros.update(name for name in _signed_addends(*silent) if name in self._free)
            return len(silent) < 2 or self._carry_broadcast(node, route)
        if node.op in ("multiply", "divide"):
            divides = node.op == "divide"
            for x, factor in [node.operands, node.operands[::-1]][: 2 - divides]:
                if self._carry(x, route.scaled(_gain(factor, divides))):
                    self._scales_by(factor)
                    return True
            return node.op == "multiply" and self._carry_broadcast(node, route)
        found = [self._carry(x, onward) for x, onward in routes_of_operands(node, route)]
        if node.op == "gather" and any(found):
            self.indices.update(addends(node.operands[1]))
        return any(found)

    def _carry_broadcast(self, node: Node, route: Route) -> bool:
        """In the operand with the most rows, where none that has them all can hold the terms. One
        that is added must then be 0. A mean's rows must cancel, which a mask may undo."""
        pair = sorted(node.operands[-2:], key=lambda x: -math.prod(x.shape))
        is_added = node.op != "multiply"
        if route.rows.has_mean or (is_added and pair[0].shape == node.shape):
            return False
        for x, other in (pair, pair[::-1]):
            if (onward := route_of_broadcast(node, x, route)) and self._carry(x, onward):
                if is_added:
                    self._zeros.update(set(_signed_addends(other)) & set(self._free))
                else:
                    self._scales_by(other)
                return True
        return False

    def _holds(self, tensor: str, route: Route) -> bool:
        if tensor in self._factors - self._routes.keys() and not self._uses_factors:
            return False
        known = self._routes.setdefault(tensor, [route])
        if known[0].moves and route.moves:
            known += [route] * all(route.moves != each.moves for each in known)
            return True
        both = (known[0], route)
        ways = {
            (x.rows.length, x.rows.inner, x.rows.is_exponent, x.rows.rest, x.moves) for x in both
        }
        return len(ways) == 1

    def _scales_by(self, factor: Node) -> None:
        nodes = reachable([factor])
        self._factors.update(self._free_among(nodes))
        # Scores of 0 weigh all terms alike, and exactly so in any arithmetic.
        scores = filter(None, map(shifted_exponent, nodes))
        self._zeros.update(self._free_among(reachable(scores)))

    def _free_among(self, nodes: list[Node]) -> set[str]:
        return {node.detail for node in nodes if node.op == "tensor" and node.detail in self._free}


def _urgency(node: Node) -> tuple[int, ...]:
    """The most demanding go first, since an element can serve only one layout of rows. A dot
    product goes before its norms, or both inputs would hold the same terms and its cosine be 1."""
    terms = node.operands[0]
    is_dot = (node.op, terms.op) == ("sum", "multiply") and len(set(terms.operands)) == 2
    return -length_of(node), node.op != "var", node.op != "mean", not is_dot


def _gain(factor: Node, divides: bool) -> float:
    value = float(factor.detail.value) if factor.op == "constant" else 1.0
    # Beyond this range the values that make up for it would not fit f16.
    return value ** (-1 if divides else 1) if 2**-9 < abs(value) < 2**9 else math.copysign(1, value)


def length_of(node: Node) -> int:
    return math.prod(node.operands[0].shape[axis] for axis in node.axes)


def addends(root: Node, also_through: Collection[str] = ()) -> list[str]:
    """The tensors that this node is a plain sum of."""
    passed = {"add", "cast", *also_through, *MOVES} - {"gather"}
    others = {node.op for node in reachable([root])} - passed
    return [x.detail for x in reachable([root], frozenset(others)) if x.op == "tensor"]


def _signed_addends(root: Node) -> list[str]:
    return addends(root, ["negative"])
