"""What a result's page says of its arithmetic."""

from opgauge.wire.timing import Roofline
from tests.system.dashboard.lab import taking


def test_a_result_names_the_peak_that_binds_it(lab):
    roofline = Roofline(bound_by="arithmetic", fraction=0.4, peak="f16 mma", peak_gflops=6e5)
    arithmetic = {"flops": 24_000_000_000, "gflops": 2.4e5, "roofline": roofline}
    outcome = taking(100)
    timing = outcome.timing.model_copy(update=arithmetic)
    (result,) = lab.results(lab.run(outcome.model_copy(update={"timing": timing})))
    text = lab.page(f"/results/{result.id}").text
    for words in ("240.0 TFLOP/s", "40% of f16 mma", "f16 mma peaks at 600.0 TFLOP/s"):
        assert words in text
