"""Which roof a timing is held against. How high a roof is belongs to benchmarks/."""

import pytest

from opgauge.reports import wording
from tests.support.devices import run_cases

ON_A_GPU = [
    pytest.param(f"{name}-gpu", marks=pytest.mark.gpu) for name in ("opencl", "vulkan", "hip")
]


@pytest.mark.parametrize("device", ["opencl-cpu", *ON_A_GPU], indirect=True)
def test_a_product_is_held_against_a_peak_that_is_measured_once(worker, device):
    size = 1024 if device.kind == "gpu" else 96
    cases = [{"op": "matmul", "shape": [size, size, k]} for k in (size, size // 2)]
    timing, other = (each.timing for each in run_cases(worker, device, cases, bench=True))
    roofline = timing.roofline
    assert timing.flops == 2 * size**3
    assert timing.gflops == pytest.approx(timing.flops / timing.median_us / 1e3)
    assert (roofline.peak, roofline.peak_gflops) == ("f32 fma", other.roofline.peak_gflops)
    shares = {"arithmetic": timing.gflops / roofline.peak_gflops, "copy": timing.ceiling_fraction}
    assert roofline.fraction == pytest.approx(shares[roofline.bound_by])
    assert roofline.fraction == pytest.approx(max(shares.values()))
    name = "f32 fma" if roofline.bound_by == "arithmetic" else "copy"
    assert wording.roofline_share(timing) == f"{roofline.fraction:.0%} of {name}"


def test_no_peak_is_asked_for_where_memory_binds(worker, opencl):
    (outcome,) = run_cases(worker, opencl, [{"op": "matmul", "shape": [1, 65, 63]}], bench=True)
    timing = outcome.timing
    assert (timing.flops, timing.roofline.bound_by) == (2 * 65 * 63, "copy")
    assert (timing.roofline.peak, timing.roofline.fraction) == (None, timing.ceiling_fraction)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["opencl", "hip"])
def test_tensor_cores_set_the_peak_of_their_types(worker, backend):
    found = [d for d in worker.devices() if (d.vendor, d.backend) == ("nvidia", backend)]
    if not found:
        pytest.skip("only NVIDIA's tensor cores are measured")
    forms = [{"dtype": "f16"}, {"dtype": "bf16"}, {"arithmetic": "tf32"}]
    cases = [{"op": "matmul", "shape": [256, 256, 256]} | form for form in forms]
    peaks = [each.timing.roofline.peak for each in run_cases(worker, found[0], cases, bench=True)]
    assert peaks == ["f16 mma", "bf16 mma", "tf32 mma"]
