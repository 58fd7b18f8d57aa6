"""The built-ins' medians on a CUDA device, beside a graph replay under the host's clock.

python -m benchmarks.timer_accuracy
"""

from benchmarks.serving import embedded
from benchmarks.shapes import LARGE_BYTES, traffic
from opgauge.runners.timing.timer import METHODS
from opgauge.suite import suites

CASES = [
    case
    for op, count in (("layernorm", 8), ("splitgelu", 2), ("argmax", 4))
    for case in suites.expand("models", op)[:count]
    if traffic(case) >= LARGE_BYTES
]


def main():
    from benchmarks.peers.graph_replay import replayed_us

    with embedded() as client:
        job = client.run({"cases": CASES, "devices": {"backend": "hip"}, "bench": True})
        results = list(client.results(job.id))
    print("| case | us | replayed us | ratio |\n" + "|---" * 4 + "|")
    for result in results:
        own, replayed = result.timing.median_us, replayed_us(result, METHODS["gpu"].least_rotation)
        print(f"| {result.case.title()} | {own:.2f} | {replayed:.2f} | {own / replayed:.4f} |")


if __name__ == "__main__":
    main()
