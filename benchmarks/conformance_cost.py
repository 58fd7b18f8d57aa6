"""What checking costs on PoCL: the conformance suite with cold caches, and peak memory."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from opgauge.ops import OPS, AnyCase
from opgauge.suite import suites

ROOT = Path(__file__).parents[1]
KERNELS = {
    "layernorm": ROOT / "examples/opencl/row_norm.toml",
    "splitgelu": ROOT / "tests/zoo/kernels/library_gelu.toml",
    "argmax": ROOT / "tests/zoo/kernels/tree_argmax.toml",
}
SUITE_SECONDS = 60
MB = 1e6


@dataclass(frozen=True)
class Run:
    verdicts: Counter[str]
    seconds: float
    peak_bytes: int
    """The sum of each process's own peak, which is no less than their peak together."""


def high_water_marks(root: psutil.Process) -> Iterator[tuple[int, int]]:
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                if mark := re.search(r"VmHWM:\s*(\d+) kB", status):
                    yield process.pid, 1024 * int(mark[1])


def run_cold(job: dict[str, object], *flags: str) -> Run:
    """`opgauge run` from start to exit, with a new store and no compiled program anywhere."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        places = ("OPGAUGE_DATA_DIR", "OPGAUGE_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME")
        environment = os.environ | {place: str(folder / place) for place in places}
        command = [sys.executable, "-m", "opgauge.cli", "run", str(folder / "job.json"), *flags]
        command += ["--backend", "opencl", "--kind", "cpu", "--json"]
        peaks: dict[int, int] = {}
        started = time.monotonic()
        with (folder / "answer.json").open("w") as answer:
            process = psutil.Popen(command, env=environment, stdout=answer)
            while process.poll() is None:
                peaks.update(high_water_marks(process))
                with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    process.wait(0.1)
        seconds = time.monotonic() - started
        results = json.loads((folder / "answer.json").read_text())["results"]
    return Run(Counter(result["verdict"] for result in results), seconds, sum(peaks.values()))


def passed(run: Run) -> bool:
    return run.verdicts.keys() - {"unsupported"} == {"pass"}


def time_suite(op: str, builtin: bool) -> bool:
    builtin = builtin or op not in KERNELS
    flags = () if builtin else ("--kernel", str(KERNELS[op]))
    run = run_cold({"suite": "conformance"}, "--op", op, "--dtype", "f32", *flags)
    kernel = "built-in" if builtin else KERNELS[op].name
    print(
        f"{op}, {kernel}: {dict(run.verdicts)} in {run.seconds:.1f} s, of {SUITE_SECONDS} allowed"
    )
    return passed(run) and run.seconds < SUITE_SECONDS


def tensor_bytes(case: AnyCase) -> int:
    return case.computation.nbytes


def weigh_largest(op: str, times: int) -> bool:
    case = max(suites.expand("models", op), key=tensor_bytes)
    case = case.model_copy(update={"shape": (times * case.shape[0], *case.shape[1:])})
    run = run_cold({"cases": [case.brief()], "timeout_s": 600})
    allowed = 3 * tensor_bytes(case) + 500 * MB
    print(
        f"{case.title()}: {dict(run.verdicts)} in {run.seconds:.1f} s; tensors "
        f"{tensor_bytes(case) / MB:,.0f} MB, peak {run.peak_bytes / MB:,.0f} MB, "
        f"{run.peak_bytes / allowed:.0%} of three times the tensors plus 500 MB"
    )
    return passed(run) and run.peak_bytes < allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["time", "memory"], help="default: both")
    parser.add_argument("--op", choices=OPS, action="append")
    parser.add_argument("--builtin", action="store_true", help="time the built-in kernels instead")
    args = parser.parse_args()
    met = []
    for op in args.op or OPS:
        if args.part != "memory":
            met.append(time_suite(op, args.builtin))
        if args.part != "time":
            met += [weigh_largest(op, times) for times in (1, 10)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
