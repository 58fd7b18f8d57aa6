"""Attention and rope cases, whose tensors lie otherwise than the model's."""

import numpy as np
import pytest

from opgauge.ops import parse_case
from tests.support.onnx_models import assert_close, matches_of, model_of, random, values_of, wanted

Q, K, V = random(2, 4, 3, 16), random(2, 4, 5, 16), random(2, 4, 5, 32)[..., ::2]
MASK = random(2, 1, 3, 5)
COS, SIN = random(2, 3, 8), random(2, 3, 16)[..., :8]


def joined(x):
    """With the heads side by side in each token's row."""
    return np.ascontiguousarray(x.swapaxes(1, 2)).reshape(x.shape[0], x.shape[2], -1)


def compared(op, text, feeds, inputs, arranged=lambda y: y):
    model, feeds = model_of(text, **feeds)
    matches, draft = matches_of(model)
    (match,) = (match for match in matches if match.case["op"] == op)
    assert match.note in draft.notes
    case = parse_case(match.case)
    assert_close(arranged(wanted(case, inputs)["y"]), values_of(model, feeds)["y"])
    return case


@pytest.mark.parametrize(
    "options", ["", "<is_causal=1>", "<scale=0.1, softcap=2.0>"], ids=["plain", "causal", "capped"]
)
def test_onnx_attention(options):
    inputs = {"q": Q, "k": K[:, :2], "v": V[:, :2, :, :6], "mask": MASK}
    case = compared("attention", f"y = Attention{options}(q, k, v, mask)", inputs, inputs)
    assert (case.kv_heads, case.v_dim, case.mask_per) == (2, 6, "batch")


NEW = {"q": joined(Q), "k": joined(K[:, :, 2:]), "v": joined(V[:, :, 2:])}
CACHE = {"old_k": K[:, :, :2], "old_v": V[:, :, :2]}


@pytest.mark.parametrize(
    "call",
    [
        "Attention<is_causal=1, q_num_heads=4, kv_num_heads=4>(q, k, v, , old_k, old_v)",
        "com.microsoft.MultiHeadAttention<unidirectional=1, num_heads=4>"
        "(q, k, v, , , , old_k, old_v)",
    ],
)
def test_queries_after_a_cache(call):
    text = f"y, all_k, all_v = {call}"
    assert compared("attention", text, NEW | CACHE, {"q": Q, "k": K, "v": V}, joined).causal


@pytest.mark.parametrize("window", [-1, 2])
def test_grouped_query_attention(window):
    k, v = K[:1, :2], V[:1, :2]
    feeds = {"q": joined(Q[:1]), "k": joined(k[:, :, 2:]), "v": joined(v[:, :, 2:])}
    feeds |= {"old_k": k[:, :, :2], "old_v": v[:, :, :2], "last": np.int32([4]), "n": np.int32(5)}
    text = (
        "y, all_k, all_v = com.microsoft.GroupQueryAttention"
        f"<num_heads=4, kv_num_heads=2, local_window_size={window}>(q, k, v, old_k, old_v, last, n)"
    )
    compared("attention", text, feeds, {"q": Q[:1], "k": k, "v": v}, joined)


def test_attention_with_its_projection():
    x, weights, bias = random(2, 3, 8), random(8, 48) / 4, random(48)
    q, k, v = (x @ weights + bias).reshape(2, 3, 3, 4, 4).transpose(2, 0, 3, 1, 4)
    text = "y = com.microsoft.Attention<num_heads=4, unidirectional=1>(x, W, B)"
    compared("attention", text, {"x": x, "W": weights, "B": bias}, {"q": q, "k": k, "v": v}, joined)


def test_attention_of_separate_nodes():
    text = (
        "t = Transpose<perm=[0, 1, 3, 2]>(k) h = Mul(q, Half) p = MatMul(h, t) s = Div(p, Root) "
        "a = Add(mask, s) w = Softmax(a) y = MatMul(w, v)"
    )
    inputs = {"q": Q, "k": K, "v": V, "mask": MASK}
    assert compared("attention", text, inputs | {"Half": 0.5, "Root": 4.0}, inputs).scale == 0.125


def test_attention_whose_scale_is_in_its_product():
    text = (
        "s = com.microsoft.FusedMatMul<alpha=0.1, transB=1>(q, k) w = Softmax(s) y = MatMul(w, v)"
    )
    inputs = {"q": Q, "k": K, "v": V}
    assert compared("attention", text, inputs, inputs).scale == 0.1


SCORES = "t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Div(p, Root) "
SEEN = np.tri(3, 5, 2, bool)
HIDDEN = np.where(SEEN, 0, -np.inf).astype(np.float32)
BIAS = random(4, 3, 5)


@pytest.mark.parametrize(
    ("text", "mask", "fields"),
    [
        (
            "a = Add(s, mask) n = Softmax(a) bad = IsNaN(n) w = Where(bad, Zero, n)",
            MASK,
            {"mask_per": "batch"},
        ),
        ("a = Where(Seen, s, Low) w = Softmax(a)", HIDDEN, {}),
        (
            "hidden = Not(Seen) b = Where(hidden, Low, s) a = Add(b, mask) w = Softmax(a)",
            HIDDEN + MASK,
            {"mask_per": "batch"},
        ),
        ("b = Add(s, Bias) a = Add(b, mask) w = Softmax(a)", BIAS + MASK, {"mask_per": "head"}),
        (
            "d = Div(s, Cap) h = Tanh(d) c = Mul(h, Cap) a = Add(c, mask) w = Softmax(a)",
            MASK,
            {"mask_per": "batch", "softcap": 3.0},
        ),
    ],
    ids=["pytorch", "filled", "filled and added", "bias and mask", "capped"],
)
def test_the_ways_in_which_scores_are_masked(text, mask, fields):
    inputs = {"q": Q, "k": K, "v": V}
    feeds = inputs | {"mask": MASK, "Seen": SEEN, "Bias": BIAS}
    feeds |= {"Root": 4.0, "Zero": 0.0, "Low": -3e38, "Cap": 3.0}
    case = compared("attention", f"{SCORES}{text} y = MatMul(w, v)", feeds, inputs | {"mask": mask})
    assert case.brief() == {"op": "attention", "shape": [2, 4, 3, 5, 16], "mask": True} | fields


@pytest.mark.parametrize(
    "text",
    [
        "a = Where(Seen, s, Root) w = Softmax(a)",
        "n = Softmax(s) w = Where(Seen, Zero, n)",
        "n = Softmax(s) bad = IsNaN(n) w = Where(bad, n, Zero)",
    ],
)
def test_a_choice_that_is_no_mask_gives_no_attention(text):
    feeds = {"q": Q, "k": K, "v": V, "Seen": SEEN, "Root": 4.0, "Zero": 0.0}
    matches, _ = matches_of(model_of(f"{SCORES}{text} y = MatMul(w, v)", **feeds)[0])
    assert {match.case["op"] for match in matches} == {"matmul", "softmax"}


def tokens_first(x):
    return x.swapaxes(1, 2)


@pytest.mark.parametrize(
    ("call", "pairs"),
    [
        ("RotaryEmbedding(x, cos, sin)", 8),
        ("RotaryEmbedding<interleaved=1, rotary_embedding_dim=6>(x, cos, sin)", 3),
        ("com.microsoft.RotaryEmbedding<interleaved=1>(x, places, all_cos, all_sin)", 8),
    ],
)
def test_a_rotary_embedding(call, pairs):
    tables = {"cos": COS[..., :pairs], "sin": SIN[..., :pairs]}
    feeds = {f"all_{name}": table.reshape(6, -1) for name, table in tables.items()}
    feeds |= tables | {"x": Q, "places": np.arange(6).reshape(2, 3)}
    compared("rope", f"y = {call}", feeds, tables | {"x": tokens_first(Q)}, tokens_first)


def test_a_rotary_embedding_of_separate_nodes():
    text = (
        "a, b = Split<axis=-1, num_outputs=2>(x) n = Neg(b) t = Concat<axis=-1>(n, a) "
        "c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"
    )
    tables = {"cos": COS, "sin": SIN}
    feeds = {name: np.tile(table[:, None], 2) for name, table in tables.items()} | {"x": Q}
    compared("rope", text, feeds, tables | {"x": tokens_first(Q)}, tokens_first)
