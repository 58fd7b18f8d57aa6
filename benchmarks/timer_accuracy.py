"""The built-ins' medians on a CUDA device, beside a second job's and a graph replay's.

python -m benchmarks.timer_accuracy
"""

import os
from tempfile import TemporaryDirectory

from benchmarks.speed import HEADLINE, cross_check, run
from opgauge.cli.connect import connect


def main():
    with TemporaryDirectory() as folder:
        os.environ["OPGAUGE_DATA_DIR"] = folder
        measure()


def measure():
    with connect(None, None, with_devices=True) as client:
        results = run(client, HEADLINE, {"backend": "hip"}, "none")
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
