"""The kernels of rope, topk and matmul that are written for OpenCL on a CPU."""

import pytest

from tests.device.kernels.test_topk import FORMS, hard_rows
from tests.support.devices import failures, run_cases
from tests.support.system import require

SHARED = {"batch": 4, "b_batch": 2, "bias": True}
CASES = [
    # Under a vector, and with a last one that overlaps.
    {"op": "rope", "shape": [3, 2, 48], "rotary_dim": 42, "interleaved": True, "tables": True},
    {"op": "rope", "shape": [3, 2, 40], "rotary_dim": 10, "dtype": "f16"},
    {"op": "topk", "shape": [3, 45], "k": 35, "data": "ties"},
    {"op": "matmul", "shape": [5, 21, 7], "transpose_a": True, **SHARED},
    {"op": "matmul", "shape": [6, 7, 21], "transpose_a": True, "transpose_b": True, **SHARED},
    *(
        {"op": "matmul", "shape": [1, 19, 96], "transpose_b": True, "dtypes": {"b": blocks}}
        for blocks in ("q8_0", "q4_0")
    ),
]


def test_they_are_right_and_clean_under_oclgrind(worker, opencl):
    require("oclgrind")
    outcomes = run_cases(worker, opencl, CASES, sanitize=True)
    assert failures(CASES, outcomes) == []
    assert [(x.variant, x.not_sanitized) for x in outcomes] == [("cpu", None)] * len(CASES)


@pytest.mark.parametrize("form", FORMS, ids=["first", "last"])
def test_topk_on_plateaus_nans_and_infinities(worker, opencl, form):
    cases = [
        {"op": "topk", "shape": x.shape, "k": k, "inputs": {"x": x.tolist()}, **form}
        for x, k in ((hard_rows(9), 9), (hard_rows(250), 6), (hard_rows(250), 33))
    ]
    assert failures(cases, run_cases(worker, opencl, cases)) == []


def test_rope_stores_past_the_cache(worker, opencl):
    cases = [{"op": "rope", "shape": [300, 32, 128], "rotary_dim": 96}]
    (outcome,) = run_cases(worker, opencl, cases)
    assert (outcome.verdict, outcome.config["STREAM"]) == ("pass", True)
