"""Kernels as engineers write them pass, and their twins with one subtle bug do not."""

import numpy as np
import pytest

from opgauge.ops import parse_case, traps
from opgauge.suite import suites
from opgauge.suite.domain import patterns_of
from tests.support.host_memory import examine
from tests.support.long_sums import nearest, welford
from tests.support.numpy_kernels import F, load, store
from tests.support.own_ops import is_blamed, largest, own, total

LOG2_E = F(1.4426950408889634)
LABELS = {"labels": {"shape": ["rows"], "dtype": "i32"}}


def softmax(x, find_top=largest):
    """With log2(e) folded into each value, before the largest is taken out."""
    terms = np.exp2(x * LOG2_E - find_top(x) * LOG2_E)
    return terms * (1 / total(terms))


def log_sum_exp(x, find_top=largest):
    return find_top(x) + np.log(total(np.exp(x - find_top(x))))


@pytest.mark.parametrize("op", [{"op": "softmax"}, own("softmax(x)")])
def test_a_softmax_may_fold_its_scale_or_go_through_its_logarithm(op):
    fields = op | {"shape": [120, 37]}
    assert not is_blamed(fields, softmax)
    assert not is_blamed(fields, lambda x: np.exp(x - log_sum_exp(x)))
    assert is_blamed(fields, softmax, find_top=lambda x: np.maximum(largest(x), -65504))


def test_a_search_for_the_largest_that_misses_an_element_shows():
    fields = own("logsumexp(x, -1)") | {"shape": [43, 100]}
    assert not is_blamed(fields, log_sum_exp)
    assert is_blamed(fields, log_sum_exp, find_top=lambda x: largest(x[:, :-1]))


def test_a_misplaced_eps_shows_in_an_rms_norm_that_keeps_its_values_in_f16():
    narrow = {"dtype": "f16", "arithmetic": "stored", "nonfinite": "any"}
    cases = [
        case.brief() | {"data": case.data}
        for case in suites.expand("conformance", "layernorm", narrow, builtin=False)
        if case.rms and not (case.affine or case.residual) and case.shape[-1] < 70
        if case.layout == "plain" and case.shape[0] < 70
    ]

    def norm(x, inside, outside):
        return x / (np.sqrt(total(x * x) / x.shape[-1] + F(inside)) + F(outside))

    eps = [case.get("eps", 1e-5) for case in cases]
    assert not any(is_blamed(x, norm, inside=e, outside=0) for x, e in zip(cases, eps, strict=True))
    assert any(is_blamed(x, norm, inside=0, outside=e) for x, e in zip(cases, eps, strict=True))


def test_a_misplaced_eps_shows_in_a_norm_that_is_spelt_as_a_sum():
    fields = own("x / maximum(sqrt(sum(x * x, -1, True)), 1e-12)") | {"shape": [43, 20]}
    assert not is_blamed(fields, lambda x: x / np.sqrt(np.maximum(total(x * x), F(1e-24))))
    assert is_blamed(fields, lambda x: x / np.sqrt(np.maximum(total(x * x), F(1e-12))))
    assert is_blamed(fields, lambda x: x / np.sqrt(total(x * x)))


@pytest.mark.parametrize("square", ["square({})", "{} ** 2.0"])
def test_a_norm_that_is_spelt_with_sums_is_held_as_a_norm(square):
    def norm(x, moments):
        mean, variance = moments(x)
        return (x - mean) / np.sqrt(variance + F(1e-5))

    def unbiased(x):
        return x.mean(1, keepdims=True), x.var(1, ddof=1, keepdims=True)

    centred = "(x - sum(x, -1)[:, None] / cols)"
    op = own(f"{centred} * rsqrt(sum({square.format(centred)}, -1, True) / cols + 1e-5)")
    fields = op | {"shape": [14, 8192], "data": "sparse"}
    assert not is_blamed(fields, norm, moments=lambda x: welford(x, 8))
    assert is_blamed(fields, norm, moments=unbiased)
    assert traps.large_mean in parse_case(fields).computation.data.directed


def test_a_lost_term_shows_in_a_sum_of_powers():
    fields = own("sum(x ** 2.0, -1)") | {"shape": [28, 32_768], "data": "sparse"}
    assert not is_blamed(fields, lambda x: total(x * x))
    assert is_blamed(fields, lambda x: total(np.delete(x * x, 777, 1)))


def to_bf16(x, keeps_nans):
    bits = x.view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(F)
    return np.where(np.isnan(x) & keeps_nans, x, rounded)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def tanh_sigmoid(x):
    return np.tanh(x / 2) / 2 + 0.5


def mirrored_sigmoid(x):
    return np.where(x > 0, sigmoid(x), 1 - sigmoid(-x))


# Each formula with its further tensors, a right kernel and a wrong one.
TWINS = {
    "relu6(x)": ({}, lambda x: x.clip(0, 6), lambda x: x.clip(0)),
    "x / (sqrt(v) + 1e-8)": (
        {"v": {}},
        lambda x, v: x / (np.sqrt(v) + F(1e-8)),
        lambda x, v: x / np.sqrt(v + F(1e-8)),
    ),
    "round(x * 16)": (
        {},
        lambda x: np.rint(x * 16),
        lambda x: np.floor(x.astype(float) * 16 + 0.5),
    ),
    "x": ({"y": {"dtype": "bf16"}}, lambda x: to_bf16(x, True), lambda x: to_bf16(x, False)),
    "(q - z) * x": (
        {"q": {"dtype": "u8"}, "z": {}},
        lambda x, q, z: nearest(q * x.astype(float) - z * x),
        lambda x, q, z: (q.view(np.int8) - z) * x,
    ),
    "(x - m) / sqrt(v + 1e-5) + b": (
        {"m": {}, "v": {}, "b": {}},
        lambda x, m, v, b: x * (s := 1 / np.sqrt(v + F(1e-5))) + (b - m * s),
        lambda x, m, v, b: (x - m) / np.sqrt(v + F(1e-6)) + b,
    ),
    "hardswish(x)": (
        {},
        lambda x: x * (x * F(1 / 6) + F(0.5)).clip(0, 1),
        lambda x: x * (x * F(0.1667) + F(0.5)).clip(0, 1),
    ),
    "exp(x) / (1 + exp(minimum(x, 20)))": (
        {},
        lambda x: np.exp(x) / (1 + np.exp(x.clip(None, 20))),
        lambda x: np.exp(x) / (1 + np.exp(x)),
    ),
    "min(x, axis=-1)": ({}, lambda x: x.min(-1), lambda x: x.min(-1).clip(None, 1e9)),
    "max(x, axis=-1) - min(x, axis=-1)": (
        {},
        lambda x: x.max(-1) - x.min(-1),
        lambda x: x.max(-1) - x.min(-1).clip(None, 1e9),
    ),
    "1 / maximum(sum(m > 0, -1), 1)": (
        {"m": {"dtype": "i32"}},
        lambda x, m: 1 / (m > 0).sum(-1).clip(1),
        lambda x, m: 1 / (m > 0).sum(-1),
    ),
    "lerp(x, b, w)": (
        {"b": {}, "w": {}},
        lambda x, b, w: (1 - w) * x + w * b,
        lambda x, b, w: x + w.clip(-5, 5) * (b - x),
    ),
    "silu(x)": (
        {},
        lambda x: x / 2 + x / 2 * np.tanh(x / 2),
        lambda x: np.where(x < -10, 0, x / (1 + np.exp(-x))),
    ),
    "sigmoid(x)": (
        {},
        lambda x: 1 / (1 + np.exp(-x.clip(-87, 87))),
        lambda x: 1 / (1 + np.exp(-x.clip(-10, 10))),
    ),
    "sigmoid(x) + w": (
        {"w": {}},
        lambda x, w: mirrored_sigmoid(x) + w,
        lambda x, w: sigmoid(x.clip(-13, 13)) + w,
    ),
    "sigmoid(2 * x)": ({}, lambda x: tanh_sigmoid(2 * x), lambda x: sigmoid(2 * x) * (x > -6)),
    "log(sigmoid(x))": ({}, lambda x: -np.logaddexp(0, -x), lambda x: np.log(tanh_sigmoid(x))),
    "log(softmax(x))": (
        {},
        lambda x: x - log_sum_exp(x),
        lambda x: np.log(softmax(x) + F(1e-20)),
    ),
    "log(1 + exp(x))": (
        {},
        lambda x: np.logaddexp(0, x),
        lambda x: np.where(x > 10, x, np.logaddexp(0, x)),
    ),
    "where(index() > 0, x, 0) * w": (
        {"w": {}},
        lambda x, w: np.where(np.arange(x.shape[1]) > 0, x * w, 0),
        lambda x, w: np.where(np.arange(x.shape[1]) > 0, np.nan_to_num(x) * w, 0),
    ),
}


@pytest.mark.parametrize("formula", TWINS)
def test_the_patterns_of_an_op_of_one_s_own_tell_its_twins_apart(formula):
    tensors, right, wrong = TWINS[formula]
    fields = own(formula, **tensors) | {"shape": [43, 64]}
    cases = [fields | {"data": name} for name in patterns_of(parse_case(fields))]
    assert [case["data"] for case in cases if is_blamed(case, right)] == []
    assert any(is_blamed(case, wrong) for case in cases)


@pytest.mark.parametrize("form", [tanh_sigmoid, mirrored_sigmoid])
def test_a_sigmoid_may_cancel_in_f16_if_that_is_declared(form):
    def silu(x):
        return x * form(x.astype(np.float16))

    fields = own("silu(x)") | {"shape": [43, 64], "dtype": "f16"}
    assert not is_blamed(fields | {"arithmetic": "stored"}, silu)
    assert is_blamed(fields | {"arithmetic": "stored"}, lambda x: silu(x) * (x > -5))
    assert is_blamed(fields, silu)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_clamped_sigmoid_shows_in_a_narrow_type_unless_that_may_truncate(dtype):
    def clamped(x):
        return x * sigmoid(x.clip(-10, 10))

    fields = own("silu(x)") | {"shape": [43, 64], "dtype": dtype, "arithmetic": "stored"}
    fields |= {"data": "far_from_zero"}
    assert not is_blamed(fields, lambda x: x * tanh_sigmoid(x))
    assert is_blamed(fields, clamped)
    assert not is_blamed(fields | {"rounding": "any"}, clamped)


@pytest.mark.parametrize("rounding", [{}, {"rounding": "any"}])
def test_a_wrong_count_shows_in_a_wide_mean_of_sigmoids(rounding):
    fields = own("mean(sigmoid(x), -1)") | {"shape": [28, 32_768], "data": "sparse"} | rounding
    assert not is_blamed(fields, lambda x: total(tanh_sigmoid(x)) / 32_768)
    assert is_blamed(fields, lambda x: total(sigmoid(x)) / 32_767)


@pytest.mark.parametrize("rounding", [{}, {"rounding": "any"}])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(("formula", "count"), [("sum", 1), ("mean", 32_768)])
def test_a_saturated_sigmoid_may_miss_zero_by_its_last_bits(formula, count, dtype, rounding):
    def kernel(x, least):
        return total(np.maximum(tanh_sigmoid(x), F(least))) / count

    fields = own(f"{formula}(sigmoid(x), -1)") | {"shape": [28, 32_768], "data": "sparse"}
    fields |= {"dtype": dtype} | rounding
    assert not is_blamed(fields, kernel, least=2.0**-25)
    assert not is_blamed(fields, kernel, least=2.0**-23)
    assert is_blamed(fields, kernel, least=sigmoid(-13))


FAR = {"shape": [1, 6], "inputs": {"x": [-2000, -720, 0, 720, 1000, 2000]}}


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("log(1 + exp(x))", lambda x: np.logaddexp(0, x)),
        ("log(sigmoid(x))", lambda x: -np.logaddexp(0, -x)),
        ("log(sum(exp(x), -1))", log_sum_exp),
        ("log2(exp2(x))", lambda x: x),
        ("exp(x) / (1 + exp(x))", sigmoid),
        ("exp(x) / sum(exp(x), -1, True)", softmax),
    ],
)
def test_a_true_value_passes_where_the_reference_overflows(formula, kernel):
    assert not is_blamed(own(formula) | FAR, kernel)


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("exp(x)", lambda x: np.exp(x)),
        ("3 * exp2(x) - 1", lambda x: 3 * np.exp2(x) - 1),
        ("exp(-exp(x))", lambda x: np.exp(-np.exp(x))),
        ("maximum(x, 0) + minimum(exp(x) - 1, 0)", lambda x: np.where(x > 0, x, np.expm1(x))),
    ],
)
def test_an_overflow_that_nothing_brings_back_is_still_compared(formula, kernel):
    assert not is_blamed(own(formula) | FAR, kernel)
    assert is_blamed(own(formula) | FAR, lambda x: np.where(x > 800, F(0.5), kernel(x)))


@pytest.mark.parametrize("formula", ["silu(x)", "x / (1 + exp(-x))"])
def test_a_quotient_by_an_overflow_is_still_held_to_zero(formula):
    assert not is_blamed(own(formula) | FAR, lambda x: x * sigmoid(x))
    assert is_blamed(own(formula) | FAR, lambda x: np.where(x < -1000, 0.01, x * sigmoid(x)))


@pytest.mark.parametrize(
    ("above_zero", "is_noted"),
    [(lambda x: (x + 1) - 1, True), (lambda x: x * F(1.0001), False), (np.zeros_like, False)],
)
def test_a_note_tells_of_results_that_cancelled(above_zero, is_noted):
    def elu(memory):
        x = load(memory, "x")
        store(memory, "y", np.where(x > 0, above_zero(x), np.expm1(x.clip(None, 0))))

    findings = examine(parse_case(own("elu(x)") | {"shape": [43, 64], "data": "mixed"}), elu)
    assert findings.problems
    assert any("(x + 1) - 1" in note for note in findings.notes) == is_noted


@pytest.mark.parametrize("reach", [(1, 4999), (0, 4998)])
def test_indices_meet_both_ends_of_their_range(reach):
    def picked(x, labels, reach):
        return np.take_along_axis(x, labels.clip(*reach)[:, None], 1)

    fields = own("take_along_axis(x, labels[:, None])", **LABELS) | {"shape": [3, 5000]}
    assert not is_blamed(fields, picked, reach=(0, 4999))
    assert is_blamed(fields, picked, reach=reach)


@pytest.mark.parametrize("lanes", [32, 256])
def test_a_top_k_whose_threads_keep_too_few_candidates_fails(lanes):
    def top(x, kept):
        by_lane = -x.reshape(len(x), -1, lanes)
        is_kept = by_lane.argsort(1, stable=True).argsort(1) < kept
        order = np.where(is_kept, by_lane, np.inf).reshape(x.shape).argsort(1, stable=True)[:, :8]
        return {"values": np.take_along_axis(x, order, 1), "indices": order}

    fields = {"op": "topk", "shape": [3, 4096], "data": "crowded"}
    assert not is_blamed(fields, top, kept=8)
    assert is_blamed(fields, top, kept=7)


def attention(q, k, v, dim=80, floor=-np.inf, lost=0, past=0, unsummed=()):
    """Causal, with the queries and the weights rounded to bf16 for the matrix products."""

    def rounded(x):
        return x.astype("bfloat16").astype(F)

    queries, keys = q.shape[-2], k.shape[-2]
    scores = rounded(q * (LOG2_E / F(dim**0.5))) @ k.swapaxes(-1, -2)
    is_seen = np.tri(queries, keys, keys - queries + past, bool)
    scores = np.where(is_seen, scores, -np.inf)
    weights = np.exp2(scores - np.maximum(largest(scores), floor))
    return (
        rounded(weights[..., : keys - lost])
        @ v[..., : keys - lost, :]
        / total(np.delete(weights, list(unsummed), -1))
    )


@pytest.mark.parametrize(
    ("data", "keys", "bug"),
    [
        ("single_weights", 19, {"dim": 128}),
        ("exact_weights", 19, {"dim": 80 * 1.03**2}),
        ("exact_weights", 19, {"dim": 80 / 1.03**2}),
        ("few_keys", 4100, {"unsummed": [4096 - 513 * 3]}),
        ("large_scores", 19, {"floor": 0}),
        ("sparse", 4100, {"lost": 1}),
        ("sparse", 4100, {"past": 1}),
    ],
)
def test_attention_with_16_bit_weights_is_still_held_closely(data, keys, bug):
    fields = {"op": "attention", "shape": [1, 1, 7, keys, 80], "dtype": "bf16", "data": data}
    fields |= {"causal": True, "arithmetic": "stored"}
    assert not is_blamed(fields, attention)
    assert is_blamed(fields, attention, **bug)


@pytest.mark.parametrize("dim", [16, 256, 512])
@pytest.mark.parametrize("keys", [19, 300])
def test_a_scale_that_is_3_percent_off_shows_with_one_query(keys, dim):
    fields = {"op": "attention", "shape": [1, 1, 1, keys, dim], "data": "exact_weights"}
    fields |= {"dtype": "bf16", "arithmetic": "stored"}
    assert not is_blamed(fields, attention, dim=dim)
    assert is_blamed(fields, attention, dim=dim * 1.03**2)
    assert is_blamed(fields, attention, dim=dim / 1.03**2)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    "data", ["exact_weights", "few_keys", "far_below", "farthest", "lowest_in_f16"]
)
def test_attention_that_rounds_at_every_step_is_not_blamed(data, dtype):
    def kernel(q, k, v, scale):
        def kept(x):
            return np.asarray(x).astype(case.tensor_specs()["y"].numpy_type).astype(F)

        scores = kept(kept(q @ k.mT) * kept(scale))
        terms = kept(np.exp2(kept(kept(scores - largest(scores)) * kept(LOG2_E))))
        return kept(terms * kept(1 / kept(total(terms)))) @ v

    for dim in (8, 24, 64, 72, 96, 128, 160):
        fields = {"op": "attention", "shape": [1, 2, 19, 19, dim], "dtype": dtype, "data": data}
        case = parse_case(fields := fields | {"arithmetic": "stored"})
        assert not is_blamed(fields, kernel, scale=dim**-0.5), dim


@pytest.mark.parametrize("transposed", [False, True])
def test_a_nan_that_is_swallowed_only_in_the_second_factor_shows(transposed):
    def product(a, b, clean):
        return a @ clean(b.T if transposed else b)

    fields = {"op": "matmul", "shape": [5, 22, 37], "transpose_b": transposed}
    assert traps.lone_nans in parse_case(fields).computation.data.directed
    assert not is_blamed(fields | {"data": "lone_nans"}, product, clean=np.copy)
    assert is_blamed(fields | {"data": "lone_nans"}, product, clean=np.nan_to_num)


@pytest.mark.parametrize(
    ("data", "clean"), [("stray_nans", np.nan_to_num), ("denormals", lambda x: x * (abs(x) > 6e-5))]
)
def test_special_values_reach_a_norm_s_gamma(data, clean):
    def norm(x, gamma, clean):
        return x / np.sqrt(total(x * x) / 64 + F(1e-5)) * clean(gamma)

    fields = {"op": "layernorm", "shape": [9, 64], "dtype": "f16", "rms": True, "beta": False}
    assert not is_blamed(fields | {"data": data}, norm, clean=np.copy)
    assert is_blamed(fields | {"data": data}, norm, clean=clean)


@pytest.mark.parametrize("skips", [False, True])
def test_a_nan_among_attention_s_values_shows_unless_its_key_is_hidden(skips):
    def kernel(q, k, v, clean):
        is_seen = np.tri(7, 19, 12, bool)
        terms = softmax(np.where(is_seen, q @ k.mT / 4, -np.inf))[..., None] * clean(v)[:, :, None]
        return terms.sum(-2, where=is_seen[..., None] | (not skips))

    fields = {"op": "attention", "shape": [1, 2, 7, 19, 16], "causal": True, "data": "lone_nans"}
    assert not is_blamed(fields, kernel, clean=np.copy)
    assert is_blamed(fields, kernel, clean=np.nan_to_num)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_attention_that_may_overflow_on_the_farthest_scores_still_has_rows_to_compare(dtype):
    def fuses_its_scale(memory):
        scores = (load(memory, "q") @ load(memory, "k").mT).astype(float) * (LOG2_E / F(24**0.5))
        with np.errstate(all="ignore"):
            weights = np.exp2(nearest(scores - nearest(largest(scores))))
            store(memory, "y", weights / total(weights) @ load(memory, "v"))

    fields = {"op": "attention", "shape": [2, 3, 7, 8200, 24], "dtype": dtype, "data": "farthest"}
    findings = examine(parse_case(fields), fuses_its_scale, runs=1)
    assert (findings.problems, findings.is_vacuous) == ([], False)


@pytest.mark.parametrize("rows", [1, 32])
def test_a_product_that_is_clamped_below_the_top_of_f16_fails_the_suite(rows):
    cases = suites.expand("conformance", "matmul", {"dtype": "f16"}, builtin=False)
    fields = [x.brief() for x in cases if x.data == "large_sums" and x.shape[:2] == (rows, 64)]

    def product(a, b, top):
        return (a @ b).clip(-top, top)

    assert not any(is_blamed(each, product, top=65_504) for each in fields)
    assert any(is_blamed(each, product, top=30_000) for each in fields)


def layernorm(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + F(1e-5)
    ) * gamma + beta


def turned(x, cos, sin):
    (a, b), c, s = np.split(x, 2, -1), cos[:, None], sin[:, None]
    return np.concatenate([a * c - b * s, b * c + a * s], -1)


SCALED = {
    "layernorm": ({"shape": [5, 64]}, layernorm),
    "rope": ({"shape": [5, 2, 16], "tables": True}, turned),
    "attention": ({"shape": [1, 1, 3, 300, 16]}, lambda q, k, v: softmax(q @ k.mT / 4) @ v),
    "glu": ({"shape": [5, 64], "split": "separate"}, lambda x, up: x * up / (1 + np.exp(-x))),
}


@pytest.mark.parametrize("op", SCALED)
@pytest.mark.parametrize(
    ("dtype", "spoil"),
    [("f16", lambda y: y.clip(-30_000, 30_000)), ("bf16", lambda y: y * (abs(y) > 1e-30))],
)
def test_results_that_are_clamped_or_flushed_show(op, dtype, spoil):
    fields, kernel = SCALED[op]
    fields = fields | {"op": op, "dtype": dtype}
    names = [name for name in patterns_of(parse_case(fields)) if name.endswith("_results")]
    assert not any(is_blamed(fields | {"data": name}, kernel) for name in names)
    assert any(is_blamed(fields | {"data": x}, lambda **each: spoil(kernel(**each))) for x in names)


def flushed(x):
    return np.where(abs(x) < 2.0**-126, F(0), x)


def scaled_terms(x, w, by):
    return flushed(flushed(x * F(by)) * w)


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("sum(x * w, -1) / cols / cols", lambda x, w: total(scaled_terms(x, w, 8200.0**-2))),
        ("sum(x * w, -1) / (cols * 1e4)", lambda x, w: total(scaled_terms(x, w, 1 / 82e6))),
        ("mean(x * w, -1) * 1e-4", lambda x, w: total(scaled_terms(x, w, 1 / 82e6))),
        ("cumsum(x * w, -1) * 2e-8", lambda x, w: scaled_terms(x, w, 2e-8).cumsum(-1)),
        ("x @ transpose(w) * 2e-8", lambda x, w: flushed(x * F(2e-8)) @ w.T),
        ("x * exp(3 * w) * 2e-8", lambda x, w: scaled_terms(x, np.exp(3 * w), 2e-8)),
        ("x / exp(3 * w) / 5e7", lambda x, w: flushed(x / F(5e7)) / np.exp(3 * w)),
    ],
)
def test_a_small_factor_may_come_first_on_a_device_that_flushes(formula, kernel):
    fields = own(formula, w={}) | {"shape": [6, 8200], "data": "tiny_results"}
    assert not is_blamed(fields, kernel)


def test_a_flush_excuses_no_more_than_the_terms_that_it_can_reach():
    fields = own("sum(x * w, -1) / cols / cols", w={}) | {"shape": [6, 64], "data": "tiny_results"}
    assert not is_blamed(fields, lambda x, w: total(scaled_terms(x, w, 64.0**-2)))
    assert is_blamed(fields, lambda x, w: total(scaled_terms(x, w, 64.0**-2)[:, 1:]))


def test_the_suite_asks_for_tiny_results_only_in_types_that_hold_them():
    cases = suites.expand("conformance", "layernorm", {}, builtin=False)
    assert {x.dtype for x in cases if x.data == "tiny_results"} == {"f32", "bf16"}


@pytest.mark.parametrize("nonfinite", ["propagate", "any"])
def test_a_result_past_the_top_of_f16_may_be_anything_only_where_infinities_may(nonfinite):
    def wraps(**inputs):
        return np.fmod(layernorm(**inputs), 65_536)

    fields = {"op": "layernorm", "shape": [5, 64], "dtype": "f16", "data": "large_results"}
    assert is_blamed(fields | {"nonfinite": nonfinite}, wraps) == (nonfinite == "propagate")


def test_f16_arithmetic_may_overflow_on_the_way_to_large_results():
    def scales_first(x, gamma):
        return (x * gamma).astype("float16") / np.sqrt(total(x * x) / 64 + F(1e-5))

    fields = {"op": "layernorm", "shape": [9, 64], "dtype": "f16", "rms": True, "beta": False}
    fields |= {"arithmetic": "stored", "data": "large_results"}
    assert not is_blamed(fields, scales_first)


@pytest.mark.parametrize(("first", "then"), [(1, 1 / 8), (1 / 8, 1)])
def test_attention_that_holds_its_scores_in_f16_may_not_begin_at_minus_10000(first, then):
    def kernel(q, k, v, floor):
        scores = (q @ k.mT * first).astype("float16") * F(then)
        weights = np.exp(scores - np.maximum(largest(scores), floor))
        return weights / total(weights) @ v

    fields = {"op": "attention", "shape": [1, 2, 3, 129, 64], "dtype": "f16"}
    fields |= {"arithmetic": "stored", "data": "lowest_in_f16"}
    assert not is_blamed(fields, kernel, floor=-np.inf)
    # A score that is rounded before it is scaled overflows before it gets that low.
    assert is_blamed(fields, kernel, floor=-1e4) == (first < 1)
