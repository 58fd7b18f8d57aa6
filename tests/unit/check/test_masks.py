"""Masks: the tiles and rows that they hide, and the inputs that hold them as 0 and 1."""

import numpy as np
import pytest

from opgauge.ops import parse_case
from opgauge.suite import suites
from tests.support.host_memory import examine
from tests.support.numpy_kernels import F, load
from tests.support.own_ops import blaming, findings_of, is_blamed, largest, own, total


def softmax(x):
    terms = np.exp(x - largest(x))
    return terms / total(terms)


def guarded(x, filler=0.0):
    return np.where(largest(x) == -np.inf, F(filler), softmax(x))


def tiled(x, tile, is_merged, is_guarded):
    """Each tile's sum is relative to the maximum so far, or to its own before a merge."""
    top, whole = np.full_like(largest(x), -np.inf), F(0)
    for start in range(0, x.shape[-1], tile):
        part = x[..., start : start + tile]
        higher = np.maximum(top, largest(part))
        level, base = (
            np.where(is_guarded & (each == -np.inf), F(-3e38), each)
            for each in (largest(part) if is_merged else higher, higher)
        )
        added = total(np.exp(part - level)) * np.exp(level - base)
        top, whole = higher, whole * np.exp(top - base) + added
    return np.exp(x - top) / whole


MASKED = {
    "softmax": ({"op": "softmax", "shape": [14, 2050]}, lambda weigh, x: weigh(x)),
    "its mask": (
        {"op": "softmax", "shape": [2, 14, 2050], "mask": True},
        lambda weigh, x, mask: weigh(x + mask),
    ),
    "attention": (
        {"op": "attention", "shape": [1, 2, 14, 2050, 16], "mask": True},
        lambda weigh, q, k, v, mask: weigh(q @ k.mT / 4 + mask) @ v,
    ),
    "beside a product": (
        own("softmax(x * t + b)", t=["rows", 1], b={}) | {"shape": [14, 2050]},
        lambda weigh, x, t, b: weigh(x * t + b),
    ),
}


@pytest.mark.parametrize("op", MASKED)
def test_a_hidden_row_may_hold_anything_but_must_not_spoil_its_neighbour(op):
    def in_pairs(x):
        """One test for a hidden row serves two."""
        tops = largest(x).reshape(*x.shape[:-2], -1, 2)
        return np.where(tops.min(-1).repeat(2, -1)[..., None] == -np.inf, 0, softmax(x))

    fields, kernel = MASKED[op]
    fields = fields | {"data": "masked_rows"}
    assert "masked_rows" in parse_case(fields).directed_patterns()
    for filler in (np.nan, 0, 1 / 2050):
        assert not is_blamed(fields, kernel, weigh=lambda x, y=filler: guarded(x, y))
    assert is_blamed(fields, kernel, weigh=in_pairs)


def test_a_hidden_row_must_be_written():
    def returns_early(memory):
        x = load(memory, "x")
        is_seen = x.max(-1) > -np.inf
        memory["y"][is_seen] = softmax(x[is_seen])

    cases = suites.expand("conformance", "softmax", {"dtype": "f32"}, builtin=False)
    case = next(each for each in cases if each.data == "masked_rows")
    assert [each.kind for each in examine(case, returns_early).problems] == ["unwritten"]


def test_a_formula_that_gives_a_hidden_row_a_number_holds_the_kernel_to_it():
    fields = own("where(any(x > -inf, -1, True), softmax(x), 0)") | {"shape": [14, 37]}
    fields |= {"data": "masked_rows"}
    assert not is_blamed(fields, guarded)
    assert is_blamed(fields, softmax)
    assert is_blamed(fields, guarded, filler=1 / 37)


def test_no_row_is_hidden_where_a_sum_across_rows_would_leave_nothing_to_compare():
    fields = own("mean(softmax(x), 0)") | {"shape": [14, 37]}
    assert "masked_rows" not in parse_case(fields).directed_patterns()
    assert blaming(fields, lambda x: guarded(x).mean(0)) == []


@pytest.mark.parametrize("op", MASKED)
@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize("tile", [32, 1024])
def test_a_tile_that_is_hidden_whole_shows_a_missing_guard(op, tile, is_merged):
    fields, kernel = MASKED[op]
    fields = fields | {"data": "masked"}
    assert not is_blamed(fields, kernel, weigh=lambda x: tiled(x, tile, is_merged, True))
    assert is_blamed(fields, kernel, weigh=lambda x: tiled(x, tile, is_merged, False))


@pytest.mark.parametrize("data", ["normal", "masked_rows"])
def test_a_mask_of_one_row_leaves_enough_to_show_a_wrong_scale(data):
    fields = {"op": "softmax", "shape": [4, 1, 300], "mask": True, "data": data}
    findings = findings_of(fields, lambda x, mask: softmax(x + mask))
    assert (findings.problems, findings.is_vacuous) == ([], False)
    assert is_blamed(fields, lambda x, mask: softmax(x * F(1.01) + mask))


# Each formula, with the mask's value that shows an element, and the score of a hidden one.
SWITCHED = {
    "x / 8 * m + (1 - m) * -1e9": (1, lambda x: F(-1e9)),
    "x / 8 + (1 - m) * -10000": (1, lambda x: x - F(1e4)),
    "x / 8 + (m - 1) * 3.4028234e38": (1, lambda x: F(-3.4028234e38)),
    "x / 8 - 1e9 * m": (0, lambda x: x - F(1e9)),
    "where(m, x / 8, -inf)": (1, lambda x: F(-np.inf)),
    "where(m != 0, -1e30, x / 8)": (0, lambda x: F(-1e30)),
}


def selecting(x, m, scores, scale=1 / 8, kept_as=F):
    showing, hidden = SWITCHED[scores]
    scaled = x * F(scale)
    return softmax(np.where(m == showing, scaled, hidden(scaled)).astype(kept_as).astype(F))


@pytest.mark.parametrize("mask", [{}, {"dtype": "u8"}, {"shape": ["cols"]}])
@pytest.mark.parametrize("scores", SWITCHED)
def test_a_wrong_scale_shows_behind_a_mask_of_0_and_1(scores, mask):
    fields = own(f"softmax({scores})", m=mask) | {"shape": [14, 100]}
    assert blaming(fields, selecting, scores=scores) == []
    assert is_blamed(fields | {"data": "normal"}, selecting, scores=scores, scale=1.001 / 8)


@pytest.mark.parametrize("scores", SWITCHED)
def test_a_hidden_score_may_overflow_f16_and_the_others_are_still_held(scores):
    fields = own(f"softmax({scores})", m={}) | {"shape": [14, 100]}
    fields |= {"dtype": "f16", "arithmetic": "stored"}
    assert blaming(fields, selecting, scores=scores, kept_as=np.float16) == []
    assert is_blamed(fields | {"data": "normal"}, selecting, scores=scores, scale=1.1 / 8)


@pytest.mark.parametrize("scores", SWITCHED)
def test_a_mask_hides_no_term_of_a_sparse_row(scores):
    def loses_one(x, m, column):
        return selecting(np.where(np.arange(1028) == column, -np.inf, x), m, scores)

    fields = own(f"softmax({scores})", m={}) | {"shape": [43, 1028], "data": "sparse"}
    assert not is_blamed(fields, selecting, scores=scores)
    assert all(is_blamed(fields, loses_one, column=column) for column in range(500, 504))


@pytest.mark.parametrize(
    "scores", [lambda x, m: m * (x + F(1e9)) - F(1e9), lambda x, m: x * m - F(1e9) + m * F(1e9)]
)
def test_a_mask_that_rounds_the_scores_away_is_blamed(scores):
    fields = own("softmax(x * m + (1 - m) * -1e9)", m={}) | {"shape": [14, 100], "data": "normal"}
    assert not is_blamed(fields, lambda x, m: softmax(x * m + (1 - m) * F(-1e9)))
    assert is_blamed(fields, lambda x, m: softmax(scores(x, m)))


@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_a_factor_is_a_mask_only_if_it_says_so(dtype):
    def counting(x, m):
        return total(np.where(m, x, 0)) / total(m != 0).clip(1)

    formula = "sum(x * m, -1) / maximum(sum(m, -1), 1)"
    weighted, masked = (own(formula, m={"dtype": dtype} | x) for x in ({}, {"data": "flags"}))
    assert is_blamed(weighted | {"shape": [14, 100]}, counting)
    assert blaming(masked | {"shape": [14, 100]}, counting) == []


def test_a_float_that_is_compared_with_0_but_hides_nothing_keeps_its_signs():
    fields = own("sum(x != 0, -1)") | {"shape": [14, 100]}
    assert blaming(fields, lambda x: total(x != 0)) == []
    assert blaming(fields, lambda x: total(x > 0))


def test_a_comparison_may_be_turned_round_where_it_passes_no_nan_on():
    fields = own("where(x > 0, g, 0)", g={}) | {"shape": [14, 100]}
    assert blaming(fields, lambda x, g: np.where(x <= 0, 0, g)) == []
    assert "stray_nans" in blaming(fields, lambda x, g: np.where(x > 0, np.nan_to_num(g), 0))
