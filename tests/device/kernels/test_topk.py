"""The built-in topk, on rows that its short cuts could get wrong."""

import itertools

import numpy as np
import pytest

from opgauge.kernels import builtin_kernel
from tests.device.kernels.paths import as_on_a_gpu, path
from tests.device.kernels.test_builtins import run_paths
from tests.support.devices import failures, find_device, run_cases

BAR = "bar", {"CREW": 32, "DEPTH": 4, "PARTS": 1}
FORMS = [{"ties": "first", "nan": "propagate"}, {"ties": "last", "nan": "skip", "largest": False}]


def hard_rows(cols):
    """Plateaus, and rows with fewer than k finite values."""
    column = np.arange(cols)
    sparse = column % (cols // 3) == 1
    fills = [np.nan, -np.inf, np.inf, 0.0]
    rows = [np.where(sparse, one, other) for one in [*fills, -0.0] for other in fills]
    return np.array([*rows, column // 40, -(column // 40), column % 2])


@pytest.mark.parametrize("form", FORMS, ids=["first", "last"])
def test_plateaus_nans_and_infinities(worker, device, form):
    """Rows of 301 share a work group, so one's overflow makes the other try again."""
    choices = {36: ("held", {"TEAM": 2}), 301: ("bar", BAR[1] | {"CREW": 16}), 2501: BAR}
    paths = [
        path("topk", x.shape, *choice, dtype="f16", k=6, inputs={"x": x.tolist()}, **form)
        for cols, choice in choices.items()
        for x in [hard_rows(cols)]
    ]
    run_paths(worker, device, paths)


def test_the_programs_of_large_cases_are_right(worker, device):
    """Their rounds are fitted to the row."""
    cases = [
        path("topk", [23, cols], *BAR, dtype=dtype, k=k)[0]
        for cols, dtype, k in [(60, "bf16", 4), (1185, "bf16", 5), (9001, "f32", 20)]
    ]
    text = as_on_a_gpu(kernel := builtin_kernel(cases[0], device.backend)).model_dump_json()
    assert "rows * cols <= 2**21" in text
    kernel = kernel.model_validate_json(text.replace("rows * cols <= 2**21", "False"))
    assert failures(cases, run_cases(worker, device, cases, kernel=kernel)) == []


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("backend", ["hip", "opencl", "vulkan"])
def test_whole_words_are_compared_in_every_order(worker, backend, dtype):
    """NVIDIA's instructions for pairs of values have a form for each."""
    device = find_device(worker, backend, "gpu")
    cases = [
        {"op": "topk", "shape": x.shape, "dtype": dtype, "k": 6, "inputs": {"x": x.tolist()}}
        | {"largest": largest, "nan": nan}
        for x in map(hard_rows, [40, 2501])
        for largest, nan in itertools.product([True, False], ["skip", "propagate"])
    ]
    assert failures(cases, run_cases(worker, device, cases)) == []
