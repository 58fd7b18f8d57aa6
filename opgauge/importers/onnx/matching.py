"""Goes through a traced graph, and gives each node to the matcher for its type."""

from collections.abc import Callable
from contextlib import suppress

from opgauge.importers.draft import JobDraft, Skip
from opgauge.importers.onnx import activations, attention, norms, products, rope, rows
from opgauge.importers.onnx.formulas import ACTIVATIONS, REDUCTIONS
from opgauge.importers.onnx.graph import Match, Node, Unmatched, Value
from opgauge.importers.onnx.lookalikes import looks_like_attention
from opgauge.importers.onnx.regions import match_region
from opgauge.importers.onnx.runtime_shapes import MS
from opgauge.importers.onnx.spelled_attention import spelled_out_attention
from opgauge.importers.onnx.spelled_rope import spelled_out_rope

_ROW_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_QUANTISED = ("MatMulNBits", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
_MATCHERS: dict[str, Callable[[Node], list[Match]]] = {
    **dict.fromkeys(ACTIVATIONS, activations.activation),
    **dict.fromkeys(("SwiGLU", "GeGLU"), activations.gated_unit),
    MS + "BiasSplitGelu": activations.split_gelu,
    **dict.fromkeys(_ROW_NORMS, norms.layer_norm),
    MS + "SkipLayerNormalization": norms.skip_norm,
    MS + "SkipSimplifiedLayerNormalization": norms.skip_norm,
    "GroupNormalization": norms.group_norm,
    MS + "GroupNorm": norms.runtime_group_norm,
    "InstanceNormalization": norms.instance_norm,
    "LpNormalization": norms.unit_norm,
    "BatchNormalization": norms.batch_norm,
    **dict.fromkeys(("Softmax", "LogSoftmax"), rows.softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), rows.argmax),
    "TopK": rows.topk,
    **dict.fromkeys(("MatMul", "Gemm", MS + "FusedMatMul"), products.matmul),
    "Einsum": products.einsum,
    **dict.fromkeys(("MatMulInteger", "QLinearMatMul"), products.quantised),
    **dict.fromkeys((MS + op for op in _QUANTISED), products.quantised),
    "Attention": attention.attention,
    MS + "Attention": attention.packed_attention,
    MS + "MultiHeadAttention": attention.multi_head_attention,
    MS + "GroupQueryAttention": attention.grouped_attention,
    **dict.fromkeys(("RotaryEmbedding", MS + "RotaryEmbedding"), rope.rotary_embedding),
}
# What an attribute of the wrong type or a tensor of the wrong rank leads to.
_MALFORMED = (TypeError, ValueError, IndexError, ZeroDivisionError)
_MALFORMED_REASON = "its attributes or shapes are not what its type needs"
_WEIGHING = ("Softmax", "LogSoftmax", "Exp", MS + "QLinearSoftmax", MS + "BiasSoftmax")
"""What may turn attention's scores into weights."""


def add_cases(nodes: list[Node], draft: JobDraft) -> list[Match]:
    """Adds a case for all that has one, and lists the rest as skipped."""
    matcher = _Matcher(draft)
    for node in nodes:
        if node.op in _WEIGHING:
            matcher.add_attention(node)
    for node in nodes:
        for value in node.operands:
            matcher.add_regions(value)
        if node.op in _MATCHERS and not node.is_taken:
            matcher.add_node(node)
    for node in nodes:
        if not node.is_taken:
            reason = matcher.reasons.get(node) or _lone_reduction(node)
            draft.skipped[f"{node.proto.op_type}: {reason}".removesuffix(": ")] += 1
    return matcher.matches


class _Matcher:
    def __init__(self, draft: JobDraft) -> None:
        self.matches: list[Match] = []
        self.reasons: dict[Node, str] = {}
        self._draft = draft
        self._seen: set[Value] = set()

    def add_attention(self, node: Node) -> None:
        try:
            self._add(spelled_out_attention(node))
        except (Skip, *_MALFORMED) as error:
            if looks_like_attention(node):
                reason = error if isinstance(error, Skip) else _MALFORMED_REASON
                self._draft.skipped[f"attention of separate nodes: {reason}"] += 1

    def add_regions(self, x: Value) -> None:
        if x.is_fixed or x in self._seen:
            return
        self._seen.add(x)
        with suppress(Skip, *_MALFORMED):
            while (match := match_region(x)) and self._take([activations.gated(match)]):
                pass
        try:
            if match := spelled_out_rope(x):
                self._take([match])
        except Unmatched as reason:
            self.reasons |= dict.fromkeys(reason.nodes, str(reason))
        except (Skip, *_MALFORMED):
            pass

    def add_node(self, node: Node) -> None:
        try:
            self._take(_MATCHERS[node.op](node))
        except Skip as reason:
            self.reasons[node] = str(reason)
        except _MALFORMED:
            self.reasons[node] = _MALFORMED_REASON

    def _take(self, matches: list[Match]) -> bool:
        nodes = [node for match in matches for node in match.nodes]
        try:
            for match in matches:
                self._add(match)
        except Skip as reason:
            self.reasons |= dict.fromkeys(nodes, str(reason))
            return False
        for node in nodes:
            node.is_taken = True
        return True

    def _add(self, match: Match) -> None:
        if any(value.sizes is None for value in match.tensors.values()):
            raise Skip(next(x.why_unknown for x in match.tensors.values() if x.sizes is None))
        self._draft.add([node.name for node in match.nodes], match.case)
        self.matches.append(match)
        for note in match.notes:
            self._draft.note(note)


def _lone_reduction(node: Node) -> str:
    """It may be part of a norm, so its user should hear why it gave none."""
    if node.op not in REDUCTIONS or not node.operands:
        return ""
    return node.x.why_unknown or "it is no part of a norm or softmax that reduces one tensor's rows"
