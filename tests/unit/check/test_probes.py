"""Further runs tell why a kernel failed."""

import pytest

from tests.support.cases import LayerNorm
from tests.support.host_memory import examine
from tests.support.numpy_kernels import kernel_for

each_type = pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])


def summary(findings):
    return [(problem.kind, problem.tensor, problem.count) for problem in findings.problems]


@each_type
def test_an_output_computed_from_an_unwritten_one_was_written(dtype):
    case = LayerNorm(shape=(3, 8), dtype=dtype, residual=True)

    def kernel(memory):
        before = memory["sum"][:, -1].copy()
        kernel_for(case)(memory)
        memory["sum"][:, -1] = memory["y"][:, 0] = before

    findings = examine(case, kernel)
    assert summary(findings) == [("unwritten", "sum", 3), ("nonfinite", "y", 3)]
    assert findings.notes == [
        "y: 3 elements computed from an output that was read before it was written"
    ]


def test_a_kernel_that_adds_to_its_output_has_written_it():
    def kernel(memory):
        memory["y"][...] += 1

    assert summary(examine(LayerNorm(shape=(3, 8)), kernel)) == [("nonfinite", "y", 24)]


def test_results_left_in_the_inputs_are_each_found():
    case = LayerNorm(shape=(3, 8), residual=True)

    def kernel(memory):
        poison = memory["y"].copy()
        kernel_for(case)(memory)
        memory["r"][...], memory["x"][...] = memory["y"], memory["sum"]
        memory["y"][...] = memory["sum"][...] = poison

    assert examine(case, kernel).notes == [
        '`r` and `x` hold the result: set in_place = { y = "r", sum = "x" }'
    ]
