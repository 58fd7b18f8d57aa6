"""The tables and figures of the speed benchmark, from the rows that it wrote.

python -m benchmarks.speed_report speed.jsonl
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.shapes import LARGE_BYTES
from opgauge.base.limits import MIB

BACKENDS = {"hip": "HIP", "opencl": "OpenCL", "vulkan": "Vulkan"}


def print_times(rows):
    runs = defaultdict(list)
    for row in rows:
        if "us" in row:
            runs[row["backend"], row["case"]].append(row)
    first = {key: own[0] for key, own in runs.items()}
    backends = [name for name in BACKENDS if any(key[0] == name for key in first)]
    sizes = {row["case"]: row["bytes"] for row in first.values()}
    print(f"\n| case | MiB | best peer | {' | '.join(map(BACKENDS.get, backends))} | speed-up |")
    print("|---" * (4 + len(backends)) + "|")
    speedups = {}
    for case in sorted(sizes, key=lambda case: (case.split()[0], sizes[case])):
        cells = [
            case,
            f"{sizes[case] / MIB:.3g}",
            "",
            *(_cell(first.get((x, case))) for x in backends),
        ]
        if best := _best_peer(first.get(("hip", case), {})):
            speedups[case] = best[0] / first["hip", case]["us"]
            cells[2] = f"{best[0]:.1f} {best[1]}"
        print(f"| {' | '.join(cells)} | {f'{speedups[case]:.2f}' if best else ''} |")
    print()
    if speedups:
        _print_speedups(speedups)
    for backend in backends:
        _print_shares(backend, [row for key, row in first.items() if key[0] == backend])
    for backend in backends:
        _print_spread(backend, [own for key, own in runs.items() if key[0] == backend])
    sys.stdout.flush()


def print_faults(rows):
    """True if a built-in failed."""
    for row in rows:
        for name, us in row.get("peers", {}).items():
            if isinstance(us, str):
                print(f"{name} was not timed on {row['case']}: {us[:300]}")
    failed = [row for row in rows if "failure" in row or row.get("verdict", "pass") != "pass"]
    for row in failed:
        print(f"FAILED on {row['backend']}: {row['case']}: {row.get('failure') or row['reason']}")
    verdicts = [row["verdict"] for row in rows if "verdict" in row]
    print(f"Against the reference, {verdicts.count('pass')} of {len(verdicts)} checks pass.")
    return bool(failed)


def _best_peer(row):
    times = row.get("peers", {}).items()
    return min(((us, name) for name, us in times if not isinstance(us, str)), default=None)


def _share(row):
    return row["copy_us"] / row["us"]


def _cell(row):
    if row is None:
        return ""
    share = row["roofline"].removesuffix(" of copy")
    return ", ".join([f"{row['us']:.1f} ({share})", *row["flags"]])


def _print_speedups(speedups):
    worst = min(speedups, key=speedups.get)
    print(
        f"HIP over the best peer, on {len(speedups)} cases: geometric mean "
        f"{geometric_mean(speedups.values()):.3f}, median {median(speedups.values()):.3f}, least "
        f"{speedups[worst]:.3f} ({worst}); {sum(x < 0.97 for x in speedups.values())} under 0.97."
    )


def _print_shares(backend, rows):
    large = [x for x in rows if x["bytes"] >= LARGE_BYTES and x["roofline"].endswith("of copy")]
    if large:
        worst, shares = min(large, key=_share), list(map(_share, large))
        print(
            f"{BACKENDS[backend]}'s share of the copy on {len(large)} "
            f"large cases: median {median(shares):.0%}, least {min(shares):.0%} ({worst['case']}); "
            f"{sum(share < 0.9 for share in shares)} under 90%."
        )


def _print_spread(backend, runs):
    """The slowest of a case's medians over the quickest."""
    times = {own[0]["case"]: [row["us"] for row in own] for own in runs if len(own) > 1}
    if spreads := {case: max(own) / min(own) - 1 for case, own in times.items()}:
        worst = max(spreads, key=spreads.get)
        print(
            f"{BACKENDS[backend]}'s spread over {min(map(len, times.values()))} runs, on "
            f"{len(spreads)} small cases: median {median(spreads.values()):.1%}, most "
            f"{spreads[worst]:.1%} ({worst}); {sum(x > 0.05 for x in spreads.values())} over 5%."
        )


if __name__ == "__main__":
    written = list(map(json.loads, Path(sys.argv[1]).read_text().splitlines()))
    print_times(written)
    sys.exit(print_faults(written))
