"""Failures become few, small cases."""

import numpy as np
import pytest

from opgauge.check import fault_signature, shrink
from opgauge.check.faults import SHRINK_TRIES
from tests.support.cases import ArgMax, LayerNorm, SplitGelu, cols_of
from tests.support.host_memory import examine
from tests.support.numpy_kernels import kernel_for


@pytest.mark.parametrize(
    ("case", "fails", "small"),
    [
        (
            LayerNorm(shape=(8, 197, 1027), dtype="f16", rms=True, seed=9),
            lambda case: cols_of(case) > 4 and cols_of(case) % 4,
            LayerNorm(shape=(1, 1, 7)),
        ),
        (
            LayerNorm(shape=(131_075, 768), residual=True),
            lambda case: case.shape[0] > 65_535,
            LayerNorm(shape=(65_539, 1)),
        ),
        (
            LayerNorm(shape=(43, 4096), dtype="f16", rms=True, data="mixed"),
            lambda case: case.dtype == "f16" and case.data in ("mixed", "large_values"),
            LayerNorm(shape=(1, 1), dtype="f16", data="large_values"),
        ),
        (
            LayerNorm(shape=(2, 64, 8, 8), group=32),
            lambda case: case.group > 1,
            LayerNorm(shape=(1, 1, 4, 8), group=32),
        ),
        (
            SplitGelu(shape=(67, 2050), bias=True, gelu="tanh"),
            lambda case: case.bias,
            SplitGelu(shape=(1, 2), bias=True),
        ),
        (
            ArgMax(shape=(9, 300, 64), axis=1),
            lambda case: case.variables()["inner"] > 4,
            ArgMax(shape=(1, 1, 8), axis=1),
        ),
    ],
)
def test_shrinking_keeps_only_what_the_fault_needs(case, fails, small):
    assert shrink(case, fails) == small


def test_shrinking_tries_no_case_twice_and_stops_at_its_budget():
    case, tried = LayerNorm(shape=(16, 16, 16, 16, 16, 16, 16, 16), data="mixed", seed=1), []
    assert shrink(case, lambda candidate: bool(tried.append(candidate.key()))) == case
    assert len(set(tried)) == len(tried) <= SHRINK_TRIES


def test_a_case_with_its_own_tensors_stays_whole():
    case = ArgMax(shape=(1, 3), inputs={"x": [1, 2, 3]})
    assert shrink(case, lambda candidate: True) == case


def signature(case, where, value):
    def kernel(memory):
        kernel_for(case)(memory)
        memory["y"][where] = value

    return fault_signature(case, examine(case, kernel).problems)


def test_one_bug_has_one_signature_at_any_size_and_type():
    cases = [LayerNorm(shape=(5, 3)), LayerNorm(shape=(9, 1027), dtype="f16", rms=True)]
    assert len({signature(case, np.s_[:, cols_of(case) & ~3 :], 99) for case in cases}) == 1


def test_other_causes_have_other_signatures():
    tall, packed = LayerNorm(shape=(70_001, 5)), LayerNorm(shape=(1, 5), layout="nc4hw4")
    signatures = {
        signature(tall, np.s_[:, 4:], 99),
        signature(tall, np.s_[:, 4:], np.nan),
        signature(tall, np.s_[65_535:], 99),
        signature(packed, np.s_[1, ..., 1:], 99),
    }
    assert len(signatures) == 4
