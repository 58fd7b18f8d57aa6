"""pytest examples/ci/test_row_norm.py"""

import numpy as np

KERNEL = "../opencl/row_norm.toml"


def test_the_smoke_suite(check_kernel):
    check_kernel(KERNEL, suite="smoke", known_failures="known-failures.toml")


def test_our_own_activations(check_kernel):
    x = np.random.default_rng(0).normal(3, 0.5, size=(16, 768)).astype(np.float32)
    report = check_kernel(KERNEL, cases=[{"op": "layernorm", "shape": x.shape, "inputs": {"x": x}}])
    assert all(result.bound_used < 0.5 for result in report.results)
