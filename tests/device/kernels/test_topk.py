"""The built-in topk, on rows that its short cuts could get wrong."""

import numpy as np
import pytest

from tests.device.kernels.paths import path
from tests.device.kernels.test_builtins import run_paths

BAR = "bar", {"LOCAL": 32, "DEPTH": 4, "PARTS": 1}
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
    choices = {36: ("held", {"TEAM": 2}), 2501: BAR}
    paths = [
        path("topk", x.shape, *choice, dtype="f16", k=6, inputs={"x": x.tolist()}, **form)
        for cols, choice in choices.items()
        for x in [hard_rows(cols)]
    ]
    run_paths(worker, device, paths)
