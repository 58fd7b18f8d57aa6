"""An imported case computes what its nodes compute, or the nodes are skipped with the reason."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.onnx_models import matches_of, model_of, proven_cases, random

X = (2, 3, 8)
MEAN = "ReduceMean<axes=[-1]>"
CENTRED = f"m = {MEAN}(x) d = Sub(x, m) "
NORMAL = CENTRED + f"s = Pow(d, Two) v = {MEAN}(s) e = Add(v, Eps) r = Sqrt(e) n = Div(d, r) "
ERF = "a = Div(x, Root) b = Erf(a) c = Add(b, One) d = Mul(x, c) "
TANH = (
    "s = Mul(x, x) q = Mul(s, x) k = Mul(q, Cubic) i = Add(x, k) j = Mul(i, Slope) "
    "t = Tanh(j) p = Add(t, One) h = Mul(Half, p) y = Mul(x, h)"
)
CONSTANTS = {"Two": 2.0, "One": 1.0, "Half": 0.5, "Root": 2**0.5, "Eps": 1e-3, "G": (8,)}
CONSTANTS |= {"B": random(16)[:8]}


def cases(text, opset=17, **tensors):
    return proven_cases(text, opset, **{"x": X} | CONSTANTS | tensors)


def norm(**fields):
    return {"op": "layernorm", "shape": [*X], "eps": 1e-3} | fields


def formulas(found):
    return [case["reference"]["y"] for case in found]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (NORMAL + "g = Mul(n, G) y = Add(g, B)", {}),
        (NORMAL + "g = Mul(G, n) y = Add(B, g)", {}),
        (NORMAL + "y = Mul(n, G)", {"beta": False}),
        (NORMAL + "y = Identity(n)", {"affine": False}),
        # Another reader of the plain norm keeps gamma out of the case.
        (NORMAL + "g = Mul(n, G) y = Concat<axis=0>(g, n)", {"affine": False}),
        (
            # TensorFlow folds gamma into the inverse root.
            CENTRED + f"s = Mul(d, d) v = {MEAN}(s) e = Add(v, Eps) r = Sqrt(e) i = Reciprocal(r) "
            "k = Mul(i, G) p = Mul(m, k) o = Sub(B, p) z = Mul(x, k) y = Add(z, o)",
            {},
        ),
        (
            f"s = Pow(x, Two) v = {MEAN}(s) e = Add(v, Eps) r = Sqrt(e) i = Div(One, r) "
            "n = Mul(x, i) y = Mul(G, n)",
            {"rms": True, "beta": False},
        ),
    ],
)
def test_a_norm_of_separate_nodes(text, fields):
    assert cases(text) == [norm(**fields)]


def test_a_norm_that_widens_its_input():
    text = (
        f"w = Cast<to=1>(x) s = Mul(w, w) v = {MEAN}(s) e = Add(v, Eps) r = Sqrt(e) n = Div(w, r) "
        "h = Cast<to=10>(n) y = Mul(h, G)"
    )
    found = cases(text, x=random(*X).astype(np.float16), G=random(8).astype(np.float16))
    assert found == [norm(rms=True, beta=False, dtype="f16")]


def test_a_norm_with_weights_for_each_channel_is_a_group_norm():
    found = cases(NORMAL + "g = Mul(n, gain) y = Add(g, B)", gain=(1, 3, 1), B=(3, 1))
    assert found == [{"op": "groupnorm", "shape": [*X], "eps": 1e-3, "groups": 3}]


@pytest.mark.parametrize(
    "text",
    [
        CENTRED + f"s = Pow(d, Two) v = {MEAN}(s) r = Sqrt(v) e = Add(r, Eps) y = Div(d, e)",
        NORMAL.replace("e = Add(v,", "u = Mul(v, Unbiased) e = Add(u,") + "y = Identity(n)",
    ],
)
def test_what_only_resembles_a_norm_keeps_its_own_formula(text):
    assert [case["op"] for case in cases(text, Unbiased=4096 / 4095)] == ["extra-fuse"]


LENGTH = "l = ReduceL2<axes=[-1]>(x) "
UNIT = LENGTH + "c = Clip(l, Tiny) e = Expand(c, Shape) n = Div(x, e) "
SCALED = "s = Mul(n, Width) y = Mul(s, G)"
LENGTHS = {"Tiny": 1e-12, "Shape": [*X], "Width": 8**0.5}


@pytest.mark.parametrize(
    ("text", "eps"),
    [
        (LENGTH + "n = Div(x, l) ", 0),
        ("q = ReduceSumSquare<axes=[2]>(x) e = Add(q, Eps) r = Sqrt(e) n = Div(x, r) ", 1e-3 / 8),
    ],
)
def test_a_norm_by_a_rows_length(text, eps):
    assert cases(text + SCALED, **LENGTHS) == [norm(rms=True, beta=False, eps=eps)]


@pytest.mark.parametrize(
    "text",
    [
        UNIT + "y = Identity(n)",
        # Only the floor under its length tells this from an RMS norm.
        UNIT + SCALED,
        "l = ReduceL1<axes=[-1]>(x) y = Div(x, l)",
        "y = LpNormalization(x)",
    ],
)
def test_a_unit_vector_keeps_its_own_formula(text):
    (formula,) = formulas(cases(text, **LENGTHS))
    assert "sum(" in formula


def test_a_sum_of_copies_is_no_part_of_a_formula():
    text = LENGTH + "e = Expand(l, Shape) t = ReduceL1<axes=[-1]>(e) y = Div(x, t)"
    assert cases(text, **LENGTHS) == []


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        (ERF + "y = Mul(d, Half)", "gelu(x)"),
        ("h = Mul(x, Half) a = Div(x, Root) b = Erf(a) c = Add(One, b) y = Mul(c, h)", "gelu(x)"),
        (TANH, "gelu_tanh(x)"),
        ("s = Sigmoid(x) y = Mul(s, x)", "silu(x)"),
        ("a = Mul(x, Quick) s = Sigmoid(a) y = Mul(x, s)", "quick_gelu(x)"),
        ("p = Softplus(x) t = Tanh(p) y = Mul(x, t)", "mish(x)"),
        ("a = Mul(x, Two) s = Sigmoid(a) y = Mul(x, s)", "x * sigmoid((x * 2.0))"),
        (ERF + "y = Mul(d, Two)", "x * (erf((x / 1.4142135)) + 1.0)"),
        ("a = Mul(G, x) s = Sin(a) q = Pow(s, Two) y = Add(x, q)", "x + square(sin((w1 * x)))"),
        ('y = Gelu<approximate="tanh">(x)', "gelu_tanh(x)"),
        ("y = com.microsoft.FastGelu(x, B)", "gelu_tanh(x + w1)"),
        ("y = com.microsoft.BiasGelu(x, B)", "gelu(x + w1)"),
        ("y = com.microsoft.QuickGelu<alpha=1.0>(x)", "silu(x)"),
        ("y = com.microsoft.QuickGelu(x)", "quick_gelu(x)"),
    ],
)
def test_an_activation_by_any_spelling(text, formula):
    assert formulas(cases(text, 20, Cubic=0.044715, Slope=0.7978845608, Quick=1.702)) == [formula]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_two_gelus_are_told_apart_with_rounded_constants(dtype):
    numbers = {"Root": 2**0.5, "One": 1, "Half": 0.5, "Cubic": 0.044715, "Slope": 0.79788456}
    tensors = {name: np.array(number, dtype) for name, number in numbers.items()}
    model, _ = model_of(f"{ERF} g = Mul(d, Half) {TANH}", x=np.ones(X, dtype), **tensors)
    found = {match.tensors["y"].name: match.case["reference"] for match in matches_of(model)[0]}
    assert found == {"g": {"y": "gelu(x)"}, "y": {"y": "gelu_tanh(x)"}}


def test_a_clip_far_out_is_no_part_of_a_gelu():
    found = cases(ERF + "g = Mul(d, Half) y = Clip(g, , Top)", Top=65504.0)
    assert formulas(found) == ["gelu(x)", "clip(x, (-inf), 65504.0)"]


@pytest.mark.parametrize(
    "call",
    [
        *(f"{op}(x)" for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Mish", "Softplus", "Softsign")),
        *(f"{op}(x)" for op in ("HardSwish", "HardSigmoid", "Selu", "Gelu", "LeakyRelu", "Swish")),
        *(f"{op}<alpha=0.7>(x)" for op in ("Elu", "Celu", "ThresholdedRelu", "LeakyRelu", "Swish")),
        "PRelu(x, G)",
        "Clip(x, Half, Two)",
        "BatchNormalization(x, C, C, C, C)",
    ],
)
def test_a_lone_activation(call):
    (case,) = cases(f"y = {call}", 24, C=np.float32([0.5, 1, 3]))
    assert case["op"] == "extra-fuse"


@pytest.mark.parametrize(
    ("parts", "split"),
    [
        ("g, u = Split<axis=-1>(x)", "halves"),
        ("u, g = Split<axis=-1>(x)", "swapped"),
        ("g = Slice(x, Zero, End, Last, Step) u = Slice(x, First, End, Last, Step)", "interleaved"),
        ("g, u = Split<axis=0>(x)", "separate"),
    ],
)
def test_a_gated_unit(parts, split):
    places = {"Zero": [0], "First": [1], "End": [99], "Last": [-1], "Step": [2]}
    (case,) = cases(parts + " s = Sigmoid(g) a = Mul(g, s) y = Mul(u, a)", **places)
    assert (case["op"], case.get("split", "halves")) == ("glu", split)


@pytest.mark.parametrize(
    ("text", "tensors", "fields"),
    [
        ("y = LayerNormalization(x, G)", {}, {"beta": False}),
        ("y, mu = LayerNormalization<axis=1>(x, G, G)", {"G": (3, 8)}, {"axes": 2}),
        ("y = RMSNormalization(x, G)", {}, {"rms": True, "beta": False}),
        ("y = SimplifiedLayerNormalization(x, G)", {}, {"rms": True, "beta": False}),
        (
            "y = com.microsoft.SkipLayerNormalization(x, r, G, B)",
            {"r": random(48).reshape(X)},
            {"residual": True, "eps": 1e-12},
        ),
        (
            'n, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.5>(x, r, G) '
            "y = Add(n, s)",
            {"r": random(48).reshape(X)},
            {"residual": True, "eps": 0.5, "rms": True, "beta": False},
        ),
    ],
)
def test_a_norm_of_one_node(text, tensors, fields):
    assert cases(text, 23, **tensors) == [{"op": "layernorm", "shape": [*X]} | fields]


def test_a_group_norm_with_its_channels_last():
    text = "y = com.microsoft.GroupNorm<groups=4, activation=1>(x, G, G)"
    model, _ = model_of(text, x=np.ones((2, 3, 5, 8), np.float16), G=(8,))
    case = matches_of(model)[1].entries[0].case
    assert (case["shape"], case["layout"], case["silu"]) == ([2, 8, 3, 5], "nhwc", True)
    assert case["dtypes"] == {"gamma": "f32", "beta": "f32"}


def test_a_scale_keeps_its_own_type():
    model, _ = model_of("y = RMSNormalization(x, G)", x=X, G=np.ones(8, np.float16))
    assert matches_of(model)[0][0].case["dtypes"]["gamma"] == "f16"


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        ("y = com.microsoft.SkipLayerNormalization(x, x, G, B, G)", ["extra-fuse", "layernorm"]),
        ("f = Flatten<axis=2>(x) y = Gemm<alpha=0.5>(f, W, G)", ["matmul", "extra-fuse"]),
    ],
)
def test_a_node_may_be_two_cases(text, ops):
    assert [case["op"] for case in cases(text, W=(8, 8))] == ops


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("y = GroupNormalization<num_groups=2>(x, G, B)", {"groups": 2}),
        (
            "n = InstanceNormalization(x, G, B) s = Sigmoid(n) y = Mul(n, s)",
            {"groups": 8, "silu": True},
        ),
        (
            "r = Reshape(x, Groups) n = InstanceNormalization(r, Ones, Zeros) s = Shape(x) "
            "b = Reshape(n, s) g = Mul(b, C) y = Add(g, C)",
            {"groups": 4},
        ),
    ],
)
def test_a_group_norm(text, fields):
    weights = {"Ones": np.ones(4, np.float32), "Zeros": np.zeros(4, np.float32), "C": (8, 1, 1)}
    found = cases(text, 21, x=(2, 8, 3, 5), Groups=[0, 4, -1], **weights)
    assert found == [{"op": "groupnorm", "shape": [2, 8, 3, 5]} | fields]


@pytest.mark.parametrize(
    ("text", "opset", "fields"),
    [
        ("y = Softmax(x)", 11, {"shape": [2, 24]}),
        ("y = LogSoftmax(x)", 13, {"log": True}),
        ("s = Div(x, Two) a = Add(mask, s) y = Softmax(a)", 13, {"scale": 0.5, "mask": True}),
        ("s = Div(x, Two) a = Add(s, G) y = Softmax(a)", 13, {}),
        (
            "m = ReduceMax<axes=[2]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[2]>(e) "
            "y = Div(e, s)",
            11,
            {},
        ),
        (
            "m = ReduceMax<axes=[1, 2]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[1, 2]>(e) "
            "l = Log(s) y = Sub(d, l)",
            11,
            {"shape": [2, 24], "log": True},
        ),
        ("y, i = TopK<largest=0>(x, K)", 13, {"op": "topk", "k": 3, "largest": False}),
        ("y = ArgMin(x)", 13, {"op": "argmax", "axis": 0, "mode": "min"}),
    ],
)
def test_an_op_on_rows(text, opset, fields):
    found = cases(text, opset, mask=(1, 3, 8), K=[3])
    assert found == [{"op": "softmax", "shape": [*X]} | fields]


def test_the_last_index_of_a_tie():
    (case,) = cases("y = ArgMax<axis=1, select_last_index=1>(x)", x=np.ones(X, np.float32))
    assert case["ties"] == "last"


@pytest.mark.parametrize(
    ("text", "a", "b", "fields"),
    [
        ("p = MatMul(a, b) y = Add(G, p)", (2, 3, 5), (5, 8), {"shape": [6, 8, 5], "bias": True}),
        ("y = MatMul(a, b)", (5,), (5, 4), {"shape": [1, 4, 5]}),
        ("y = MatMul(a, b)", (2, 3, 5), (5,), {"shape": [6, 1, 5]}),
        ("y = MatMul(a, b)", (2, 3, 4, 5), (2, 1, 5, 7), {"batch": 6, "b_batch": 2}),
        (
            "t = Transpose<perm=[0, 2, 1]>(b) y = MatMul(a, t)",
            (2, 4, 5),
            (2, 7, 5),
            {"batch": 2, "transpose_b": True},
        ),
        (
            "y = com.microsoft.FusedMatMul<transA=1>(a, b)",
            (2, 5, 4),
            (5, 7),
            {"batch": 2, "b_batch": 1, "transpose_a": True},
        ),
        (
            "y = Gemm<transA=1, transB=1>(a, b, G)",
            (5, 4),
            (8, 5),
            {"shape": [4, 8, 5], "transpose_a": True, "transpose_b": True, "bias": True},
        ),
    ],
)
def test_a_product(text, a, b, fields):
    assert cases(text, a=a, b=b) == [{"op": "matmul", "shape": [4, 7, 5]} | fields]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y = LayerNormalization<axis=1>(x, G)", "scale or bias is broadcast"),
        ("n, y = LayerNormalization(x, G)", "uses its mean"),
        ("y = LayerNormalization<stash_type=16>(x, G)", "stash_type is 16"),
        ("y = LayerNormalization<axis=7>(x, G)", "axis 7 is outside"),
        ('y = LayerNormalization<epsilon="small">(x, G)', "not what its type needs"),
        ("y = LayerNormalization(x)", "lacks input 1"),
        (NORMAL.replace("[-1]", "[1]") + "y = Identity(n)", "only along the last axes"),
        ("y = LpNormalization<axis=1>(x)", "only along the last axes"),
        (f"l = ReduceL2<axes=[1]>(x) m = {MEAN}(l) n = Div(l, m) y = Mul(x, n)", "ReduceL2: it is"),
        ("y = Softmax<axis=1>(x)", "along axis 1 of 3"),
        ("y, i = TopK<sorted=0>(x, K)", "any order"),
        ("y = MatMul(W, b)", "batches broadcast"),
        ("y = com.microsoft.MatMulNBits<N=4, K=8>(x, W, W)", "quantisation"),
    ],
)
def test_another_problem_is_skipped_with_the_reason(text, words):
    model, _ = model_of(text, x=X, **CONSTANTS, K=[2], W=(3, 8), b=(2, 8, 3))
    matches, draft = matches_of(model)
    assert matches == []
    assert words in " ".join(draft.skipped)


@pytest.mark.parametrize(
    ("equation", "a", "b", "fields"),
    [
        ("b i d, b j d -> b i j", (2, 3, 4), (2, 5, 4), {"transpose_b": True, "batch": 2}),
        ("bqc,bchw->bqhw", (2, 3, 4), (2, 4, 5, 1), {"batch": 2}),
        ("hdi,hdj->ij", (2, 2, 3), (2, 2, 5), {"transpose_a": True}),
    ],
)
def test_an_einsum_that_is_a_matrix_product(equation, a, b, fields):
    cases = proven_cases(f'y = Einsum<equation="{equation}">(a, b)', a=a, b=b)
    assert cases == [{"op": "matmul", "shape": [3, 5, 4]} | fields]


@pytest.mark.parametrize(
    "equation", ["ihd,jhd->hij", "bid,bjd->bji", "bij,bij->bij", "bii,bij->bj", "...ij,...jk"]
)
def test_any_other_einsum_is_skipped_with_the_reason(equation):
    model, _ = model_of(f'y = Einsum<equation="{equation}">(a, b)', a=(3, 3, 3), b=(3, 3, 3))
    matches, draft = matches_of(model)
    assert (matches, [reason[:11] for reason in draft.skipped]) == ([], ["Einsum: its"])


@pytest.mark.parametrize("square", ["Pow(r, Two)", "Mul(r, r)"])
def test_a_squared_relu_is_one_activation(square):
    (case,) = cases(f"r = Relu(x) y = {square}")
    assert formulas([case]) in (["square(relu(x))"], ["relu(x) * relu(x)"])


@pytest.mark.parametrize(
    "product", ["y = MatMul(x, d)", 't = Transpose(d) y = Einsum<equation="abk,nk->abn">(x, t)']
)
def test_a_product_of_dequantised_weights_is_no_product_of_floats(product):
    text = f"d = DequantizeLinear(W, Half) {product}"
    matches, draft = matches_of(model_of(text, x=X, W=np.ones((8, 4), np.int8), Half=0.5)[0])
    assert not matches
    assert "its quantisation is not" in " ".join(draft.skipped)


@pytest.mark.parametrize(
    ("unit", "fields"),
    [("SwiGLU", {}), ('GeGLU<approximate="tanh">', {"activation": "gelu_tanh"})],
)
def test_a_gated_unit_of_one_node(unit, fields):
    found = cases(f"a, b = Split<axis=-1, num_outputs=2>(x) y = {unit}(b, a)", opset=29)
    assert found == [{"op": "glu", "shape": [*X], "split": "swapped"} | fields]
