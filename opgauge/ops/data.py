"""Which pattern fills which input. That follows from what the formulas do with each."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from opgauge.base.models import AnyLetterCase
from opgauge.formula.formulas import Formulas
from opgauge.formula.graph import MOVES, NOT_ELEMENTWISE, REDUCTIONS, SUMS, Node, Shape, reachable
from opgauge.formula.parser import Use
from opgauge.ops import traps
from opgauge.ops.patterns import (
    PLAIN,
    Pattern,
    mixture,
    normal,
    places_up_to,
    positive,
    whole_numbers,
)
from opgauge.ops.traps import FAMILIES, Family
from opgauge.tensor.spec import Folded, TensorSpec

PATTERNS = {
    pattern.__name__: pattern
    for pattern in (*PLAIN, *(p for family in FAMILIES for p in (*family.patterns, family.narrow)))
}

_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "prod")
_NEED_POSITIVE = ("sqrt", "rsqrt", "log", "log2")
_INFINITE = (traps.masked, traps.infinities, traps.nans)


def _is_a_pattern(name: str, own: tuple[str, ...] = ()) -> str:
    if name not in (known := (*own, *PATTERNS, "mixed")):
        raise ValueError(f"{name!r} is none of {', '.join(known)}")
    return name


def pattern_name(*own: str) -> object:
    """The type of a case's `data`, for an op that has these patterns of its own."""
    return Annotated[str, AnyLetterCase, AfterValidator(lambda name: _is_a_pattern(name, own))]


PatternName = Annotated[str, AnyLetterCase, AfterValidator(lambda name: _is_a_pattern(name))]


class Data:
    """`views` are the tensors' shapes in the formulas, and `own` the patterns that some declare.
    `recipes` are the op file's `patterns`, `along` the axes that tensors declare for rows, and
    `tops` the largest values that integer tensors declare."""

    def __init__(
        self,
        formulas: Formulas,
        specs: Mapping[str, TensorSpec],
        views: Mapping[str, Shape],
        own: Mapping[str, str],
        is_named: bool,
        recipes: Mapping[str, Mapping[str, str]],
        along: Mapping[str, int],
        tops: Mapping[str, int],
    ) -> None:
        self._recipes, self._along, self._tops = recipes, along, tops
        self._gates: dict[str, range] = {}
        self._specs, self._views, self._own = specs, views, dict(own)
        self._nodes = reachable(formula.node for formula in formulas.outputs)
        self._reduced = {each.name for each in formulas.outputs if each.node.op in REDUCTIONS}
        for node in self._nodes if is_named else ():
            if node.op in _NEED_POSITIVE:
                self._own = dict.fromkeys(_addends(node.operands[0]), positive.__name__) | self._own
        self.families: list[Family] = []
        self._aimed_at: dict[Pattern, set[str]] = {}
        # A kernel that computes what the formula says is right, so no data may overflow that.
        risky = [use for use in formulas.uses if use.function in _OVERFLOWING]
        for use in formulas.uses:
            family = next((each for each in FAMILIES if use.function in each.functions), None)
            if family is traps.EXTREMES and risky:
                family = traps.SOFTMAXES
            elif risky:
                continue
            if family:
                self._aim(family, use)
        self.families.sort(key=FAMILIES.index)
        self._ranking = next((node.detail for node in self._nodes if node.op == "rank"), None)

    @property
    def directed(self) -> list[Pattern]:
        """The patterns that are aimed at this op's primitives. They are the parts of `mixed`."""
        patterns = (pattern for family in self.families for pattern in family.patterns)
        return [pattern for pattern in dict.fromkeys(patterns) if pattern in self._aimed_at]

    @property
    def reduced_sizes(self) -> set[int]:
        return {node.operands[0].shape[axis] for node in self._nodes for axis in node.axes}

    @property
    def longest_sum(self) -> int:
        sums = (node for node in self._nodes if node.op in (*SUMS, "matmul"))
        return max((math.prod(n.operands[0].shape[a] for a in n.axes) for n in sums), default=0)

    def pattern_for(self, tensor: str, name: str) -> Pattern:
        own = {**self._own, **self._recipes.get(name, {})}
        name = own.get(tensor, normal.__name__ if name in self._recipes else name)
        if tensor in self._tops:
            return partial(places_up_to, self._tops[tensor])
        if not self._specs[tensor].is_float:
            return partial(whole_numbers, name, self._indexed_size(tensor))
        parts = self.directed if name == "mixed" else [PATTERNS[name]]
        if tensor not in own:
            parts = [part for part in parts if part in PLAIN or tensor in self._targets(part)]
        pattern = mixture(*parts) if len(parts) > 1 else next(iter(parts), normal)
        wants_least = self._ranking and not self._ranking.largest and name != positive.__name__
        sign, gates = -1 if wants_least else 1, self._gates.get(tensor)
        if sign == 1 and gates is None:
            return pattern
        return lambda patch: sign * pattern(replace(patch, gates=gates))

    def folded(self, tensor: str) -> Folded:
        """What the rows and columns of a tensor are, to patterns and in reports."""
        view = self._views[tensor]
        along = (n.axes for n in self._nodes if _is_a_run(n.axes) and n.operands[0].shape == view)
        axes = (-1,) if tensor in self._reduced else next(along, (-1,))
        first = self._along.get(tensor, axes[0]) % len(view)
        end = first + (1 if tensor in self._along else len(axes))
        return math.prod(view[:first]), math.prod(view[first:end]), math.prod(view[end:])

    def poison(self) -> float:
        """What lies around the float inputs: a value that spoils any result that it enters."""
        if self._ranking is None:
            return math.nan
        # A search may skip a NaN, but this wins.
        return math.inf if self._ranking.largest else -math.inf

    def _aim(self, family: Family, use: Use) -> None:
        nodes = reachable([use.operand], stop_at=NOT_ELEMENTWISE - MOVES)
        tensors = self._largest({node.detail for node in nodes if node.op == "tensor"})
        # An infinity that is multiplied by another tensor may turn into a NaN, or change its sign.
        is_scaled = any(
            node.op in ("multiply", "divide") and all(x.op != "constant" for x in node.operands)
            for node in nodes
        )
        for node in nodes if family is traps.GATES else ():
            if node.op == "slice" and node.operands[0].op == "tensor":
                self._gates.setdefault(node.operands[0].detail, node.detail[-1])
        if tensors and family not in self.families:
            self.families.append(family)
        for pattern in (*family.patterns, family.narrow) if tensors else ():
            if not (is_scaled and pattern in _INFINITE):
                self._aimed_at.setdefault(pattern, set()).update(tensors)

    def _targets(self, pattern: Pattern) -> set[str]:
        inputs = {name for name, spec in self._specs.items() if spec.role == "input"}
        return self._aimed_at.get(pattern) or self._largest(inputs)

    def _largest(self, tensors: set[str]) -> set[str]:
        """Of the float tensors that have no pattern of their own, those with the most axes."""
        free = {
            x: len(self._views[x]) for x in tensors - self._own.keys() if self._specs[x].is_float
        }
        return {name for name, rank in free.items() if rank == max(free.values())}

    def _indexed_size(self, tensor: str) -> int | None:
        gathers = (node for node in self._nodes if node.op == "gather")
        sizes = (
            n.operands[0].shape[n.detail] for n in gathers if tensor in _addends(n.operands[1])
        )
        return min(sizes, default=None)


def _is_a_run(axes: tuple[int, ...]) -> bool:
    return bool(axes) and axes[-1] - axes[0] == len(axes) - 1


def _addends(root: Node) -> list[str]:
    """The tensors that this node is a plain sum of."""
    others = {node.op for node in reachable([root])} - {"add", "cast"} - (MOVES - {"gather"})
    return [x.detail for x in reachable([root], frozenset(others)) if x.op == "tensor"]
