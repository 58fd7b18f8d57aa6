"""The values that suit an input, by what the formulas do with it.

A kernel trusts an index, a label or a length, so one that is out of range would blame it for a
stray access. And a bug at a sentinel or a threshold shows only on that very value.
"""

import itertools
import math
import operator
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from opgauge.formula.graph import MOVES, Node, inputs_of, reachable
from opgauge.formula.masks import conditions_among, masks_among

Span = tuple[int, int]
"""The least and the largest value."""

_ANY: Span = (-(2**62), 2**62)
_LARGEST = 2**30
_COMPARISONS = ("less", "less_equal", "equal")
_ON_BITS = ("and", "or", "xor", "left_shift", "right_shift")
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "cast": int,
    "add": operator.add,
    "negative": operator.neg,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // (b or 1),
    "left_shift": lambda a, b: a << min(max(b, 0), 31),
    "right_shift": lambda a, b: a >> min(max(b, 0), 31),
    "minimum": min,
    "maximum": max,
    "less": operator.lt,
    "less_equal": operator.le,
}
_FOLLOWED = ("where", "remainder", "and", "sum", "cumsum", "min", "max")


class _Limit(NamedTuple):
    """One end of the range that an index or a length must keep to."""

    user: Node
    node: Node
    end: int
    is_upper: bool = True

    def holds(self, spans: Mapping[Node, Span]) -> bool:
        low, high = spans[self.node]
        return high <= self.end if self.is_upper else low >= self.end


class Meanings:
    """`tops` are the largest values that some integer inputs declare."""

    def __init__(self, outputs: Sequence[Node], tops: Mapping[str, int]) -> None:
        self._outputs, self._nodes, self._tops = outputs, reachable(outputs), tops
        self._limits = [limit for node in self._nodes for limit in _limits_at(node)]
        others = {x.op for x in self._nodes} - {*_MONOTONIC, *MOVES, *_FOLLOWED} | {*_COMPARISONS}
        self.places = _integers((x.node for x in self._limits), *others) - tops.keys()
        """Those that are indices, labels or lengths."""
        packed = (x for x in self._nodes if x.op in _ON_BITS and x.kind != "bool")
        self.words = {name for x in packed if (name := _read(x.operands[0]))}
        """Those that hold fields of bits."""
        tests = (x for x in self._nodes if x.op == "equal" and _constant(x.operands[1]) != 0)
        numbers = inputs_of(outputs, frozenset({"equal"})) | inputs_of(tests) | self.places
        hiding = dict.fromkeys(_integers(outputs), 1) | conditions_among(self._nodes)
        flags = {x: showing for x, showing in hiding.items() if x not in numbers and self._edges[x]}
        self.masks = flags | masks_among(self._nodes).showing
        """The inputs that hold 0 and 1, each with the one that hides nothing. They switch a term
        that hides scores, or are only ever compared with 0: a float, only to hide values."""

    def span_of(self, tensor: str) -> Span | None:
        """Of a place."""
        return self.spans[tensor] if tensor in self.places else None

    def tested(self, tensor: str) -> list[float]:
        """The numbers that it is compared with."""
        return [x for op, x in self._edges[tensor] if op in _COMPARISONS]

    def edges_of(self, tensor: str) -> list[float]:
        """The values at which a comparison with a number turns, or else a clamp. A sentinel is
        safe even where the formula applies it as a factor."""
        found = self._edges[tensor]
        tested = [(op, x) for op, x in found if op in _COMPARISONS]
        tested = tested or [(op, x) for op, x in found if math.isfinite(x)]
        sentinels = {x for op, x in tested if x < 0 or (op == "equal" and x > 0)}
        safe = {x for _, x in tested if x in sentinels or self._is_safe(tensor, x)}
        # A span's ends come up anyway.
        return sorted(safe.difference(self.span_of(tensor) or ()))

    def _is_safe(self, tensor: str, value: Any) -> bool:
        """Whether every limit that this value breaks lies in a branch that is not taken."""
        if tensor not in self.places or self.spans[tensor][0] <= value <= self.spans[tensor][1]:
            return True
        held = self.spans | {tensor: (value, value)}
        spans, taken = _spans(self._nodes, held), set(self._outputs)
        for node in (x for x in reversed(self._nodes) if x in taken):
            used = node.operands
            if node.op == "where":
                used = used[0], *(used[2 - truth] for truth in spans[used[0]])
            taken.update(used)
        return not any(x.user in taken for x in self._met(self.spans) - self._met(held))

    def _met(self, held: Mapping[str, Span]) -> set[_Limit]:
        spans = _spans(self._nodes, held)
        return {limit for limit in self._limits if limit.holds(spans)}

    @cached_property
    def _edges(self) -> Mapping[str, list[tuple[str, float]]]:
        edges: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for node in (x for x in self._nodes if x.op in (*_COMPARISONS, "minimum", "maximum")):
            for side, (x, other) in enumerate((node.operands, node.operands[::-1])):
                if (name := _read(x)) and (value := _constant(other)) is not None:
                    is_below = {"less": not side, "less_equal": side}.get(node.op, value <= 0)
                    step = 0 if node.op == "equal" or x.kind == "f32" else -1 if is_below else 1
                    edges[name] += [(node.op, value), (node.op, value + step)]
        for node in self._nodes:
            if node.op == "isinf" and (name := _read(node.operands[0])):
                edges[name] += [("equal", math.inf), ("equal", -math.inf)]
        return edges

    @cached_property
    def spans(self) -> dict[str, Span]:
        """They grow from 0 together, and then each on its own, as far as the limits let them."""
        names = sorted(self.places)
        held: dict[str, Span] = dict.fromkeys(names, (0, 0))
        held |= {name: (0, top) for name, top in self._tops.items()}
        kept = self._met(held)
        # What is clamped or wraps around has no limit, and needs to go past the end.
        past = 4 * max(limit.end + 1 for limit in self._limits)
        unknown = (x.end for x in self._limits if x.is_upper and x not in kept)
        past = max(min(past, _LARGEST, *unknown), 0)

        def grow(some: list[str]) -> None:
            def is_too_far(top: int) -> bool:
                return not kept <= self._met(held | dict.fromkeys(some, (0, top)))

            top = bisect_left(range(_LARGEST), True, key=is_too_far) - 1
            held.update(dict.fromkeys(some, (0, past if top == _LARGEST - 1 else top)))

        def lift(name: str, top: int) -> None:
            most = self._met(held | {name: (top, top)})

            def is_enough(low: int) -> bool:
                return most <= self._met(held | {name: (low, top)})

            held[name] = bisect_left(range(top), True, key=is_enough), top

        for some in (names, *([name] for name in names if len(names) > 1)):
            grow(some)
        for name in names:
            lift(name, held[name][1])
        return held


def _limits_at(node: Node) -> list[_Limit]:
    if node.op == "gather":
        table, places = node.operands
        last = table.shape[node.detail] - 1
        return [_Limit(node, places, last), _Limit(node, places, 0, is_upper=False)]
    for side, x in enumerate(node.operands if node.op in _COMPARISONS else ()):
        other = reachable([node.operands[1 - side]])
        leaves = {each.op for each in other}
        if x.kind != "f32" and "index" in leaves and "tensor" not in leaves:
            # A length may be one past the last position.
            is_length = (node.op, side) in (("less", 1), ("less_equal", 0))
            return [_Limit(node, x, _spans(other, {})[other[-1]][1] + is_length)]
    return []


def _spans(nodes: Sequence[Node], held: Mapping[str, Span]) -> dict[Node, Span]:
    """Of the integers and the conditions, while the inputs keep to `held`."""
    spans: dict[Node, Span] = {}
    for node in nodes:
        is_float = any(x.kind == "f32" for x in (node, *node.operands))
        unknown = (0, 1) if node.kind == "bool" else _ANY
        known = None if is_float else _step(node, [spans[x] for x in node.operands], held)
        spans[node] = known or unknown
    return spans


def _step(node: Node, operands: list[Span], held: Mapping[str, Span]) -> Span | None:
    ends: list[int]
    match node.op, operands:
        case "constant" | "index", _:
            ends = [0, node.shape[0] - 1] if node.op == "index" else [int(node.detail.value)]
        case "tensor", _:
            return held.get(node.detail)
        case "where", [(surely, maybe), a, b]:
            ends = [*(a if maybe else ()), *(() if surely else b)]
        case "remainder", [(low, high), (_, divisor)]:
            return 0, min(high, divisor - 1) if low >= 0 else divisor - 1
        case "and" | "or", _ if node.kind == "bool":
            ends = list(map(min if node.op == "and" else max, *operands))
        case "not", [(low, high)] if node.kind == "bool":
            ends = [1 - low, 1 - high]
        case "equal", [(low, high), (other, last)]:
            ends = [low == high == other == last, low <= last and other <= high]
        case "and", _:
            return 0, min(high if low >= 0 else _ANY[1] for low, high in operands)
        case "sum" | "cumsum", [(low, high)]:
            count = math.prod(node.operands[0].shape[axis] for axis in node.axes)
            ends = [low, high, low * count, high * count]
        case op, _ if op in MOVES or op in ("min", "max"):
            ends = list(itertools.chain(*operands[: 1 if op == "gather" else None]))
        case op, _ if op in _MONOTONIC:
            ends = list(itertools.starmap(_MONOTONIC[op], itertools.product(*operands)))
        case _:
            return None
    return max(min(ends), _ANY[0]), min(max(ends), _ANY[1])


def _integers(roots: Iterable[Node], *stop_at: str) -> set[str]:
    nodes = reachable(roots, frozenset(stop_at))
    return {x.detail for x in nodes if x.op == "tensor" and x.kind != "f32"}


def _read(node: Node) -> str | None:
    """The input whose values this is, but for their places and signs."""
    while node.op in MOVES or node.op == "abs":
        node = node.operands[0]
    return node.detail if node.op == "tensor" else None


def _constant(node: Node) -> float | None:
    return node.detail.value.item() if node.op == "constant" else None
