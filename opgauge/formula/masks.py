"""Masks that are written as arithmetic, as in `softmax(x + (1 - m) * -1e9)`.

Such a term makes sense only where `m` is 0 or 1. And a kernel must work it out before it adds it:
`x - 1e9 + m * 1e9` and `mix(-1e9, x, m)` round `x` away, so the bound allows neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgauge.formula.graph import (
    FLOAT_FUNCTIONS,
    MOVES,
    NOT_ELEMENTWISE,
    Node,
    inputs_of,
    reachable,
)
from opgauge.formula.reductions import subtracted_maximum
from opgauge.formula.samples import sampled

# BERT's, the least that is in use.
_LEAST_HIDING = 1e4
_PASSING_ON = ("add", "negative", "multiply", "where", *MOVES)
_SELECTING = ("max", "min", "rank", "exp", "exp2")


class Masks(NamedTuple):
    showing: dict[str, int]
    """Each mask, with the value at which it hides nothing."""
    nodes: set[Node]
    """Those that are computed from one of them alone."""


def masks_among(nodes: Sequence[Node]) -> Masks:
    sources = _sole_sources(nodes)
    scores = reachable(x for node in nodes if node.op in _SELECTING for x in node.operands)
    showing = {}
    for term in (x for node in scores if node.op == "add" for x in node.operands):
        if (name := sources.get(term)) and any(map(_is_hiding, reachable([term]))):
            sizes = np.abs(sampled([term], {name: np.array([0, 1])})[term]).ravel()
            if sizes.min() == 0 and sizes.max() >= _LEAST_HIDING:
                showing[name] = int(sizes.argmin())
    return Masks(showing, {node for node, name in sources.items() if name in showing})


def hidden_scores_among(nodes: Sequence[Node]) -> set[Node]:
    """The numbers that hide a softmax's scores, and the steps from them to its exponential."""
    shifted = (x.operands[0] for x in nodes if subtracted_maximum(x))
    found: set[Node] = set()
    for node in reachable(shifted, stop_at=NOT_ELEMENTWISE - MOVES):
        is_passed_on = node.op in _PASSING_ON and not found.isdisjoint(node.operands)
        if is_passed_on or _is_hiding(node):
            found.add(node)
    return found


def conditions_among(nodes: Sequence[Node]) -> dict[str, int]:
    """The inputs by which a `where` hides values, each with the one of 0 and 1 that hides less."""
    showing = {}
    for node in (x for x in nodes if x.op == "where" and any(map(_is_hiding, x.operands))):
        for name in sorted(inputs_of(node.operands[:1])):
            sizes = np.abs(sampled([node], {name: np.array([0, 1])})[node]).ravel()
            showing[name] = int(sizes[-1] <= sizes[0])
    return showing


def _is_hiding(node: Node) -> bool:
    return node.op == "constant" and bool(abs(node.detail.value) >= _LEAST_HIDING)


def _sole_sources(nodes: Sequence[Node]) -> dict[Node, str]:
    """The input of each node that is plain arithmetic on only one."""
    sources: dict[Node, str] = {}
    for node in nodes:
        names = {sources.get(x) for x in node.operands if x.op != "constant"}
        is_plain = not node.axes and node.kind != "bool" and node.op not in FLOAT_FUNCTIONS
        if node.op == "tensor":
            sources[node] = node.detail
        elif is_plain and len(names) == 1 and (name := names.pop()):
            sources[node] = name
    return sources
