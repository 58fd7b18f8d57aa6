"""The built-ins' medians on a CUDA device, beside a graph replay under the host's clock.

python -m benchmarks.timer_accuracy
"""

import os
from tempfile import TemporaryDirectory

from benchmarks.speed import HEADLINE, LARGE_BYTES, run
from opgauge.cli.connect import connect
from opgauge.runners.timing.timer import METHODS


def main():
    from benchmarks.peers.graph_replay import replayed_us

    large = [
        case
        for case in HEADLINE
        if sum(spec.nbytes for spec in case.tensor_specs().values()) >= LARGE_BYTES
    ]
    with TemporaryDirectory() as folder:
        os.environ["OPGAUGE_DATA_DIR"] = folder
        with connect(None, None, with_devices=True) as client:
            results = run(client, large, {"backend": "hip"}, "none")
    print("| case | us | replayed us | ratio |\n" + "|---" * 4 + "|")
    for result in results:
        own, replayed = result.timing.median_us, replayed_us(result, METHODS["gpu"].least_rotation)
        print(f"| {result.case.title()} | {own:.2f} | {replayed:.2f} | {own / replayed:.4f} |")


if __name__ == "__main__":
    main()
