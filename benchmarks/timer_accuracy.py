"""The built-ins' medians on a CUDA device, beside a second job's and a graph replay's.

python -m benchmarks.timer_accuracy
"""

from benchmarks.serving import serving
from benchmarks.speed import cross_check, run
from opgauge.client.api import Client
from opgauge.ops import suites


def main():
    with serving() as url, Client(url) as client:
        results = run(client, suites.HEADLINE, {"backend": "hip"}, "none")
        for result in results:
            timing = result.timing
            print(
                f"{result.case.title()}: {timing.median_us:.2f} us, {timing.ceiling_fraction:.0%} "
                f"of the copy, {len(timing.samples_us)} samples of {timing.runs_per_sample} runs, "
                f"in {result.seconds:.1f} s",
                *timing.flags,
            )
        cross_check(client, results)


if __name__ == "__main__":
    main()
