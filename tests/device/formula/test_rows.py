"""Kernels that are generated for users' own reductions of rows."""

from opgauge.files import load_manifest
from opgauge.kernels.export import MANIFEST_NAME, kernel_files
from opgauge.wire.job import JobSpec
from tests.support.devices import failures, run_cases
from tests.support.fused import fused

ROW, COLUMN = {"shape": [13]}, {"shape": [5, 1]}


def odd_cases():
    """One row, one column, all elements as one row, and outputs of both shapes."""
    both = {"top": "max(abs(x), axis=1)", "y": "x / (1 + max(abs(x), axis=1, keepdims=True))"}
    return [
        fused([1, 13], "softmax(3 * tanh(x + b) + index())", x={}, b=ROW),
        fused([5, 1], "x * sum(x * w, 1, True)", x={}, w=COLUMN),
        fused([5, 13], "mean(square(x - t))", {"dtype": "f16"}, x={}, t={"dtype": "f32"}),
        fused([5, 13], both, {"dtype": "bf16"}, x={}),
    ]


def test_odd_shapes(worker, vulkan):
    assert failures(odd_cases(), run_cases(worker, vulkan, odd_cases())) == []


def test_an_exported_kernel_runs_as_a_users(worker, vulkan, tmp_path):
    cases = odd_cases()[:1]
    for name, text in kernel_files(JobSpec(cases=cases), None, "case").items():
        (tmp_path / name).write_text(text)
    kernel = load_manifest(tmp_path / MANIFEST_NAME, "vulkan")
    assert failures(cases, run_cases(worker, vulkan, cases, kernel=kernel)) == []
