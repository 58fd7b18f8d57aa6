"""What the sandbox costs: kernels' medians and an executor's start, with it and without.

python -m benchmarks.sandbox [KIND]

KIND is gpu, or cpu. The built-ins are submitted as a user's kernels, to the two workers in turn.
"""

import sys
import time
from contextlib import closing
from statistics import median

from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.sandbox import Sandbox
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.worker import Worker
from opgauge.wire.task import HostFault
from tests.support.devices import failures, run_cases

CASES = [
    {"op": "layernorm", "shape": [16, 4096]},
    {"op": "layernorm", "shape": [2048, 4096]},
]
ROUNDS = 3


def start_ms(device, settings):
    with closing(Executor(device.backend, settings)) as executor:
        executor.device_id = device.id
        began = time.perf_counter()
        executor.call("release", [])
        return (time.perf_counter() - began) * 1e3


def compare_starts(device):
    free, confined = [], []
    for _ in range(ROUNDS):
        free.append(start_ms(device, RunnerSettings()))
        sandbox = Sandbox("benchmark", RunnerSettings())
        confined.append(start_ms(device, sandbox.settings))
        sandbox.remove()
    print(f"  start: {median(free):.0f} ms, and {median(confined) - median(free):+.0f} ms in it")


def medians_us(worker, device):
    kernel = builtin_kernel(parse_case(CASES[0]), device.backend)
    outcomes = run_cases(worker, device, CASES, kernel=kernel, bench=True)
    assert not failures(CASES, outcomes), failures(CASES, outcomes)
    return [outcome.timing.median_us for outcome in outcomes]


def compare_medians(free, confined, device):
    rounds = [(medians_us(free, device), medians_us(confined, device)) for _ in range(ROUNDS)]
    for index, case in enumerate(CASES):
        outside, inside = ([each[side][index] for each in rounds] for side in (0, 1))
        print(
            f"  {parse_case(case).title()}: {median(outside):.2f} us, and "
            f"{median(inside) / median(outside):.4f} times that in it; "
            f"rounds outside it differ by {max(outside) / min(outside) - 1:.2%}"
        )


def main(kind="gpu"):
    with closing(Worker()) as free, closing(Worker(serves_others=True)) as confined:
        for device in (device for device in confined.devices() if device.kind == kind):
            print(f"{device.name} ({device.backend}), sandbox {device.sandbox}", flush=True)
            try:
                compare_starts(device)
                compare_medians(free, confined, device)
            except HostFault as fault:
                print(f"  {fault}")


if __name__ == "__main__":
    main(*sys.argv[1:])
