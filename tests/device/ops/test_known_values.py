"""Small inputs of the kinds that have broken shipped kernels, with answers in closed form."""

import math

import numpy as np
import pytest

from opgauge.ops import parse_case
from tests.support.devices import failures, run_cases
from tests.support.fused import worked_out

# Any three evenly spaced values normalise to these, and any five to those.
THREE = [step * math.sqrt(3 / 2) for step in (-1, 0, 1)]
FIVE = [step / math.sqrt(2) for step in (-2, -1, 0, 1, 2)]
BELOW_THREE_SIGMA = 0.0013498980316301


def known(op, x, y, **fields):
    given = {"inputs": {"x": x} | fields.pop("inputs", {})}
    given["expected"] = {"y": y} | fields.pop("expected", {})
    return parse_case({"op": op, "shape": np.shape(x)} | given | fields)


def norm(x, y, **fields):
    return known("layernorm", x, y, **{"affine": False, "eps": 1e-12} | fields)


CASES = {
    "a large mean": norm([[20_000, 20_001, 20_002]], [THREE]),
    "squares past f16": norm([[-400, 0, 400]], [THREE], dtype="f16"),
    "eps below f16": norm([[7, 7, 7]], [[0, 0, 0]], dtype="f16"),
    "eps above the variance": norm([[3, -3, 3]], [[0.6, -0.6, 0.6]], rms=True, eps=16),
    "groups apart": norm([[1, 2, 3, 500, 700, 900]], [THREE + THREE], group=2),
    "three padding lanes": norm([[2, 4, 6, 8, 10]], [FIVE], layout="nc4hw4"),
    "a residual, and beta under rms": norm(
        [[1, -5]],
        [[2.5, -1]],
        rms=True,
        affine=True,
        residual=True,
        inputs={"r": [[3, 1]], "gamma": [2, 3], "beta": [0.5, 2]},
        expected={"sum": [[4, -4]]},
    ),
    "gates far from zero": known("splitgelu", [[2, 2, -50, 50]], [[0, 100]], gelu="tanh"),
    "the tail of erf, after the bias": known(
        "splitgelu", [[1, -1]], [[-6 * BELOW_THREE_SIGMA]], bias=True, inputs={"bias": [1, -2]}
    ),
    "negative, tied, NaN and -inf rows": known(
        "argmax", [[-9, -2, -4], [1, 6, 6], ["nan"] * 3, ["nan", "-inf", "-inf"]], [1, 1, 0, 1]
    ),
    "the least along the first axis": known("argmax", [[5, 1], [2, 1]], [1, 0], axis=0, mode="min"),
    "infinities behind NaNs, down the columns": known(
        "argmax",
        [["nan", "nan", 3], ["inf", "nan", "nan"], ["inf", "nan", 2]],
        [1, 0, 2],
        axis=0,
        mode="min",
    ),
    "an index that f16 cannot hold": known("argmax", [[0] * 2051 + [1, 0]], [2051], dtype="f16"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_reference_gives_the_answer(name):
    case = CASES[name]
    inputs = {tensor: np.array(values, float) for tensor, values in case.inputs.items()}
    for output, (wanted, _) in worked_out(case, inputs).items():
        np.testing.assert_allclose(wanted, case.expected[output], rtol=1e-11, atol=1e-15)


def test_a_device_gives_the_answer(worker, device):
    cases = list(CASES.values())
    assert failures(cases, run_cases(worker, device, cases)) == []
