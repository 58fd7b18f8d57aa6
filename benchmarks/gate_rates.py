"""How often the gate blames an identical build, and how often it catches a planted slowdown.

    python -m benchmarks.gate_rates timings.jsonl --backend opencl --seconds 100
    python -m benchmarks.gate_rates timings.jsonl --seconds 0 --cases 10

Real timings are added to the file, and then the gate is played over all that it holds.
"""

import argparse
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.gate.recording import Recorded, record
from benchmarks.gate.replay import play
from opgauge.gate.compare import HISTORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--backend", default="opencl", choices=["opencl", "vulkan", "hip"])
    parser.add_argument("--seconds", type=float, default=100, help="the limit on timing")
    parser.add_argument("--runs", type=int, default=100, help="stop when the file has this many")
    parser.add_argument("--cases", type=int, default=1, help="in each job that is played")
    options = parser.parse_args()

    give_up_at = time.monotonic() + options.seconds
    with options.file.open("a+") as file:
        file.seek(0)
        runs = [Recorded.model_validate_json(line) for line in file]
        if options.seconds and len(runs) < options.runs:
            for run in record(options.backend, runs[-1] if runs else None):
                print(run.model_dump_json(), file=file, flush=True)
                runs.append(run)
                if len(runs) >= options.runs or time.monotonic() > give_up_at:
                    break
    if len(runs) < 2 * HISTORY:
        raise SystemExit(f"{len(runs)} runs are too few to compare; run this again to add more")
    _describe(runs)
    for name, history in (
        ("one earlier job", 1),
        ("5 earlier jobs", 5),
        (f"{HISTORY} earlier jobs", HISTORY),
    ):
        same = play(runs, history, options.cases, planted=False)
        slowed = play(runs, history, options.cases, planted=True)
        print(
            f"against {name}: identical red {sum(same.red)} of {len(same.red)} "
            f"({same.repeats} repeats), planted caught {sum(slowed.red)} of {len(slowed.red)}"
        )


def _describe(runs: list[Recorded]) -> None:
    device = runs[0].device
    times = [run.same.median_us for run in runs]
    low, *_, high = quantiles(times, n=20, method="inclusive")
    planted = median(run.planted.median_us / run.same.median_us for run in runs) - 1
    print(f"{device.name} ({device.backend}), driver {device.driver}; {runs[0].case.title()}")
    print(
        f"{len(runs)} runs, {sum(bool(run.same.flags) for run in runs)} flagged; median "
        f"{median(times):.1f} us, 90% within {low:.1f} to {high:.1f}; planted {planted:+.1%}"
    )


if __name__ == "__main__":
    main()
