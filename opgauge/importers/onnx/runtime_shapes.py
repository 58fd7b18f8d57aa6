"""The shapes of ops that ONNX's inference does not know, most of them ONNX Runtime's."""

from collections.abc import Callable, Sequence

import numpy as np

from opgauge.importers.draft import Skip
from opgauge.importers.onnx.graph import Node

MS = "com.microsoft."
Shapes = Sequence[Sequence[int] | None]


def _as_input(node: Node) -> Shapes:
    return [node.x.shape]


def _skip_norm(node: Node) -> Shapes:
    return [node.x.shape, None, None, node.x.shape]


def _embedding(node: Node) -> Shapes:
    shape = (*node.x.shape, node.input(2).shape[-1])
    return [shape, shape[:1], shape]


def _fused_product(node: Node) -> Shapes:
    if node.get("transBatchA") or node.get("transBatchB"):
        raise Skip("it transposes its batches")
    a, b = node.x.shape, node.input(1).shape
    m, n = a[-1 if node.get("transA") else -2], b[-2 if node.get("transB") else -1]
    return [(*np.broadcast_shapes(a[:-2], b[:-2]), m, n)]


def _packed_attention(node: Node) -> Shapes:
    widths = node.get("qkv_hidden_sizes") or [node.input(1).shape[1] // 3]
    return [(*node.x.shape[:2], widths[-1])]


def _multi_head_attention(node: Node) -> Shapes:
    batch, queries, *width = node.x.shape
    if v := node.optional(2):
        width = [v.shape[1], v.shape[3]] if len(v.shape) == 4 else [v.shape[2]]
    return [(batch, queries, width[0] * width[-1] if len(width) > 1 else width[0])]


def _grouped_attention(node: Node) -> Shapes:
    batch, queries, width = node.x.shape
    heads, kv_heads = node.get("num_heads"), node.get("kv_num_heads")
    return [
        (batch, queries, width if node.optional(1) else width * heads // (heads + 2 * kv_heads))
    ]


def _convolution(node: Node) -> Shapes:
    """For ONNX's own too, whose inference gives a size of 1 where the model could not run."""
    is_nhwc = node.op == MS + "NhwcConv"
    x, weights = node.x.shape, node.input(1).shape
    area, window = (shape[1:-1] if is_nhwc else shape[2:] for shape in (x, weights))
    ones, pads = [1] * len(area), node.get("pads", [0])
    steps = zip(area, window, node.get("dilations", ones), node.get("strides", ones), strict=True)
    sizes = []
    for axis, (size, taps, dilation, stride) in enumerate(steps):
        room = size - 1
        if not node.get("auto_pad", b"").startswith(b"SAME"):
            room += sum(pads[axis :: len(area)]) - (taps - 1) * dilation
        if room < 0:
            raise Skip("its input is smaller than its window")
        sizes.append(room // stride + 1)
    return [(x[0], *sizes, weights[0]) if is_nhwc else (x[0], weights[0], *sizes)]


def _spectrum(node: Node) -> Shapes:
    """PyTorch exports a signal of rank 2, which ONNX Runtime takes and ONNX refuses."""
    (batch, samples, *_), window = node.x.shape, node.optional(2)
    (step,) = node.integers("frame_step", 1) or []
    (length,) = window.shape if window else node.integers("frame_length", 3) or []
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    return [(batch, (samples - length) // step + 1, bins, 2)]


_KEEPING = ("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "RotaryEmbedding", "GroupNorm", "BiasAdd")
_NORMS = ("LayerNormalization", "SimplifiedLayerNormalization", "GroupNormalization")

SHAPES: dict[str, Callable[[Node], Shapes]] = {
    **dict.fromkeys([*_NORMS, *(MS + op for op in (*_KEEPING, "BiasSoftmax"))], _as_input),
    **dict.fromkeys(("Conv", MS + "FusedConv", MS + "NhwcConv"), _convolution),
    "STFT": _spectrum,
    MS + "SkipLayerNormalization": _skip_norm,
    MS + "SkipSimplifiedLayerNormalization": _skip_norm,
    MS + "SkipGroupNorm": lambda node: [node.x.shape] * 2,
    MS + "EmbedLayerNormalization": _embedding,
    MS + "BiasSplitGelu": lambda node: [(*node.x.shape[:-1], node.x.shape[-1] // 2)],
    MS + "FusedMatMul": _fused_product,
    MS + "FusedGemm": _fused_product,
    MS + "MatMulNBits": lambda node: [(*node.x.shape[:-1], node.get("N"))],
    MS + "MatMulIntegerToFloat": _fused_product,
    MS + "DynamicQuantizeMatMul": _fused_product,
    MS + "Attention": _packed_attention,
    MS + "MultiHeadAttention": _multi_head_attention,
    MS + "GroupQueryAttention": _grouped_attention,
}
