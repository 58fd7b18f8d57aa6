"""The nodes that are a whole attention."""

from opgauge.importers import forms
from opgauge.importers.draft import Fields, Skip
from opgauge.importers.onnx import shared_keys
from opgauge.importers.onnx.graph import Match, Node, Value
from opgauge.importers.onnx.rope import ROPE_NOTE, by_heads, rope_case

ATTENTION_NOTE = (
    "an attention case has whole tensors with the heads second, and an additive mask with a row "
    "for each query; splitting heads, adding biases and joining a cache are not part of it"
)


def _length(cache: Value | None, axis: int = 2) -> int:
    """A cache may be empty."""
    return (cache.sizes or cache.shape)[axis] if cache else 0


def mask_fields(differs: bool, differs_by_head: bool) -> Fields:
    return {"mask": True, "mask_per": "head" if differs_by_head else "batch" if differs else "all"}


def _mask(shape: tuple[int, ...] | None) -> Fields:
    if shape is None:
        return {}
    batch, heads = (1, 1, *shape[:-2])[-2:]
    return mask_fields(batch > 1, heads > 1)


def _distinct_heads(node: Node, heads: int, past: int) -> tuple[int, list[str]]:
    """How many of the heads of k and v are no copies of their neighbour. A cache has them all."""
    if past:
        return heads, []
    samples = [
        shared_keys.side_by_side(x, heads)
        if len(x.shape) == 3
        else shared_keys.stacked(x, x.shape[:2])
        for x in (node.input(1), node.input(2))
    ]
    group, notes = shared_keys.group_size(heads, samples)
    return heads // group, notes


def _causal(is_causal: int, queries: int, past: int, keys: int) -> Fields:
    """Query i sees the keys up to i + past."""
    if is_causal and past and past + queries != keys:
        raise Skip("its causal queries belong neither to the first keys nor to the last")
    align = "last" if past + queries == keys else "first"
    return {"causal": True, "causal_align": align} if is_causal else {}


def _refuse_unknown(node: Node, *known: str) -> None:
    """These ops gain attributes with every release."""
    for name, value in node.attributes.items():
        if name not in known and value not in (0, -1, b"NONE"):
            raise Skip(f"the op attention has nothing for its {name}")


def attention(node: Node) -> list[Match]:
    """ONNX's own op."""
    _refuse_unknown(
        node,
        *("is_causal", "q_num_heads", "kv_num_heads", "scale", "softcap"),
        *("softmax_precision", "qk_matmul_output_mode", "left_window_size", "right_window_size"),
    )
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    is_causal = node.get("is_causal", 0) or right == 0
    if not is_causal and max(left, right) >= 0:
        raise Skip("its window also looks ahead, and attention's is causal")
    if node.used_output(3) or node.optional(6):
        raise Skip("it gives its scores, or takes the keys' lengths")
    q = by_heads(node.x, node.get("q_num_heads"))
    _, kv_heads, new, v_dim = by_heads(node.input(2), node.get("kv_num_heads"))
    past, mask = _length(node.optional(4)), node.optional(3)
    kv_heads, notes = _distinct_heads(node, kv_heads, past)
    case = forms.attention(q, kv_heads, past + new, v_dim, node.get("scale"))
    case |= _causal(is_causal, q[2], past, past + new) | {"window": left + 1}
    case |= _mask(mask.shape if mask else None) | {"softcap": forms.short(node.get("softcap", 0))}
    tensors = {"q": node.x, "k": node.input(1), "v": node.input(2), "y": node.y}
    tensors |= {"mask": mask} if mask else {}
    return [Match([node], case, tensors, [ATTENTION_NOTE, *notes])]


def _runtime_mask(padding: Value | None, bias: Value | None, batch: int) -> Fields:
    if not padding and not bias:
        return {}
    sizes = bias.shape if bias else (1, 1, 1, 1)
    return _mask((batch, *sizes[1:]) if padding else sizes)


def multi_head_attention(node: Node) -> list[Match]:
    _refuse_unknown(node, "num_heads", "scale", "unidirectional", "mask_filter_value")
    if node.optional(8) or node.used_output(3):
        raise Skip("its cache's length comes from the data, or it gives its scores")
    q = by_heads(node.x, node.get("num_heads"))
    _, _, new, v_dim = by_heads(node.input(2), q[1])
    past = _length(node.optional(6))
    kv_heads, notes = _distinct_heads(node, q[1], past)
    case = forms.attention(q, kv_heads, past + new, v_dim, node.get("scale") or None)
    case |= _causal(node.get("unidirectional", 0), q[2], past, past + new)
    case |= _runtime_mask(node.optional(4), node.optional(5), q[0])
    tensors = {"q": node.x, "k": node.input(1), "v": node.input(2), "y": node.y}
    return [Match([node], case, tensors, [ATTENTION_NOTE, *notes])]


def packed_attention(node: Node) -> list[Match]:
    """ONNX Runtime's Attention projects its input to q, k and v first."""
    known = ("num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes")
    _refuse_unknown(node, *known)
    (batch, tokens, _), weights, bias = node.x.shape, node.input(1), node.optional(2)
    heads, past = node.get("num_heads"), _length(node.optional(4), 3)
    width, _, v_width = node.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    joined = Value(f"{node.name} qkv", node.x.element, (batch, tokens, weights.shape[1]))
    operands = {"a": node.x, "b": weights} | ({"bias": bias} if bias else {})
    product = forms.matmul(node.x.shape, weights.shape) | {"bias": bool(bias)}
    q = batch, heads, tokens, width // heads
    case = forms.attention(q, heads, past + tokens, v_width // heads, node.get("scale") or None)
    case |= _causal(node.get("unidirectional", 0), tokens, past, past + tokens)
    case |= _runtime_mask(node.optional(3), node.optional(5), batch)
    return [
        Match([node], product, operands | {"y": joined}),
        Match([node], case, {"q": joined, "y": node.y}, [ATTENTION_NOTE]),
    ]


def grouped_attention(node: Node) -> list[Match]:
    known = ("num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "causal")
    _refuse_unknown(node, *known, "do_rotary", "rotary_interleaved")
    if any(node.inputs[11:]):
        raise Skip("it has sinks or further inputs, which the op attention lacks")
    q = batch, heads, queries, dim = by_heads(node.y, node.get("num_heads"))
    kv_heads, bias = node.get("kv_num_heads"), node.optional(10)
    keys = _length(node.optional(3)) + queries
    case = forms.attention(q, kv_heads, keys, dim, node.get("scale") or None)
    case |= {"causal": bool(node.get("causal", 1)), "softcap": forms.short(node.get("softcap", 0))}
    case |= {"window": max(node.get("local_window_size", 0), 0)} | _runtime_mask(None, bias, batch)
    tensors = {k: v for k, v in zip("qkv", node.inputs, strict=False) if v} | {"y": node.y}
    matches = [Match([node], case, tensors, [ATTENTION_NOTE])]
    for count in (heads, kv_heads) if node.get("do_rotary") else ():
        turn = rope_case(
            [batch, queries, count, dim], node.input(7), node.get("rotary_interleaved")
        )
        matches.append(Match([node], turn, {"x": node.x}, [ROPE_NOTE]))
    return matches
