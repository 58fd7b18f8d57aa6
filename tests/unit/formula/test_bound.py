"""The default bound: f32 arithmetic in any order stays inside, and a real mistake does not."""

import numpy as np
import pytest
from scipy import special

from tests.support.fused import fused, worked_out

F = np.float32
X, W = np.random.default_rng(0).standard_normal((2, 40, 500)).astype(F)


def half(x):
    return x.astype(np.float16).astype(F)


def running_sum(x):
    return x.cumsum(-1, dtype=F)[:, -1:]


def share_outside(text, got):
    wanted, bound = worked_out(fused(X.shape, text, x={}, w={}), {"x": X, "w": W})["y"]
    assert got.dtype == F
    return np.mean(~(np.abs(got - wanted) <= bound + np.spacing(np.abs(got))))


@pytest.mark.parametrize(
    ("text", "honest", "mistaken"),
    [
        ("x * 0.1 + w + 3", (F(3) + W) + X * F(0.1), X * F(0.10001) + W + 3),
        ("(x + 1000) - 1000 + w", (X + 1000) - 1000 + W, half(X + 1000) - 1000 + W),
        ("silu(x) * w", X / (1 + np.exp(-X)) * W, X * half(special.expit(X)) * W),
        ("gelu(x)", X * special.ndtr(X), X * special.expit(F(1.5958) * X + F(0.07135) * X**3)),
        ("exp(x * 20)", np.exp2(X * F(20 / np.log(2))), np.exp2(X * F(20 * 1.4426))),
        ("w / (x - w)", W * (1 / (X - W)), W / (half(X) - W)),
        ("sum(x, -1, True)", running_sum(X), running_sum(X[:, :-1])),
        ("var(x, -1)", X.var(-1), X.var(-1, ddof=1)),
        ("softmax(x)", np.exp(X) / running_sum(np.exp(X)), half(special.softmax(X, -1))),
        ("cumsum(x, -1)", X.cumsum(-1), X.cumsum(-1) - X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_tells_rounding_from_a_mistake(text, honest, mistaken):
    assert share_outside(text, honest) == 0
    assert share_outside(text, mistaken) > 0.5


@pytest.mark.parametrize(
    ("text", "x", "bounds"),
    [
        # 0.1 * 30 is 3 or just below it, as the arithmetic falls.
        ("floor(x * 0.1)", [30, 35], [1, 0]),
        ("where(x * 0.1 < 3, 5, 12)", [30, 35], [7, 0]),
        ("where(x * 0.5 < 15, 5, 12)", [30, 35], [0, 0]),
        ("i32(x)", [3e9, 7.5], [np.inf, 0]),
    ],
)
def test_a_decision_may_go_either_way_only_within_rounding(text, x, bounds):
    _, bound = worked_out(fused([2], text, x={}), {"x": x})["y"]
    assert bound.tolist() == pytest.approx(bounds)


def test_an_output_may_be_read_as_stored_or_unrounded():
    case = fused(X.shape, {"total": "x + w", "y": "total * 3"}, x={}, w={}, total={"dtype": "f16"})
    wanted, bound = worked_out(case, {"x": X, "w": W})["y"]
    for total in (X + W, half(X + W)):
        assert (np.abs(total * 3 - wanted) <= bound).all()
