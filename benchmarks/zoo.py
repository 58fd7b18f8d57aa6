"""The zoo's correct kernels on every case of the conformance suite, at each of many seeds."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from opgauge.runners.worker import Worker
from opgauge.wire.device import DeviceSelector
from tests.zoo.animals import CORRECT
from tests.zoo.hunt import blame, conformance, seeded, size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: every correct kernel")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kind", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--most-elements", type=float, default="inf", help="skip larger cases")
    args = parser.parse_args()
    if unknown := set(args.names) - {animal.name for animal in CORRECT}:
        parser.error(f"{min(unknown)} is none of {', '.join(animal.name for animal in CORRECT)}")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    failed = False
    with closing(Worker()) as worker:
        for animal in (each for each in CORRECT if not args.names or each.name in args.names):
            with tempfile.TemporaryDirectory() as folder:
                kernel = animal.manifest(Path(folder))
            selector = DeviceSelector(backend=kernel.backend, kind=args.kind)
            device = next(filter(selector.matches, worker.devices()))
            every = conformance(kernel.op, kernel.set)
            suite = [case for case in every if size(case) <= args.most_elements]
            cases = [seeded(case, seed) for seed in seeds for case in suite]
            outcomes, lines = blame(worker, device, kernel, cases)
            summary = f"{animal.name} on {device.name}: {len(lines)} of {len(outcomes)} runs failed"
            if shares := [each.bound_used for each in outcomes if each.bound_used is not None]:
                summary += f"; at most {max(shares):.0%} of the bound"
            print(summary, *lines[:10], sep="\n  ", flush=True)
            failed |= bool(lines)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
