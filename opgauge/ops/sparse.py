"""Which inputs hold the terms of the pattern `sparse`. Each sum is followed back to them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from opgauge.formula import elementwise
from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.estimate import Estimate
from opgauge.formula.functions import squared
from opgauge.formula.graph import MOVES, NOT_ELEMENTWISE, SUMS, Node, Shape, reachable
from opgauge.formula.reductions import shifted_exponent, sum_key, variance_key
from opgauge.ops.aiming import Inputs, aimed
from opgauge.ops.patterns import Patch, Pattern, zeros
from opgauge.ops.sparse_rows import SILENT, Rows
from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array, Folded

NAME = "sparse"
DIVISORS = "sparse_divisors"
"""For the sums that `sparse` leaves dense: the weights of attention, or a cosine's other norm."""
ADDING = SUMS | {"cumsum", "matmul", "prod"}

_MOST_SEARCHED = 2000
_LONGEST_FUNCTION = 16
# The ends of the range that terms are drawn from, on one side of the value that silences them.
_TERMS = np.array([1, 16])


@dataclass(frozen=True)
class _Move:
    """Takes an element from its place in a tensor of the shape `source` to one in `target`."""

    source: Shape
    target: Shape
    cuts: tuple[range, ...]
    """For each axis of the source, the places that those of the target come from."""
    order: tuple[int, ...] = ()
    """The source's axes in the order of the target's, if that is another."""

    def of(self, places: Array, is_taken: Array) -> tuple[Array, Array]:
        moved = []
        for at, cut in zip(np.unravel_index(places, self.source), self.cuts, strict=True):
            turn, between = np.divmod(at - cut.start, cut.step)
            is_taken = is_taken & (between == 0) & (turn >= 0) & (turn < len(cut))
            moved.append(turn)
        moved = [moved[axis] for axis in self.order] or moved
        return np.ravel_multi_index(moved, self.target, mode="clip"), is_taken


@dataclass(frozen=True)
class _Route:
    """How a node's elements reach the rows of a sum."""

    rows: Rows
    moves: tuple[_Move, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.moves[0].source) if self.moves else self.rows.count * self.rows.length

    def after(self, move: _Move) -> "_Route":
        return _Route(self.rows, (move, *self.moves))

    def scaled(self, gain: float) -> "_Route":
        return _Route(replace(self.rows, gain=self.rows.gain * gain), self.moves)


def _near_one(patch: Patch) -> Array:
    return patch.uniform(1, 1.25)


def _one(patch: Patch) -> Array:
    return np.ones(patch.shape)


def _scattered(routes: list[_Route], patch: Patch) -> Array:
    """For a tensor that is folded as one row. What no sum takes is a factor, or must not be met."""
    values = _near_one(patch).ravel()
    for route in reversed(routes):
        rows, places, is_taken = route.rows, patch.col.ravel(), np.ones(values.shape, bool)
        for move in route.moves:
            places, is_taken = move.of(places, is_taken)
        shape = (rows.count // rows.inner, rows.length, rows.inner)
        outer, col, inner = np.unravel_index(places[is_taken], shape)
        own = replace(patch, row=outer * rows.inner + inner, cols=rows.length)
        values[is_taken] = rows.at(own, col)
    return values.reshape(patch.shape)


def _in_turn(below: int, patch: Patch) -> Array:
    return patch.col % below


class SparsePlan:
    """What each input holds, so that the op's sums get such rows. `floats` are the float
    inputs, `free` those of them that may take any values, and `positive` any above 0. With
    `uses_factors`, an input that multiplies the terms of one sum may hold those of another."""

    def __init__(
        self,
        outputs: Mapping[Node, StorageType],
        floats: Collection[str],
        free: Collection[str],
        positive: Collection[str],
        uses_factors: bool = False,
    ) -> None:
        self._free, self._positive, self._uses_factors = free, positive, uses_factors
        self._narrow = {x: t for x, t in outputs.items() if t.is_float and t.numpy.itemsize == 2}
        self._routes: dict[str, list[_Route]] = {}
        self._indices: dict[str, Node] = {}
        """The inputs that pick terms from a table, with the gather that does so."""
        # Whatever is added to a term or to a result would hide it.
        self._zeros = {name for output in outputs for name in _signed_addends(output)} & set(floats)
        self._factors: set[str] = set()
        self._searched: dict[tuple[Node, _Route], bool] = {}
        self.sums: set[object] = set()
        nodes = [node for node in reachable(outputs) if node.op in ADDING and node.kind == "f32"]
        self._unsummed = set(floats) - {x.detail for x in reachable(nodes) if x.op == "tensor"}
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
                return partial(_scattered, routes)
            stretch, few = self._aims
            return replace(routes[0].rows, stretch_sizes=stretch, few_sizes=few).fill
        if gather := self._indices.get(tensor):
            return partial(_in_turn, gather.operands[0].shape[gather.detail])
        if self._norm and tensor in self._unsummed:
            return partial(self._norm.affine, tensor in self._zeros)
        if tensor in self._factors - self._zeros:
            return _one if any(self._aims) else _near_one
        return zeros if tensor in self._zeros else None

    def folded(self, tensor: str, size: int) -> Folded | None:
        """The rows and columns that `pattern_for` needs this tensor to have."""
        if (routes := self._routes.get(tensor)) and not routes[0].moves:
            rows = routes[0].rows
            return rows.count // rows.inner, rows.length, rows.inner
        return (1, size, 1) if routes or tensor in self._indices else None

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
            sides = [(a, _route(a, (-1,)), b), (b, _route(b, (-2,)), a)]
            for x, route, other in sorted(sides, key=lambda side: -side[1].rows.count):
                # A softmax's own sum has no zeros, and each term takes on its error.
                is_weighed = any(map(shifted_exponent, reachable([other])))
                rows = replace(route.rows, dense_sum=route.rows.length * is_weighed)
                if self._carry(x, replace(route, rows=rows)):
                    self._scales_by(other)
                    return True
            return False
        route = _route(node.operands[0], node.axes)
        if node.op == "prod":
            # A stretch of factors this near to 1 stays in range, in any order.
            factors = _Route(replace(route.rows, rest=1.0, gain=16.0), route.moves)
            return node.operands[0].op == "tensor" and self._carry(node.operands[0], factors)
        has_mean, has_variance = node.op in ("mean", "var"), node.op == "var"
        spread_of = node.operands[0] if has_variance else squared(node.operands[0])
        is_spread = bool(has_mean and spread_of and addends(spread_of, ["stored"]))
        rows = replace(
            route.rows, has_mean=has_mean, has_variance=has_variance, is_spread=is_spread
        )
        rows = replace(rows, needs_margin=bool(self._narrow) or self._uses_factors)
        return self._carry(node.operands[0], replace(route, rows=rows))

    def _carry(self, node: Node, route: _Route) -> bool:
        """Whether there are inputs that can make `node` sparse. They are given those rows."""
        if (node, route) not in self._searched:
            fits = node.kind == "f32" and math.prod(node.shape) == route.size
            # Gains that differ on each way to a shared subexpression would multiply the search.
            fits &= len(self._searched) < _MOST_SEARCHED
            self._searched[node, route] = fits and self._search(node, route)
        return self._searched[node, route]

    def _search(self, node: Node, route: _Route) -> bool:
        if node.op == "tensor":
            rows = route.rows
            is_positive = rows.is_one_sided and min(rows.rest, rows.gain) > 0
            fits = node.detail in self._free or (is_positive and node.detail in self._positive)
            return fits and self._holds(node.detail, route)
        for x, rest, side in _silencers(node):
            if not rest and node.op in ("negative", "multiply", "divide"):
                break
            if not (rest and route.rows.is_exponent):
                return self._carry(x, replace(route, rows=_silenced_at(route.rows, rest, side)))
        if node.op in ("add", "where"):
            silent = [x for x in node.operands[-2:] if not self._carry(x, route)]
            if len(silent) == 1:
                self._zeros.update(name for name in _signed_addends(*silent) if name in self._free)
            return len(silent) < 2
        if node.op in ("multiply", "divide"):
            divides = node.op == "divide"
            for x, factor in [node.operands, node.operands[::-1]][: 2 - divides]:
                if self._carry(x, route.scaled(_gain(factor, divides))):
                    self._scales_by(factor)
                    return True
        found = [self._carry(x, onward) for x, onward in _routes_of_operands(node, route)]
        if node.op == "gather" and any(found):
            self._indices |= dict.fromkeys(addends(node.operands[1]), node)
        return any(found)

    def _holds(self, tensor: str, route: _Route) -> bool:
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


def _silenced_at(rows: Rows, rest: float, side: int) -> Rows:
    if abs(rest) == -SILENT:
        return replace(rows, gain=rest / SILENT, is_exponent=True)
    if rest:
        return replace(rows, gain=side or 1, rest=rest, is_one_sided=True)
    return replace(rows, gain=side, is_one_sided=True) if side and not rows.is_exponent else rows


def _silencers(node: Node) -> Iterator[tuple[Node, float, int]]:
    """Each node that this one is an element-wise function of, the nearest first, with a value of it
    that gives 0. The last is 1 or -1 if only the values on that side of it make good terms."""
    steps: list[Node] = []
    pending = {node}
    while pending and len(steps) < _LONGEST_FUNCTION:
        last = max(pending, key=lambda x: x.position)
        if last.op in NOT_ELEMENTWISE or not last.operands:
            return
        steps.insert(0, last)
        pending = (pending - {last}) | {x for x in last.operands if x.op != "constant"}
        for x in (x for x in pending if len(pending) == 1 and x.kind == "f32"):
            for rest in (0, SILENT, -SILENT, *_constants_in(steps) * (x.op == "tensor")):
                around = rest * (abs(rest) != -SILENT) + np.outer([1, -1], _TERMS)
                if _tried(x, steps, np.array([rest], float))[0] < 1e-15:
                    sizes = _tried(x, steps, around)
                    above, below = np.where(np.isfinite(sizes).all(1), sizes[:, 0], 0)
                    if above or below:
                        yield x, rest, int(below < above / 2) - int(above < below / 2)


def _constants_in(steps: list[Node]) -> list[float]:
    """Those that bf16 holds, with either sign; and 1, for a logarithm."""
    found = (x.detail.value for step in steps for x in step.operands if x.op == "constant")
    sizes = {
        1.0,
        *(abs(float(value)) for value in found if 0 < abs(value) <= 8 and value % 0.25 == 0),
    }
    return [sign * size for size in sorted(sizes) for sign in (1, -1)]


@np.errstate(all="ignore")
def _tried(argument: Node, steps: list[Node], values: Array) -> Array:
    known = {argument: Estimate(values * 1.0)}
    for step in steps:
        operands = [known.get(x, x.detail) for x in step.operands]
        known[step] = elementwise.apply(step.op, step.kind, operands, Arithmetic(), step.detail)
    return np.abs(known[steps[-1]].value)


def _routes_of_operands(node: Node, route: _Route) -> list[tuple[Node, _Route]]:
    """Of those that would make the node sparse, or their part of it, if they were."""
    if not node.operands:
        return []
    rows, x, axis = route.rows, node.operands[0], _axis_of(route, node.shape)
    whole = tuple(map(range, x.shape))
    match node.op:
        case "negative":
            return [(x, route.scaled(-1))]
        case "transpose" if axis is not None:
            return [(x, _Route(replace(rows, inner=math.prod(x.shape[node.detail[axis] :][1:]))))]
        case "transpose":
            return [(x, route.after(_Move(x.shape, node.shape, whole, node.detail)))]
        case "slice":
            return [(x, route.after(_Move(x.shape, node.shape, node.detail)))]
        case "concatenate":
            found, before, cuts = [], 0, list(map(range, node.shape))
            for part in node.operands:
                cuts[node.detail] = range(-before, node.shape[node.detail] - before)
                found.append((part, route.after(_Move(part.shape, node.shape, tuple(cuts)))))
                before += part.shape[node.detail]
            return found
        case "gather":
            return _routes_of_table(node, route)
    return [(x, route)] if node.op == "reshape" else []


def _routes_of_table(gather: Node, route: _Route) -> list[tuple[Node, _Route]]:
    """The indices will count up, and begin again at the table's end."""
    table, places = gather.operands
    rows, along = route.rows, gather.detail
    size, inner = table.shape[along], math.prod(gather.shape[along:][1:])
    if math.prod(places.shape) == places.shape[along] <= size:
        taken = tuple(map(range, gather.shape))
        return [(table, route.after(_Move(table.shape, gather.shape, taken)))]
    axis = _axis_of(route, gather.shape)
    if axis is not None and axis != along:
        own = _route(table, (axis,)).rows
    elif rows.inner == inner and not route.moves:
        own = replace(_route(table, (along,)).rows, repeats=math.ceil(rows.length / size))
    else:
        return []
    layout = {name: getattr(own, name) for name in ("length", "inner", "count", "repeats")}
    return [(table, _Route(replace(rows, **layout)))]


def _axis_of(route: _Route, shape: Shape) -> int | None:
    """The axis that the sum runs along, if it is one axis of this shape."""
    wanted = (route.rows.length, route.rows.inner)
    axes = (a for a in range(-len(shape), 0) if (shape[a], math.prod(shape[a:][1:])) == wanted)
    return None if route.moves else next(axes, None)


def _gain(factor: Node, divides: bool) -> float:
    value = float(factor.detail.value) if factor.op == "constant" else 1.0
    # Beyond this range the values that make up for it would not fit f16.
    return value ** (-1 if divides else 1) if 2**-9 < abs(value) < 2**9 else math.copysign(1, value)


def length_of(node: Node) -> int:
    return math.prod(node.operands[0].shape[axis] for axis in node.axes)


def _route(x: Node, axes: Collection[int]) -> _Route:
    length = math.prod(x.shape[axis] for axis in axes)
    rows = Rows(length, math.prod(x.shape[max(axes) :][1:]), math.prod(x.shape) // length)
    if max(axes) - min(axes) == len(axes) - 1:
        return _Route(rows)
    # Axes that lie apart, as a batch norm's do, are brought together at the end.
    order = tuple(sorted(range(-len(x.shape), 0), key=lambda axis: axis in axes))
    together = _Move(x.shape, tuple(x.shape[a] for a in order), tuple(map(range, x.shape)), order)
    return _Route(replace(rows, inner=1), (together,))


def addends(root: Node, also_through: Collection[str] = ()) -> list[str]:
    """The tensors that this node is a plain sum of."""
    passed = {"add", "cast", *also_through, *MOVES} - {"gather"}
    others = {node.op for node in reachable([root])} - passed
    return [x.detail for x in reachable([root], frozenset(others)) if x.op == "tensor"]


def _signed_addends(root: Node) -> list[str]:
    return addends(root, ["negative"])
