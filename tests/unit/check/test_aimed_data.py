"""Data reach the places where a formula turns, and keep to where it is defined."""

import numpy as np
import pytest

from opgauge.ops import parse_case
from tests.support.numpy_kernels import F
from tests.support.own_ops import blaming, findings_of, is_blamed, largest, own, total


def norm(x):
    return np.sqrt(total(x * x))


NORMALISED = "x / maximum(sqrt(sum(x * x, -1, True)), 1e-12)"
# Each formula with a right kernel, and one that differs from it only near the threshold.
TURNING = [
    (
        NORMALISED,
        lambda x: x / np.sqrt(np.maximum(total(x * x), F(1e-24))),
        lambda x: x / np.sqrt(total(x * x) + F(1e-24)),
    ),
    (
        "x / (sqrt(sum(x * x, -1, True)) + 1e-12)",
        lambda x: x * (1 / (norm(x) + F(1e-12))),
        lambda x: x / np.maximum(norm(x), F(1e-12)),
    ),
    (
        "x / clip(max(abs(x), axis=-1, keepdims=True), 1e-10)",
        lambda x: x / largest(abs(x)).clip(F(1e-10)),
        lambda x: x / (largest(abs(x)) + F(1e-10)),
    ),
    (
        "x / maximum(sum(x, -1, True), 1e-15)",
        lambda x: x / total(x).clip(F(1e-15)),
        lambda x: x / (total(x).clip(0) + F(1e-15)),
    ),
    (
        "where(std(x, -1, True) > 3e6, 0, x)",
        lambda x: np.where(x.var(-1, keepdims=True) > 9e12, 0, x),
        lambda x: np.where(x.std(-1, keepdims=True) > 3.6e6, 0, x),
    ),
]


@pytest.mark.parametrize("shape", [[14, 8], [14, 3000]])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("formula", "right", "wrong"), TURNING)
def test_a_reduced_value_meets_its_threshold(formula, right, wrong, dtype, shape):
    fields = own(formula) | {"shape": shape, "dtype": dtype}
    assert blaming(fields, right) == []
    assert "thresholds" in blaming(fields, wrong)


def test_a_threshold_that_the_type_cannot_reach_gets_no_case():
    fields = own(NORMALISED) | {"shape": [14, 64], "dtype": "f16"}
    assert "thresholds" not in parse_case(fields).directed_patterns()


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        (
            "-sum(w * log(x) + (1 - w) * log(1 - x), -1)",
            lambda x, w: -total(w * np.log(x) + (1 - w) * np.log1p(-x)),
        ),
        ("sum(x * log(x / w), -1)", lambda x, w: total(x * (np.log(x) - np.log(w)))),
        ("sum(sqrt(1 - x * x) * w, -1)", lambda x, w: total(np.sqrt(1 - x * x) * w)),
        ("sum(x ** 1.5 * w, -1)", lambda x, w: total(x * np.sqrt(x) * w)),
    ],
)
def test_inputs_keep_every_term_of_a_sum_defined(formula, kernel):
    fields = own(formula, w={}) | {"shape": [14, 100], "data": "normal"}
    assert findings_of(fields, kernel).notes == []
    assert blaming(fields, kernel) == []
    assert is_blamed(fields, lambda x, w: kernel(x[:, 1:], w[:, 1:]))


def test_a_logarithm_that_is_guarded_leaves_its_input_both_signs():
    def kernel(x, slope):
        return np.where(x > 0, np.log(x), x * F(slope))

    fields = own("where(x > 0, log(x), x / 8)") | {"shape": [14, 100]}
    assert blaming(fields, kernel, slope=1 / 8) == []
    assert "normal" in blaming(fields, kernel, slope=1 / 7)


def test_a_logarithm_stays_defined_behind_a_search():
    def kernel(x, u):
        return (np.log(x) - np.log(-np.log(u))).argmax(-1)

    fields = own("argmax(log(x) - log(-log(u)), -1)", u={}) | {"shape": [14, 100], "data": "normal"}
    findings = findings_of(fields, kernel)
    assert (findings.problems, findings.notes) == ([], [])
    assert is_blamed(fields, lambda x, u: kernel(x * x, u))


def doubling(x):
    """Multiplies runs of 1, 2, 4 and so on, as a parallel scan does."""
    x = x.copy()
    for step in 1 << np.arange(x.shape[1].bit_length()):
        x[:, step:] = x[:, step:] * x[:, :-step]
    return x


PRODUCTS = {
    "cumprod(x, -1)": lambda x: x,
    "cumprod(1 - x, -1)": lambda x: 1 - x,
    "exp(cumsum(log(x), -1))": lambda x: x,
}


@pytest.mark.parametrize("formula", PRODUCTS)
@pytest.mark.parametrize("scan", [doubling, lambda x: x.cumprod(-1)])
def test_a_running_product_may_multiply_but_not_lose_a_late_factor(formula, scan):
    def kernel(x, lost=-1):
        return scan(np.where(np.arange(3000) == lost, 1, PRODUCTS[formula](x)))

    fields = own(formula) | {"shape": [14, 3000]}
    assert blaming(fields, kernel) == []
    assert "factors" in blaming(fields, kernel, lost=2990)


def test_a_running_product_is_held_until_a_run_of_its_factors_leaves_the_range():
    def kernel(x, wrong_at):
        return np.where(np.arange(5) == wrong_at, 3, x.cumprod(-1))

    def held(*row):
        fields = own("cumprod(x, -1)") | {"shape": [1, 5], "inputs": {"x": [list(row)]}}
        assert not is_blamed(fields, kernel, wrong_at=-1)
        return [at for at in range(5) if is_blamed(fields, kernel, wrong_at=at)]

    assert held(-2, 1e30, 1e30, 1e-30, 1e-30) == [0, 1]
    assert held(-2, 1e-30, 1e-30, 1e10, 0) == [0, 1, 2, 3, 4]
    assert held(-2, 1e-30, 1e-30, 1e30, 1e30) == [0, 1, 2]


def test_a_late_factor_shows_in_a_whole_product():
    fields = own("prod(x, -1)") | {"shape": [14, 3000]}
    assert blaming(fields, lambda x: x.prod(-1)) == []
    assert "factors" in blaming(fields, lambda x: x[:, :-1].prod(-1))


def test_an_exclusive_scan_that_subtracts_passes_only_if_the_formula_does_too():
    def subtracting(x):
        return x.cumsum(-1) - x

    given = {"shape": [1, 2], "inputs": {"x": [[1e-3, 1e5]]}}
    exclusive = own("cumsum(pad(x, ((0, 0), (1, 0)))[:, :-1], -1)") | given
    (problem,) = findings_of(exclusive, subtracting).problems
    assert (problem.worst.got, problem.worst.wanted) == (0, F(1e-3))
    assert not is_blamed(own("cumsum(x, -1) - x") | given, subtracting)


@pytest.mark.parametrize(
    ("offset", "is_vacuous", "is_noted"),
    [(1, False, False), (1e9, False, True), (1e15, True, True)],
)
def test_a_bound_that_dwarfs_the_values_is_no_plain_pass(offset, is_vacuous, is_noted):
    fields = own(f"(x + {offset}) - {offset}") | {"shape": [14, 100], "data": "normal"}
    findings = findings_of(fields, lambda x: x)
    assert (findings.problems, findings.is_vacuous) == ([], is_vacuous)
    assert any("says little" in note for note in findings.notes) == is_noted


IDS = {"w": {"dtype": "i32", "max": 3}}
# Each formula with its further tensors, and its terms, which are summed along the second axis.
BROADCAST = {
    "sum(where(w[:, :, None] == arange(4), x[:, :, None], 0), 1)": (
        IDS,
        lambda x, w: np.where(w[..., None] == np.arange(4), x[..., None], 0),
    ),
    "sum((w[:, :, None] == arange(4)) * x[:, :, None], 1)": (
        IDS,
        lambda x, w: (w[..., None] == np.arange(4)) * x[..., None],
    ),
    "sum(square(x[:, None] - w), -1)": (
        {"w": [3, "cols"]},
        lambda x, w: np.square(x[..., None] - w.T),
    ),
    "sum(w * x[:, None], -1)": ({"w": [3, "cols"]}, lambda x, w: x[..., None] * w.T),
}


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("formula", BROADCAST)
def test_a_lost_term_shows_in_a_sum_that_broadcasts_its_input(formula, dtype):
    def kernel(x, w, lost=()):
        return np.delete(terms(x, w), list(lost), 1).cumsum(1)[:, -1]

    tensors, terms = BROADCAST[formula]
    fields = own(formula, **tensors) | {"shape": [44, 20_000], "dtype": dtype, "data": "sparse"}
    assert not is_blamed(fields, kernel)
    assert is_blamed(fields, kernel, lost=[12_345])


def test_a_pass_in_which_most_elements_have_no_bound_says_so():
    fields = own("where(index() < 10, x, (x - x) / 0)") | {"shape": [14, 100], "data": "normal"}
    findings = findings_of(fields, lambda x: x)
    assert (findings.problems, findings.is_vacuous) == ([], False)
    assert any("says little" in note for note in findings.notes)


def test_an_index_on_an_edge_may_fetch_a_neighbour_and_nothing_else():
    def resized(x, on_edges):
        places = np.arange(3 * 64)
        return x[:, (places // 3 + on_edges * (places % 3 == 0)).clip(0, 63)]

    fields = own("x[:, i32(floor(arange(3 * cols) / 3))]") | {"shape": [14, 64], "data": "normal"}
    assert not is_blamed(fields, resized, on_edges=0)
    assert not is_blamed(fields, resized, on_edges=-1)
    assert is_blamed(fields, resized, on_edges=5)
