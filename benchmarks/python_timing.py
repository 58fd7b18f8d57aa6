"""The Triton example's medians, beside torch's own graph replay under the host's clock.

python -m benchmarks.python_timing
"""

import importlib
import math
import statistics
import sys
import time
from pathlib import Path

from benchmarks.serving import embedded
from opgauge.files import load_manifest
from opgauge.runners.timing.timer import METHODS

EXAMPLES = Path(__file__).parents[1] / "examples/python"
SHAPES = [(256, 1024), (2048, 2048), (4096, 4096), (16384, 1000)]
SAMPLE_SECONDS = 0.02
WITHIN = 0.03


def replayed_us(softmax, result):
    import torch

    (rows, cols), warps = result.case.shape, result.config["warps"]
    copies = math.ceil(METHODS["gpu"].least_rotation / result.timing.bytes)
    turns = [torch.randn(2, rows, cols, device="cuda") for _ in range(copies)]
    turns *= math.ceil(64 / copies)
    softmax(*turns[0], rows, cols, warps)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in turns:
            softmax(*turn, rows, cols, warps)
    replays = math.ceil(SAMPLE_SECONDS / (len(turns) * result.timing.median_us * 1e-6))
    spans = []
    for _ in range(6):
        started = time.perf_counter()
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
        spans.append(time.perf_counter() - started)
    return statistics.median(spans[1:]) * 1e6 / replays / len(turns)


def main():
    cases = [{"op": "softmax", "shape": shape} for shape in SHAPES]
    job = {"cases": cases, "kernel": load_manifest(EXAMPLES / "triton.toml"), "bench": True}
    with embedded() as client:
        results = list(client.results(client.run(job).id))
    sys.path.append(str(EXAMPLES))
    softmax = importlib.import_module("softmax_triton").softmax
    print("| case | us | replayed us | ratio |\n" + "|---" * 4 + "|")
    ratios = []
    for result in results:
        if not result.timing:
            sys.exit(f"{result.case.title()}: {result.reason}")
        own, replayed = result.timing.median_us, replayed_us(softmax, result)
        ratios.append(own / replayed)
        print(f"| {result.case.title()} | {own:.2f} | {replayed:.2f} | {own / replayed:.4f} |")
    if any(abs(ratio - 1) > WITHIN for ratio in ratios):
        sys.exit(f"a median is not within {WITHIN:.0%} of the replay")


if __name__ == "__main__":
    main()
