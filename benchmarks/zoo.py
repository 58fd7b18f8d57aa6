"""The zoo's right kernels on the conformance suite, at each of many seeds.

A small case gets every seed. The large ones, which take a hundred times as long, take the seeds in
turn. The cases are the op's own, and with --follow also those that are built for each kernel.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

from opgauge.runners.worker import Worker
from opgauge.wire.job import JobSpec
from tests.support.devices import failures, run_cases
from tests.support.drivers import NAMES, driver_worker
from tests.zoo.animals import CORRECT
from tests.zoo.hunt import SMALL, conformance, seeded, size, takes

# All kernels meet this many cases before the next, so that one reference serves them all.
TOGETHER = 128


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: every right kernel")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kind", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--also", choices=NAMES, action="append", default=[], help="a CPU driver")
    parser.add_argument("--follow", action="store_true")
    parser.add_argument("--small", type=float, default=SMALL, help="the most elements of one")
    args = parser.parse_args()
    if unknown := set(args.names) - {animal.name for animal in CORRECT}:
        parser.error(f"{min(unknown)} is none of {', '.join(animal.name for animal in CORRECT)}")
    return args


def right_kernels(stack, args):
    """For each op: the name, manifest, worker and device of each kernel on each driver."""
    worker = stack.enter_context(closing(Worker()))
    first = {each.backend: each for each in reversed(worker.devices()) if each.kind == args.kind}
    drivers = [(worker, device) for device in first.values()]
    drivers += [stack.enter_context(driver_worker(name)) for name in args.also]
    by_op = defaultdict(list)
    for animal in (each for each in CORRECT if not args.names or each.name in args.names):
        with tempfile.TemporaryDirectory() as folder:
            kernel = animal.manifest(Path(folder))
        usable = drivers[: len(first)] if animal.is_native else drivers
        own = (pair for pair in usable if pair[1].backend == kernel.backend)
        by_op[kernel.op] += [(animal.name, kernel, *pair) for pair in own]
    return by_op


def suite_of(kernel, device, follows):
    if follows:
        return JobSpec(kernel=kernel, suite="conformance").followed_suite(device).cases
    return [case for case in conformance(kernel.op, kernel.set) if takes(kernel, case, device)]


def run_op(kernels, args):
    """The outcomes and the failures of each kernel, by its name and its device's."""
    suites = [
        {case.key(): case for case in suite_of(kernel, device, args.follow)}
        for _, kernel, _, device in kernels
    ]
    every = {key: case for suite in suites for key, case in suite.items()}
    turns = [
        (key, seeded(case, args.first_seed + seed))
        for (place, (key, case)), seed in product(enumerate(every.items()), range(args.seeds))
        if size(case) <= args.small or place % args.seeds == seed
    ]
    shares, blames = defaultdict(list), defaultdict(list)
    for start in range(0, len(turns), TOGETHER):
        for (name, kernel, worker, device), suite in zip(kernels, suites, strict=True):
            cases = [case for key, case in turns[start : start + TOGETHER] if key in suite]
            outcomes = run_cases(worker, device, cases, kernel=kernel, shrink=False)
            ran = [
                pair
                for pair in zip(cases, outcomes, strict=True)
                if pair[1].verdict != "unsupported"
            ]
            title = f"{name} on {device.name}"
            shares[title] += [outcome.bound_used or 0 for _, outcome in ran]
            for case, outcome in ran:
                blames[title] += failures([case], [outcome])
    return shares, blames


def main() -> int:
    args, failed = arguments(), False
    with ExitStack() as stack:
        for kernels in right_kernels(stack, args).values():
            shares, blames = run_op(kernels, args)
            for title, used in shares.items():
                summary = f"{title}: {len(blames[title])} of {len(used)} runs failed"
                summary += f"; at most {max(used, default=0):.0%} of the bound"
                print(summary, *blames[title][:10], sep="\n  ", flush=True)
            failed |= any(blames.values())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
