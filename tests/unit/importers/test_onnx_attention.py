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


def compared(op, text, feeds, inputs, arranged=lambda y: y, opset=23):
    model, feeds = model_of(text, opset, **feeds)
    matches, draft = matches_of(model)
    (match,) = (match for match in matches if match.case["op"] == op)
    assert match.notes
    assert set(match.notes) <= set(draft.notes)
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


@pytest.mark.parametrize(
    "options",
    [
        "right_window_size=0",
        "left_window_size=0, is_causal=1",
        "left_window_size=1, right_window_size=0",
    ],
)
def test_onnx_attention_with_a_window(options):
    inputs = {"q": Q, "k": K, "v": V}
    assert compared(
        "attention", f"y = Attention<{options}>(q, k, v)", inputs, inputs, opset=25
    ).causal


@pytest.mark.parametrize("options", ["left_window_size=0", "right_window_size=2"])
def test_a_window_that_looks_ahead_is_skipped(options):
    matches, draft = matches_of(
        model_of(f"y = Attention<{options}>(q, k, v)", 25, q=Q, k=K, v=V)[0]
    )
    assert (matches, "looks ahead" in " ".join(draft.skipped)) == ([], True)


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


WEIGHED = " y = MatMul(w, v)"


def attention_skips(text):
    feeds = {"q": Q, "k": K, "v": V, "mask": MASK, "Seen": SEEN, "Root": 4.0, "Zero": 0.0}
    feeds |= {"Last": [-1], "Sink": random(2, 4, 3, 1), "Places": [0, 1, 2, 3, 4], "W": (16, 5)}
    matches, draft = matches_of(model_of(text, **feeds)[0])
    assert "attention" not in {match.case["op"] for match in matches}
    return [line for line in draft.skipped.elements() if line.startswith("attention")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a = Where(Seen, s, Root) w = Softmax(a)", "scores go through Where"),
        ("a = Max(s, Zero) w = Softmax(a)", "scores go through Max"),
        ("m = Add(s, Root) a = Tanh(m) w = Softmax(a)", "scores go through Tanh"),
        ("m = Mul(s, mask) a = Add(mask, m) w = Softmax(a)", "scores go through Mul"),
        (
            "a = Concat<axis=-1>(s, Sink) n = Softmax(a) w = Gather<axis=-1>(n, Places)",
            "scores go through Concat",
        ),
        ("z = Relu(s) a = Add(s, mask) w = Softmax(a)", "uses its scores elsewhere"),
        ("w = Softmax(s) z = Relu(w)", "uses its weights elsewhere"),
        ("n = Softmax(s) w = Where(Seen, Zero, n)", "weights go through Where"),
        ("n = Softmax(s) bad = IsNaN(n) w = Where(bad, n, Zero)", "uses its weights elsewhere"),
        ("w = Softmax<axis=2>(s)", "not along the last axis"),
        ("e = Exp(s) n = ReduceSum(e, Last) w = Div(e, n)", "come from Exp"),
        ("u = com.microsoft.Unheard(s) w = Softmax(u)", "Unheard"),
    ],
)
def test_attention_without_a_case_is_skipped_with_the_reason(text, reason):
    (line,) = attention_skips(SCORES + text + WEIGHED)
    assert reason in line


def test_attention_whose_product_is_a_sum_of_terms_is_skipped_with_the_reason():
    text = "m = Mul(k, v) s = ReduceSum(m, Last) r = Transpose<perm=[0, 1, 3, 2]>(s) w = Softmax(r)"
    (line,) = attention_skips(text + WEIGHED)
    assert "scores go through Transpose" in line


@pytest.mark.parametrize(
    "text",
    ["s = MatMul(q, W) n = Softmax(s) w = Relu(n)" + WEIGHED, SCORES + "y = Softmax(s)"],
    ids=["a router", "similarities"],
)
def test_other_softmaxes_are_not_called_attention(text):
    assert attention_skips(text) == []


REPEATS = {
    "expanded": "{0}u = Unsqueeze({0}, At) {0}e = Expand({0}u, Twice) {0}r = Reshape({0}e, All) ",
    "tiled": "{0}u = Unsqueeze({0}, At) {0}e = Tile({0}u, Twice) {0}r = Reshape({0}e, All) ",
    "stacked": "{0}u = Unsqueeze({0}, At) {0}e = Concat<axis=2>({0}u, {0}u) "
    "{0}r = Reshape({0}e, All) ",
    "gathered": "{0}r = Gather<axis=1>({0}, Picks) ",
}
REPEATING = {"At": [2], "Twice": [1, 1, 2, 1, 1], "All": [2, 4, 5, 16], "Picks": [0, 0, 1, 1]}
GROUPED = {"q": Q, "k": K[:, :2], "v": V[:, :2]}
SPELLED = "t = Transpose<perm=[0, 1, 3, 2]>(kr) p = MatMul(q, t) w = Softmax(p) y = MatMul(w, vr)"


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("core", [SPELLED, "y = Attention(q, kr, vr)"], ids=["nodes", "fused"])
def test_repeated_keys_are_grouped(repeat, core):
    text = repeat.format("k") + repeat.format("v") + core
    assert compared("attention", text, GROUPED | REPEATING, GROUPED).kv_heads == 2


def test_repeated_keys_that_lie_side_by_side():
    repeat = "{0}r = Gather<axis=1>({0}, Picks) {0}t = Transpose<perm=[0, 2, 1, 3]>({0}r) "
    repeat += "{0}j = Reshape({0}t, Rows) "
    text = repeat.format("k") + repeat.format("v")
    text += "y = com.microsoft.MultiHeadAttention<num_heads=4>(q, kj, vj)"
    feeds = GROUPED | REPEATING | {"q": joined(Q), "Rows": [2, 5, 64]}
    assert compared("attention", text, feeds, GROUPED, joined).kv_heads == 2


@pytest.mark.parametrize(
    ("q", "k"), [((2, 4, 3, 16), (2, 1, 5, 16)), ((2, 2, 2, 3, 16), (2, 2, 1, 5, 16))]
)
def test_keys_that_the_products_broadcast_are_grouped(q, k):
    inputs = {"q": random(*q), "k": random(*k), "v": np.cos(random(*k))}
    feeds = inputs | {"t": inputs["k"].swapaxes(-1, -2)}
    case = compared("attention", "p = MatMul(q, t) w = Softmax(p) y = MatMul(w, v)", feeds, inputs)
    assert (case.shape[:2], case.kv_heads) == ((2, 4), k[1])


def test_keys_that_repeat_in_turn_keep_their_copies():
    text = "kr = Tile(k, Turns) vr = Tile(v, Turns) " + SPELLED
    copies = {name: np.tile(GROUPED[name], (1, 2, 1, 1)) for name in "kv"}
    feeds = GROUPED | {"Turns": [1, 2, 1, 1]}
    assert "kv_heads" not in compared("attention", text, feeds, GROUPED | copies).brief()
    assert "not for neighbouring heads" in " ".join(matches_of(model_of(text, **feeds)[0])[1].notes)


def test_keys_are_not_grouped_without_their_values():
    text = REPEATS["gathered"].format("k") + "vr = Identity(v) " + SPELLED
    inputs = {"q": Q, "k": K[:, [0, 0, 1, 1]], "v": V}
    case = compared("attention", text, GROUPED | REPEATING | {"v": V}, inputs)
    assert "kv_heads" not in case.brief()


def test_keys_that_the_batch_shares_are_skipped_with_the_reason():
    matches, draft = matches_of(model_of(SPELLED, q=Q, kr=K[:1], vr=V[:1])[0])
    assert "attention" not in {match.case["op"] for match in matches}
    assert "only neighbouring heads share them" in " ".join(draft.skipped)


FOLDED = "f = Reshape(q, Three) g = Reshape(k, Three) h = Reshape(v, Three) "
BY_MATMUL = "t = Transpose<perm=[0, 2, 1]>(g) p = MatMul(f, t) "
THREE = "n = Softmax(a) w = Reshape(n, Scores) y = MatMul(w, h)"
RELATIVE = random(8, 3, 5)


@pytest.mark.parametrize(
    ("text", "mask", "fields"),
    [
        (
            f"{BY_MATMUL} r = Add(p, bias) s = Reshape(r, Four) a = Where(Seen, s, Low) {THREE}",
            RELATIVE.reshape(2, 4, 3, 5) + HIDDEN,
            {"mask_per": "head"},
        ),
        (
            f"{BY_MATMUL} s = Reshape(p, Four) m = Add(s, mask) a = Max(m, Low) {THREE}",
            MASK,
            {"mask_per": "batch"},
        ),
        (
            'p = Einsum<equation="bid,bjd->bij">(f, g) m = Add(p, Hidden) a = Mul(m, Half) '
            'w = Softmax(a) y = Einsum<equation="bij,bjd->bid">(w, h)',
            HIDDEN,
            {"scale": 0.5},
        ),
    ],
    ids=["deberta", "opt", "einsum"],
)
def test_attention_whose_heads_are_folded_into_the_batch(text, mask, fields):
    inputs = {"q": Q, "k": K, "v": V}
    feeds = inputs | {"mask": MASK, "bias": RELATIVE, "Seen": SEEN, "Low": -3e38}
    feeds |= {"Three": [8, -1, 16], "Four": [2, 4, 3, 5], "Scores": [8, 3, 5]}
    feeds |= {"Hidden": HIDDEN, "Half": 0.5}
    case = compared("attention", FOLDED + text, feeds, inputs | {"mask": mask})
    plain = {"op": "attention", "shape": [2, 4, 3, 5, 16], "scale": 1.0, "mask": True}
    assert case.brief() == plain | fields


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


def cut(name, source, start, end, step=1):
    """A Slice of the last axis, with its constants."""
    numbers = {"from": start, "to": end, "axis": -1, "by": step}
    constants = "".join(f"{name}_{k} = Constant<value_ints=[{v}]>() " for k, v in numbers.items())
    return f"{constants}{name} = Slice({source}, {', '.join(f'{name}_{k}' for k in numbers)}) "


HALVES = "a, b = Split<axis=-1, num_outputs=2>(r) "
NEIGHBOURS = cut("a", "r", 0, 99, 2) + cut("b", "r", 1, 99, 2)
UNBOUND = "p = Reshape(r, Pairs) a = Gather<axis=-1>(p, First) b = Gather<axis=4>(p, Second) "
BESIDE = "{2} = Concat<axis=-1>({0}, {1}) "
WOVEN = "i = Unsqueeze({0}, Last) j = Unsqueeze({1}, Last) w = Concat<axis=-1>(i, j) "
WOVEN += "{2} = Reshape(w, Rows) "
SWAPPED = "n = Neg(b) {} c = Mul(r, cos) s = Mul(sin, t) z = Add(c, s) "
CROSSED = "ac = Mul(a, cos) bs = Mul(b, sin) bc = Mul(b, cos) as = Mul(a, sin) "
CROSSED += "u = Sub(ac, bs) v = Add(as, bc) "
ROPE_SHAPES = {"Pairs": [0, 0, 0, -1, 2], "Rows": [0, 0, 0, -1], "Last": [-1]}
ROPE_SHAPES |= {"First": 0, "Second": -1}
WHOLE = "r = Identity(x) {} y = Identity(z)"
PARTIAL = cut("r", "x", 0, 8) + cut("rest", "x", 8, 99) + "{} y = Concat<axis=-1>(z, rest)"


@pytest.mark.parametrize("is_tokens_first", [False, True])
@pytest.mark.parametrize(("around", "pairs"), [(WHOLE, 8), (PARTIAL, 4)], ids=["whole", "partial"])
@pytest.mark.parametrize(
    ("text", "widened", "is_interleaved"),
    [
        (HALVES + SWAPPED.format(BESIDE.format(*"nat")), lambda x: np.tile(x, 2), False),
        (NEIGHBOURS + SWAPPED.format(WOVEN.format(*"nat")), lambda x: x.repeat(2, -1), True),
        (HALVES + CROSSED + BESIDE.format(*"uvz"), np.asarray, False),
        (UNBOUND + CROSSED + WOVEN.format(*"uvz"), np.asarray, True),
    ],
    ids=["llama", "gpt-j", "halves apart", "neighbours apart"],
)
def test_a_rope_of_separate_nodes(text, widened, is_interleaved, around, pairs, is_tokens_first):
    laid_out = np.asarray if is_tokens_first else tokens_first
    tables = {"cos": COS[..., :pairs], "sin": SIN[..., :pairs]}
    feeds = {name: laid_out(widened(table)[:, :, None]) for name, table in tables.items()}
    feeds |= {"x": laid_out(tokens_first(Q))} | ROPE_SHAPES
    case = compared("rope", around.format(text), feeds, tables | {"x": tokens_first(Q)}, laid_out)
    assert (case.interleaved, case.rotary_dim) == (is_interleaved, 2 * pairs % 16)


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (NEIGHBOURS + CROSSED + BESIDE.format(*"uvz"), (3, 8)),
        (HALVES + SWAPPED.format(BESIDE.format(*"ant")), (3, 16)),
        (HALVES + CROSSED + BESIDE.format(*"uvz"), (4, 3, 8)),
    ],
    ids=["pairs that move", "the other sign", "tables for each head"],
)
def test_what_only_resembles_a_rope_is_skipped_with_the_reason(text, table):
    matches, draft = matches_of(model_of(WHOLE.format(text), x=Q, cos=table, sin=table)[0])
    assert matches == []
    assert "Mul: it mixes a row's values by tables" in " ".join(draft.skipped)
