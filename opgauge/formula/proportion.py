"""The inputs that a formula's result is in proportion to, as a norm's is to gamma and beta."""

from collections.abc import Collection, Sequence
from itertools import combinations, islice

from opgauge.formula.graph import MOVES, Node, reachable

_KEEPING = {*MOVES, "negative", "abs", "stored", "sum", "mean", "cumsum", "max", "min"}
_CHOOSING = ("where", "maximum", "minimum", "concatenate")
_MOST_TRIED = 64


def scaling_inputs(outputs: Sequence[Node], candidates: Sequence[str]) -> set[str]:
    """The fewest and first of `candidates` that, multiplied by a number, multiply some outputs by
    it and leave the others as they are. Empty if there are none."""
    nodes = reachable(outputs)
    choices = (x for count in range(len(candidates)) for x in combinations(candidates, count + 1))
    for scaled in islice(choices, _MOST_TRIED):
        powers: dict[Node, int | None] = {}
        for node in nodes:
            powers[node] = _power(node, [powers[x] for x in node.operands], scaled)
        if {1} <= {powers[x] for x in outputs} <= {0, 1}:
            return set(scaled)
    return set()


def _power(node: Node, operands: list[int | None], scaled: Collection[str]) -> int | None:
    """Of the number that the node is multiplied by. None for any but 0 and 1."""
    if node.op == "tensor":
        return int(node.detail in scaled)
    if None in operands or not any(operands):
        return None if None in operands else 0
    if node.op in ("multiply", "matmul"):
        return None if all(operands) else 1
    if node.op == "divide":
        return None if operands[1] else 1
    keeps = node.op in (*_KEEPING, *_CHOOSING) or (node.op == "add" and all(operands))
    return 1 if keeps else None
