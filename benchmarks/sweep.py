"""Times the built-ins' candidates, with few samples each, to choose their defaults.

    python -m benchmarks.sweep "layernorm 4096x12288 bf16 rms=true" --backend hip
    python -m benchmarks.sweep --seed 1 --seed 2 --family "wide|long" --most 1

Other processes compile ahead, and fill the drivers' caches. The copy is its default candidate.
"""

import argparse
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import groupby, islice, zip_longest
from pathlib import Path
from statistics import median

from benchmarks import quick_timing, shapes
from opgauge.base.limits import MIB
from opgauge.files import load_manifest
from opgauge.kernels import builtin_kernel
from opgauge.runners.executor.protocol import Series
from opgauge.runners.launch.evidence import FAULTS, evidence_of
from opgauge.runners.launch.loaded_copy import LoadedCopy
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.timing.timer import Contender

SAMPLES = 5
# A candidate whose first run takes this many times the best one's gets no batch.
HOPELESS = 3


class Compilers:
    """Processes of one device, each of which compiles one program at a time."""

    def __init__(self, device, count):
        self._device, self._own, self._started = device, threading.local(), {}
        self._pool = ThreadPoolExecutor(count)

    def start(self, plan):
        key = (plan.kernel_hash, *((step.program, step.grid.local) for step in plan.steps))
        if key not in self._started:
            self._started[key] = self._pool.submit(self._compile, plan)
        return self._started[key]

    def _compile(self, plan):
        if not hasattr(self._own, "executor"):
            self._own.executor = quick_timing.executor_for(self._device)
        with suppress(*FAULTS):
            self._own.executor.call("compile", [plan])


def label(candidate):
    return " ".join([candidate.variant, *(f"{k}={v}" for k, v in candidate.config.items())])


def chosen_plans(timer, case, options):
    """The default, and then each variant's favourites in turn."""
    backend = timer.device.backend
    manifest = load_manifest(options.kernel, backend) if options.kernel else None
    planner = planner_for(
        timer.executor,
        manifest or builtin_kernel(case, backend, timer.device.programmed_as),
        case,
        timer.device,
    )
    candidates = planner.candidates()
    default = next(candidates)
    wanted = (x for x in candidates if all(re.search(only, label(x)) for only in options.only))
    variants = [list(own) for _, own in groupby(wanted if options.most != 1 else (), _variant)]
    in_turns = (each for turn in zip_longest(*variants) for each in turn if each)
    plans = {}
    for candidate in islice([default, *in_turns], options.most):
        plans.setdefault(planner.plan(candidate), label(candidate))
    return plans


def _variant(candidate):
    return candidate.variant


def sweep(timer, case, plans, shown):
    """The copy's microseconds, and each candidate's, or what went wrong with it."""
    timer.executor.call("compile", list(plans))
    with quick_timing.alone_on(timer.device):
        return _timed(timer, case, plans, shown)


def _timed(timer, case, plans, shown):
    noise = quick_timing.Noise(timer.executor, case)
    loaded = LoadedCopy(timer.executor, timer.device, "ceiling", shapes.traffic(case))
    default, *others = plans
    contenders, times = {plans[default]: timer.enter(noise, default)}, {}
    first = contenders[plans[default]]
    timer.take_turns([first], inspect=True)
    for plan in others if first.failure is None else ():
        try:
            noise.workspace.ensure()
            alone = min(timer.executor.call("time", [Series("case", plan)] * 2))
        except FAULTS as fault:
            times[plans[plan]] = evidence_of(fault, timer.executor).reason
            continue
        if alone > HOPELESS * min(map(_seconds, contenders.values())) + 30e-6:
            times[plans[plan]] = alone * 1e6
            continue
        contender = Contender(noise, first.series._replace(plan=plan), first.batch_seconds)
        contenders[plans[plan]] = contender
        timer.take_turns([contender], inspect=True)
        timer.take_turns([contender])
    copy = timer.enter(loaded, loaded.default_plan())
    leaders = sorted(list(contenders.values())[1:], key=_seconds)[:shown]
    for _ in range(SAMPLES):
        timer.take_turns([copy, first, *leaders])
    for name, each in contenders.items():
        times[name] = each.failure.reason if each.failure else _seconds(each) * 1e6
    return _seconds(copy) * 1e6, times


def _seconds(contender):
    if contender.failure:
        return float("inf")
    return (median if len(contender.samples) > 2 else min)(contender.samples)


def report(copy_us, times, default, shown):
    ranked = sorted((us, name) for name, us in times.items() if isinstance(us, float))
    for place, (us, name) in enumerate(ranked):
        if place < shown or name == default:
            mark = "default" if name == default else ""
            print(f"  {us:9.2f} us {copy_us / us:5.0%} {mark:7} #{place + 1} {name}")
    failed = [(name, reason) for name, reason in times.items() if isinstance(reason, str)]
    for name, reason in failed[:shown]:
        print(f"  FAILED, one of {len(failed)}: {name}: {reason[:300]}")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    quick_timing.add_choices(parser)
    parser.add_argument("--kernel", type=Path, help="a manifest in place of the built-in")
    parser.add_argument("--most", type=int, help="candidates of a case; 1 is the default alone")
    parser.add_argument("--only", action="append", default=[], help="a pattern for candidates")
    parser.add_argument("--show", type=int, default=4, help="how many leaders to print")
    return parser.parse_args()


def main():
    options, started = parse_options(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    cases, devices = quick_timing.chosen(options)
    # On a CPU they would disturb the timings.
    count = max(1, (os.cpu_count() - 1) // len(devices)) if options.kind == "gpu" else 0
    timers = [(quick_timing.timer_for(x), count and Compilers(x, count)) for x in devices]

    def planned(case, timer, compilers):
        plans = chosen_plans(timer, case, options)
        return plans, [compilers.start(plan) for plan in plans if compilers]

    # Planning would otherwise hold up each of the timer's requests for 5 ms.
    sys.setswitchinterval(1e-4)
    planning = ThreadPoolExecutor(1)
    work = [(case, x[0], planning.submit(planned, case, *x)) for case in cases for x in timers]
    for case, timer, future in work:
        head = f"{timer.device.backend} {case.title()} ({shapes.traffic(case) / MIB:.1f} MiB)"
        try:
            plans, compiling = future.result()
            wait(compiling)
            copy_us, times = sweep(timer, case, plans, options.show)
        except FAULTS as fault:
            print(f"{head}: FAILED: {fault}")
            continue
        elapsed = time.monotonic() - started
        print(f"{head}: copy {copy_us:.2f} us, {len(times)} candidates, at {elapsed:.0f} s")
        report(copy_us, times, next(iter(plans.values())), options.show)
        row = {"backend": timer.device.backend, "case": case.title(), "copy": copy_us, "us": times}
        quick_timing.append(options.out, row)


if __name__ == "__main__":
    main()
