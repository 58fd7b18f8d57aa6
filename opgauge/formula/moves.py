"""The functions that rearrange elements, and the matrix product: the shapes that they give."""

import math
from collections.abc import Callable
from types import EllipsisType
from typing import TypeAlias

from opgauge.formula.graph import Graph, Node, Operand, broadcast, common_kind, shape_text

Value: TypeAlias = Operand | tuple["Value", ...] | slice | EllipsisType | str | None
"""What an expression gives. All but an operand only name axes, parts or choices."""


def operand(value: Value) -> Operand:
    if not isinstance(value, Node | int):
        raise ValueError(
            f"{'a list' if isinstance(value, tuple) else repr(value)} is not a number or a tensor"
        )
    return value


def tensor(graph: Graph, x: Value) -> Node:
    return graph.cast(operand(x), common_kind([operand(x)]))


def whole(value: Value) -> int:
    if not isinstance(value, int):
        raise ValueError("an axis, a size or a slice's end must be a whole number; divide with //")
    return value


def within(place: int, length: int) -> int:
    if not -length <= place < length:
        raise ValueError(f"[{place}] is out of range for {length} items")
    return place % length


def axes_of(x: Node, axis: Value, ordered: bool = True) -> tuple[int, ...]:
    """Counted from the end. None means all."""
    rank = len(x.shape)
    named = range(rank) if axis is None else [whole(one) for one in _items(axis)]
    for one in named:
        if not -rank <= one < rank:
            raise ValueError(f"axis {one} is out of range for {rank} dimensions")
    axes = [one % rank - rank for one in named]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{axis} names an axis twice")
    return tuple(sorted(axes) if ordered else axes)


def without_axes(graph: Graph, x: Node, axes: tuple[int, ...]) -> Node:
    return graph.reshape(x, tuple(x.shape[a] for a in range(-len(x.shape), 0) if a not in axes))


def reshape(graph: Graph, /, x: Value, shape: Value) -> Node:
    node, sizes = tensor(graph, x), [whole(size) for size in _items(shape)]
    count = math.prod(node.shape)
    if sizes.count(-1) == 1 and all(sizes):
        sizes[sizes.index(-1)] = count // -math.prod(sizes)
    if math.prod(sizes) != count or min(sizes, default=1) < 1:
        raise ValueError(f"{shape_text(node.shape)} cannot take the shape {shape}")
    return graph.reshape(node, tuple(sizes))


def transpose(graph: Graph, /, x: Value, axes: Value = None) -> Node:
    node = tensor(graph, x)
    order = axes_of(node, axes, ordered=False)[:: -1 if axes is None else 1]
    if len(order) < len(node.shape):
        raise ValueError(f"transpose needs all {len(node.shape)} axes; swapaxes takes two")
    return graph.node("transpose", (node,), node.kind, tuple(node.shape[a] for a in order), order)


def swapaxes(graph: Graph, /, x: Value, a: Value, b: Value) -> Node:
    node = tensor(graph, x)
    first, second = axes_of(node, (whole(a), whole(b)))
    order = ({first: second, second: first}.get(one, one) for one in range(-len(node.shape), 0))
    return transpose(graph, node, tuple(order))


def concatenate(graph: Graph, /, parts: Value, axis: Value = 0) -> Node:
    if not isinstance(parts, tuple) or not parts:
        raise ValueError("concatenate and stack take a list of tensors, as in [a, b]")
    kind = common_kind(map(operand, parts))
    nodes = tuple(graph.cast(operand(part), kind) for part in parts)
    (along,) = axes_of(nodes[0], whole(axis))
    shape = list(nodes[0].shape)
    shape[along] = 0
    for node in nodes:
        if len(node.shape) != len(shape) or any(
            node.shape[a] != shape[a] for a in range(-len(shape), 0) if a != along
        ):
            names = " and ".join(shape_text(each.shape) for each in nodes)
            raise ValueError(f"{names} cannot be joined along axis {axis}")
        shape[along] += node.shape[along]
    return graph.node("concatenate", nodes, kind, tuple(shape), along)


def stack(graph: Graph, /, parts: Value, axis: Value = 0) -> Node:
    def widened(part: Value) -> Node:
        shape = (node := tensor(graph, part)).shape
        place = within(whole(axis), len(shape) + 1)
        return graph.reshape(node, (*shape[:place], 1, *shape[place:]))

    return concatenate(graph, tuple(map(widened, parts)) if isinstance(parts, tuple) else (), axis)


def take_along_axis(graph: Graph, /, x: Value, indices: Value, axis: Value = -1) -> Node:
    node, places = tensor(graph, x), tensor(graph, indices)
    (along,) = axes_of(node, whole(axis))
    if places.kind not in ("i32", "u32") or len(places.shape) != len(node.shape):
        raise ValueError(f"the indices must be integers, here in {len(node.shape)} dimensions")
    others = tuple(1 if a == along else node.shape[a] for a in range(-len(node.shape), 0))
    return graph.node("gather", (node, places), node.kind, broadcast(others, places.shape), along)


def take(graph: Graph, /, x: Value, indices: Value, axis: Value = 0) -> Node:
    node, places = tensor(graph, x), tensor(graph, indices)
    at = len(node.shape) + axes_of(node, whole(axis))[0]
    before, after = node.shape[:at], node.shape[at + 1 :]
    row = graph.reshape(places, (*[1] * len(before), math.prod(places.shape), *[1] * len(after)))
    return graph.reshape(take_along_axis(graph, node, row, at), (*before, *places.shape, *after))


def arange(graph: Graph, /, stop: Value) -> Node:
    if whole(stop) < 1:
        raise ValueError(f"arange({stop}) is empty")
    return graph.index((whole(stop),))


def pad(graph: Graph, /, x: Value, pad_width: Value, constant_values: Value = 0) -> Node:
    node, pairs = tensor(graph, x), [tuple(map(whole, _items(n))) for n in _items(pad_width)]
    if len(pairs) != len(node.shape) or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ValueError(f"pad needs (before, after) for each axis of {shape_text(node.shape)}")
    value = operand(constant_values)

    def border(axis: int, width: int) -> Node:
        shape = (*node.shape[:axis], width, *node.shape[axis + 1 :])
        # The condition only lends its shape.
        return graph.where(graph.reshape(arange(graph, math.prod(shape)), shape), value, value)

    for axis, widths in enumerate(pairs):
        before, after = ([border(axis, width)] if width else [] for width in widths)
        node = concatenate(graph, (*before, node, *after), axis) if any(widths) else node
    return node


def subscript(graph: Graph, x: Value, position: Value) -> Value:
    """`x[position]`: whole numbers, slices, None, `...`, and one tensor of indices."""
    if isinstance(x, tuple):
        return x[position] if isinstance(position, slice) else x[within(whole(position), len(x))]
    node, items = tensor(graph, x), list(_items(position))
    spare = len(node.shape) - sum(item not in (None, ...) for item in items)
    if spare < 0 or items.count(...) > 1:
        raise ValueError(f"{shape_text(node.shape)} takes an index an axis, and one ... at most")
    if sum(isinstance(item, Node) for item in items) > 1:
        raise ValueError(
            "one tensor at most may index another; for x[i, j] where x is a x b x c, "
            "write reshape(x, (-1, c))[i * b + j]"
        )
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * spare
    cuts: list[range] = []
    shape, gathers = [], []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        cut = range(node.shape[len(cuts)])
        if isinstance(item, Node):
            gathers.append((item, len(shape)))
        elif isinstance(item, slice):
            cut = cut[item]
        else:
            cut = cut[within(whole(item), len(cut)) :][:1]
        cuts.append(cut)
        shape += [] if isinstance(item, int) else [len(cut)]
    if not all(cuts):
        raise ValueError(f"the slice of {shape_text(node.shape)} is empty")
    if cuts != list(map(range, node.shape)):
        node = graph.node("slice", (node,), node.kind, tuple(map(len, cuts)), tuple(cuts))
    node = graph.reshape(node, tuple(shape))
    return take(graph, node, *gathers[0]) if gathers else node


def matmul(graph: Graph, /, a: Value, b: Value) -> Node:
    kind = common_kind([operand(a), operand(b), 0])
    left, right = (graph.cast(operand(x), kind) for x in (a, b))
    if not (left.shape and right.shape) or left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"{shape_text(left.shape)} @ {shape_text(right.shape)} do not fit")
    vectors = tuple(axis for axis, x in ((-2, left), (-1, right)) if len(x.shape) == 1)
    left = graph.reshape(left, (1, *left.shape)) if -2 in vectors else left
    right = graph.reshape(right, (*right.shape, 1)) if -1 in vectors else right
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return without_axes(
        graph, graph.node("matmul", (left, right), kind, shape, None, (-1,)), vectors
    )


def _items(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


_PUBLIC = (reshape, transpose, swapaxes, concatenate, stack, take, take_along_axis, arange, pad)
FUNCTIONS: dict[str, Callable[..., Node]] = {each.__name__: each for each in (*_PUBLIC, matmul)}
