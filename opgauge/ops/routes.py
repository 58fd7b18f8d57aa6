"""How the elements of a tensor reach the rows of a sum, through slices, joins and tables."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from opgauge.formula.graph import Node, Shape
from opgauge.ops.patterns import Patch, Pattern
from opgauge.ops.sparse_rows import Rows
from opgauge.tensor.spec import Array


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
class Route:
    """How a node's elements reach the rows of a sum."""

    rows: Rows
    moves: tuple[_Move, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.moves[0].source) if self.moves else self.rows.count * self.rows.length

    def after(self, move: _Move) -> "Route":
        return Route(self.rows, (move, *self.moves))

    def scaled(self, gain: float) -> "Route":
        return Route(replace(self.rows, gain=self.rows.gain * gain), self.moves)


def route_of(x: Node, axes: Collection[int]) -> Route:
    length = math.prod(x.shape[axis] for axis in axes)
    rows = Rows(length, math.prod(x.shape[max(axes) :][1:]), math.prod(x.shape) // length)
    if max(axes) - min(axes) == len(axes) - 1:
        return Route(rows)
    # Axes that lie apart, as a batch norm's do, are brought together at the end.
    order = tuple(sorted(range(-len(x.shape), 0), key=lambda axis: axis in axes))
    together = _Move(x.shape, tuple(x.shape[a] for a in order), tuple(map(range, x.shape)), order)
    return Route(replace(rows, inner=1), (together,))


def routes_of_operands(node: Node, route: Route) -> list[tuple[Node, Route]]:
    """Of those that would make the node sparse, or their part of it, if they were."""
    if not node.operands:
        return []
    rows, x, axis = route.rows, node.operands[0], _axis_of(route, node.shape)
    whole = tuple(map(range, x.shape))
    match node.op:
        case "negative":
            return [(x, route.scaled(-1))]
        case "transpose" if axis is not None:
            return [(x, Route(replace(rows, inner=math.prod(x.shape[node.detail[axis] :][1:]))))]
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


def route_of_broadcast(node: Node, x: Node, route: Route) -> Route | None:
    """Of an operand that several rows of the sum share, as `x` in `x[:, None] - y`."""
    axis = _axis_of(route, node.shape)
    if axis is None or len(x.shape) < -axis or x.shape[axis] != node.shape[axis]:
        return None
    own = route_of(x, (axis,)).rows
    return Route(replace(route.rows, inner=own.inner, count=own.count))


def _routes_of_table(gather: Node, route: Route) -> list[tuple[Node, Route]]:
    """The indices will count up, and begin again at the table's end."""
    table, places = gather.operands
    rows, along = route.rows, gather.detail
    size, inner = table.shape[along], math.prod(gather.shape[along:][1:])
    if math.prod(places.shape) == places.shape[along] <= size:
        taken = tuple(map(range, gather.shape))
        return [(table, route.after(_Move(table.shape, gather.shape, taken)))]
    axis = _axis_of(route, gather.shape)
    if axis is not None and axis != along:
        own = route_of(table, (axis,)).rows
    elif rows.inner == inner and not route.moves:
        own = replace(route_of(table, (along,)).rows, repeats=math.ceil(rows.length / size))
    else:
        return []
    layout = {name: getattr(own, name) for name in ("length", "inner", "count", "repeats")}
    return [(table, Route(replace(rows, **layout)))]


def _axis_of(route: Route, shape: Shape) -> int | None:
    """The axis that the sum runs along, if it is one axis of this shape."""
    wanted = (route.rows.length, route.rows.inner)
    axes = (a for a in range(-len(shape), 0) if (shape[a], math.prod(shape[a:][1:])) == wanted)
    return None if route.moves else next(axes, None)


def scattered(
    routes: list[Route], at: Callable[[Rows, Patch, Array], Array], factor: Pattern, patch: Patch
) -> Array:
    """For a tensor that is folded as one row. What no sum takes is a factor, or must not be met."""
    values = factor(patch).ravel()
    for route in reversed(routes):
        rows, places, is_taken = route.rows, patch.col.ravel(), np.ones(values.shape, bool)
        for move in route.moves:
            places, is_taken = move.of(places, is_taken)
        shape = (rows.count // rows.inner, rows.length, rows.inner)
        outer, col, inner = np.unravel_index(places[is_taken], shape)
        own = replace(patch, row=outer * rows.inner + inner, cols=rows.length)
        values[is_taken] = at(rows, own, col)
    return values.reshape(patch.shape)
