"""Bugs planted in the kernels of softmax, glu, groupnorm, rope and topk, by kernel. Each has a
name, the problem that the suite must report, a text of the kernel and what replaces it.

Where a comment names a public report, the bug is of the kind that it describes.
"""

# fmt: off
ROW_BUGS = {
    "online_softmax": [
        # flashinfer-ai/flashinfer#1178
        ("a stretch of -inf gives NaN", "nonfinite", "own == top ? 1.0 : exp(",
         "own == top && !isinf(own) ? 1.0 : exp("),
        # m0at/rvllm#1
        ("idle threads give a maximum of 0", "nonfinite", "vec2(HIDDEN, 0)", "vec2(0, 0)"),
        ("the sum is not rescaled", "mismatch", "a.y * weight(a.x, top)", "a.y"),
        ("the scale takes in the mask", "mismatch", "c] : 0.0)", "c] * scale : 0.0)"),
        ("the causal mask ignores the past", "nonfinite", "c > query + past", "c > query"),
        ("the log of what underflowed", "nonfinite", "below - log(whole.y)",
         "log(exp(below) / whole.y)"),
    ],
    "plain_glu": [
        ("swapped is ignored", "mismatch", "void main() {", "#define swapped 0\nvoid main() {"),
        ("the exponential overflows", "nonfinite", "1 / (1 + exp(-t))", "exp(t) / (1 + exp(t))"),
        ("quick GELU for the tanh form", "mismatch", "1.5957691 * (1 + 0.044715 * gate * gate)",
         "1.702"),
        ("the gate is clamped", "mismatch", "y[at] = gate *", "y[at] = (gate > 7 ? 7 : gate) *"),
        # sgl-project/sglang#8543
        ("widths that no vector divides", "mismatch", "? 1 : cols)", "? 1 : cols & ~3u)"),
    ],
    "serial_groupnorm": [
        # tenstorrent/tt-metal#50682
        ("padding is counted", "mismatch", "mean /= cols;",
         "mean /= cols / area * ((area + 31) / 32 * 32);"),
        # tenstorrent/tt-metal#57223
        ("samples a group apart", "unwritten", "(row / groups * area + (c) % area) * channels",
         "row / groups * cols + (c) % area * channels"),
        # tile-ai/tilelang-mlir-ascend#105
        ("gamma of the first group", "mismatch", "gamma[CHANNEL(c)]", "gamma[c / area]"),
        ("one-pass variance", "mismatch", "(x[AT(c)] - mean) * (x[AT(c)] - mean);",
         "x[AT(c)] * x[AT(c)] - mean * mean;\nsquares = squares < 0 ? 0 : squares;"),
        ("eps is fixed", "mismatch", "cols + eps)", "cols + 1e-6)"),
    ],
    "plain_rope": [
        # pie-project/pie#602
        ("frequencies of the whole head", "mismatch", "float(pair) / pairs", "2.0 * pair / dim"),
        # linkedin/Liger-Kernel#1451
        ("pairs across the whole head", "unwritten", "? 1 : pairs)", "? 1 : dim / 2)"),
        ("the rest is not copied", "unwritten", "y[first] = a, y[second] = b;", ""),
        # KellerJordan/modded-nanogpt#39
        ("sines kept in bf16", "mismatch", "s = sin(position * frequency)",
         "s = uintBitsToFloat(floatBitsToUint(sin(position * frequency)) + 0x8000u & ~0xFFFFu)"),
        ("frequencies kept in f16", "mismatch", "= 1 / pow(theta, float(pair) / pairs)",
         "= as_f16(1 / pow(theta, float(pair) / pairs))"),
        ("positions kept in 16 bits", "mismatch", "[head / heads]", "[head / heads] & 0xFFFF"),
    ],
    "insertion_topk": [
        # intel/torch-xpu-ops#4839
        ("-inf never fills an empty slot", "mismatch", "places[rank] < 0 ||",
         "places[rank] < 0 && !(value < 0 && isinf(value)) ||"),
        # microsoft/onnxruntime-genai#2195
        ("NaN loses every comparison", "nonfinite", " || isnan(later) && !isnan(earlier)", ""),
        ("the list starts at 0", "mismatch", "places[rank] < 0 ||", ""),
        ("equals change places", "mismatch", "is_in = is_in || ", "is_in = "),
        ("compares in f16", "mismatch", "later > earlier", "as_f16(later) > as_f16(earlier)"),
    ],
}
# fmt: on
