"""Rotary position embeddings."""

from opgauge.importers.draft import Fields, Skip
from opgauge.importers.onnx.activations import columns_of
from opgauge.importers.onnx.graph import Match, Node, Value
from opgauge.importers.onnx.runtime_shapes import MS

ROPE_NOTE = "a rope case has the heads after the tokens, and one cos and sin for each token's pairs"


def by_heads(value: Value, heads: int | None) -> tuple[int, ...]:
    """Batch, heads, tokens and a head's size."""
    if len(value.shape) == 4:
        return value.shape
    if len(value.shape) != 3 or not heads or value.shape[2] % heads:
        raise Skip("its tensors are packed, or its heads do not divide them")
    batch, tokens, width = value.shape
    return batch, heads, tokens, width // heads


def rope_case(shape: list[int], cos: Value, is_interleaved: int | None, turned: int = 0) -> Fields:
    turned = turned or 2 * cos.shape[-1]
    case = {"op": "rope", "shape": shape, "tables": True, "interleaved": bool(is_interleaved)}
    return case | {"rotary_dim": 0 if turned == shape[-1] else turned}


def rotary_embedding(node: Node) -> list[Match]:
    first_table = 2 if node.op.startswith(MS) else 1
    cos, sin = node.input(first_table), node.input(first_table + 1)
    if node.get("scale", 1.0) != 1 or node.get("is_packed_batching"):
        raise Skip("it scales its result, or packs its batch")
    heads = node.get("num_heads") or node.x.shape[-1] // (2 * cos.shape[-1])
    batch, heads, tokens, dim = by_heads(node.x, heads)
    turned = node.get("rotary_embedding_dim") or dim
    case = rope_case([batch, tokens, heads, dim], cos, node.get("interleaved"), turned)
    return [Match([node], case, {"x": node.x, "cos": cos, "sin": sin, "y": node.y}, ROPE_NOTE)]


def spelled_out_rope(negation: Node) -> list[Match]:
    """`x * cos + concatenate([-second, first]) * sin`, where x has two halves."""
    joining = negation.y.only_reader("Concat")
    if not joining or joining.x is not negation.y or len(joining.inputs) != 2:
        return []
    x, second = columns_of(negation.x, [negation])
    whole, first = columns_of(joining.input(1), [joining])
    times_sin = joining.y.only_reader("Mul")
    plus = times_sin.y.only_reader("Add") if times_sin else None
    times_cos = plus.other(times_sin.y).only_from("Mul") if times_sin and plus else None
    if not (x and x is whole and times_sin and plus and times_cos and x in times_cos.inputs):
        return []
    cos, sin, dim = times_cos.other(x), times_sin.other(joining.y), x.shape[-1]
    are_halves = (first, second) == (range(dim // 2), range(dim // 2, dim))
    if not are_halves or len(x.shape) != 4 or not x.shape == joining.y.shape == plus.y.shape:
        return []
    batch, heads, tokens, _ = x.shape
    _, *table, width = (1, 1, 1, *cos.shape)[-4:]
    if table != [1, tokens]:
        heads, tokens, table = tokens, heads, table[::-1]
    if table != [1, tokens] or width != dim or sin.shape != cos.shape:
        return []
    slices = dict.fromkeys(filter(None, (negation.x.producer, joining.input(1).producer)))
    nodes = [*slices, negation, joining, times_cos, times_sin, plus]
    case = rope_case([batch, tokens, heads, dim], cos, False, dim)
    return [Match(nodes, case, {"x": x, "cos": cos, "sin": sin, "y": plus.y}, ROPE_NOTE)]
