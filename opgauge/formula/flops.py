"""How much arithmetic formulas hold, and in which type a device may do it."""

import math
from collections.abc import Iterable, Mapping

from opgauge.formula.graph import MOVES, REDUCTIONS, Node, reachable

_FREE = MOVES | {"tensor", "constant", "index", "cast", "where"}
# A variance subtracts, squares and adds.
_FOR_EACH_TERM = {"var": 3}


def count_flops(roots: Iterable[Node]) -> int:
    """Each operation on floats counts once for each element, however costly a function it is."""
    return sum(map(_flops, reachable(roots)))


def _flops(node: Node) -> int:
    if node.op in _FREE or node.operands[0].kind != "f32":
        return 0
    if node.op == "matmul":
        return 2 * math.prod(node.shape) * node.operands[0].shape[-1]
    shape = node.operands[0].shape if node.op in REDUCTIONS else node.shape
    return math.prod(shape) * _FOR_EACH_TERM.get(node.op, 1)


def factor_type(roots: Iterable[Node], dtypes: Mapping[str, str], arithmetic: str) -> str:
    """The type in which matrix units could take the products that read the inputs. Blocks go
    with either 16-bit type."""
    products = [node for node in reachable(roots) if node.op == "matmul"]
    first = [nodes for x in products if not _has_product(nodes := reachable(x.operands))]
    types = {dtypes[node.detail] for nodes in first for node in nodes if node.op == "tensor"}
    if len(floats := types & {"f32", "f16", "bf16"}) == 1 and "f32" not in floats:
        return floats.pop()
    return "tf32" if products and arithmetic in ("tf32", "tf32x3") else "f32"


def _has_product(nodes: list[Node]) -> bool:
    return any(node.op == "matmul" for node in nodes)
