"""What the sandbox costs: kernels' medians and an executor's start, with it and without.

    python -m benchmarks.sandbox [--kind gpu|cpu] [--backend NAME] [--seconds 35]

Each round starts one executor in a sandbox and one outside, in alternating order. In the first
rounds both then load the built-in layernorm and take samples in turns, so that a drift of the
device meets both. The devices share the time, and what is left goes to more starts.
"""

import argparse
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from operator import attrgetter
from statistics import median

from opgauge.base.errors import HostFault
from opgauge.ops import parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.sandbox import Sandbox
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.session import kernel_steps
from opgauge.runners.session.discovery import REMEDIES
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.timing.sampling import median_interval
from opgauge.runners.timing.timer import Timer
from opgauge.runners.worker import Worker

# One takes as long as a launch, and the other as long as its bytes.
CASES = [parse_case({"op": "layernorm", "shape": [rows, 4096]}) for rows in (16, 1024)]
TIMED_ROUNDS, TURNS, FEWEST_TURNS = 2, 40, 10
MOST_RATIO, MOST_DELAY_MS = 1.01, 100
TIMEOUT_S = 30


def in_turn(pair, number):
    return pair[::-1] if number % 2 else pair


def start_ms(executor, device):
    """Until its device is open."""
    executor.device_id = device.id
    began = time.perf_counter()
    executor.call("release", [])
    return (time.perf_counter() - began) * 1e3


def checked(executor, device, case):
    planned = kernel_steps.plan_kernel(executor, device, case, None)
    loaded = LoadedCase(executor, case, None, TIMEOUT_S)
    result = kernel_steps.check_default(loaded, planned)
    assert result.evidence.passes, result.evidence.reason
    return loaded, result.plan


def sample_pairs(executors, device, case, end_at):
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(partial(checked, device=device, case=case), executors))
    timers = [Timer(executor, device, "cold", TIMEOUT_S) for executor in executors]
    sides = [(timer, timer.enter(*kernel)) for timer, kernel in zip(timers, kernels, strict=True)]
    # Batches of different lengths would differ by about as much as the target allows.
    batch = min((kernel.series for _, kernel in sides), key=attrgetter("runs"))
    for timer, kernel in sides:
        kernel.series = batch._replace(workspace=kernel.series.workspace, plan=kernel.series.plan)
        timer.take_turns([kernel])
        kernel.samples.clear()
    for turn in range(TURNS):
        if turn >= FEWEST_TURNS and time.monotonic() > end_at:
            break
        for timer, kernel in in_turn(sides, turn):
            timer.take_turns([kernel])
            assert kernel.failure is None, kernel.failure.reason
    return list(zip(*(kernel.samples for _, kernel in sides), strict=True))


def measure(device, end_at):
    """Pairs of starts, and for each case pairs of samples. The sandboxed one is the second."""
    starts, samples = [], [[] for _ in CASES]
    began = time.perf_counter()
    sandbox = Sandbox("benchmark", RunnerSettings())
    folder_ms = (time.perf_counter() - began) * 1e3
    sides = (RunnerSettings(), sandbox.settings)
    round_s = starting_s = 0.0
    try:
        for number in itertools.count():
            began = time.monotonic()
            if number > 1 and began + starting_s > end_at:
                return starts, samples
            with ExitStack() as stack:
                free, confined = pair = [
                    stack.enter_context(closing(Executor(device.backend, each))) for each in sides
                ]
                took = {each: start_ms(each, device) for each in in_turn(pair, number)}
                starts.append((took[free], took[confined] + folder_ms))
                starting_s = time.monotonic() - began
                has_time = began + round_s + 2 * starting_s < end_at
                if number == 0 or (number < TIMED_ROUNDS and has_time):
                    for case, pairs in zip(CASES, samples, strict=True):
                        pairs += sample_pairs(pair, device, case, end_at)
            round_s = time.monotonic() - began
    finally:
        sandbox.remove()


def show(starts, samples):
    """Whether the targets are met."""
    free, confined = zip(*starts, strict=True)
    delay_ms = median(inside - outside for outside, inside in starts)
    met = delay_ms <= MOST_DELAY_MS
    print(
        f"  start: {median(free):.0f} ms, and {delay_ms:+.0f} ms in the sandbox; of {len(starts)} "
        f"each, the quickest differ by {min(confined) - min(free):+.0f} ms"
    )
    for case, pairs in zip(CASES, samples, strict=True):
        free, confined = zip(*pairs, strict=True)
        ratio = median(confined) / median(free)
        low, high = median_interval([inside / outside for outside, inside in pairs])
        met &= 1 / MOST_RATIO <= ratio <= MOST_RATIO
        print(
            f"  {case.title()}: {median(free) * 1e6:.2f} us, and {ratio:.4f} times that in the "
            f"sandbox; {len(pairs)} pairs give {low:.4f} to {high:.4f} (95%)"
        )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kind", default="gpu")
    parser.add_argument("--backend", choices=list(REMEDIES), action="append")
    parser.add_argument("--seconds", type=float, default=35)
    options = parser.parse_args()
    end_at = time.monotonic() + options.seconds
    with closing(Worker(backends=options.backend or REMEDIES)) as worker:
        devices = [device for device in worker.devices() if device.kind == options.kind]
    missed = [] if devices else [f"there is no {options.kind}"]
    for place, device in enumerate(devices):
        print(f"{device.name} ({device.backend})", flush=True)
        share_s = (end_at - time.monotonic()) / (len(devices) - place)
        try:
            met = show(*measure(device, time.monotonic() + share_s))
        except (HostFault, AssertionError) as fault:
            print(f"  {fault}")
            met = False
        missed += [] if met else [device.backend]
    print(f"targets: {MOST_RATIO} times and {MOST_DELAY_MS} ms; missed by {missed or 'none'}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
