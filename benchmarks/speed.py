"""The built-ins' defaults beside the copy and the best of PyTorch and Liger, on drawn shapes.

    python -m benchmarks.speed --seed 7 --out speed.jsonl
    python -m benchmarks.speed --products --peers eager
    python -m benchmarks.speed --seed 7 --kind cpu --backend opencl

docs/performance.md has the method. `python -m benchmarks.speed_report speed.jsonl` prints the
tables again, also from a run that was cut short.
"""

import argparse
import json
import os
import queue
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

from benchmarks import quick_timing, shapes, speed_report
from benchmarks.serving import embedded
from opgauge.files import load_manifest
from opgauge.kernels import builtin_kernel
from opgauge.reports import wording
from opgauge.runners.launch.compiling import compile_ahead
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.timing.bench import Bench
from opgauge.runners.timing.roofline import Rooflines
from opgauge.runners.tuning.ceiling import Ceilings

PEERS = Path(__file__).parent / "peers/pytorch"
PEER_NAMES = {"default": "compile", "max-autotune-no-cudagraphs": "max-autotune"}
PEER_SAMPLES = 3
# Those samples cannot tell such a peer from the best.
CLOSE = 1.05
# Inductor takes longest over these, so they start first.
SLOW_TO_COMPILE = ("matmul", "groupnorm", "softmax", "layernorm")
PRODUCTS = [
    "matmul 1x28672x8192 f32 transpose_b=true dtypes.b=q8_0",
    "matmul 1x28672x8192 f32 transpose_b=true dtypes.b=q4_0",
    "matmul 1x14336x4096 f16 transpose_b=true dtypes.b=q4_0",
    "matmul 2048x2048x2048 f32",
    "matmul 512x14336x4096 bf16 transpose_b=true",
    "attention 16x12x197x197x64 f16",
    "attention 1x32x2048x2048x128 bf16 kv_heads=8 causal=true",
    "attention 16x32x1x2048x128 bf16 kv_heads=8",
]


class CaseTimer:
    """One executor, which times the cases that it has compiled."""

    def __init__(self, device, peers=None):
        self.device, self.cases, self._wanted_peers = device, [], peers
        self._faults = {}
        """What went wrong with a peer's plan."""
        self._timer = quick_timing.timer_for(device)
        self._executor = self._timer.executor
        self._bench, self._ceilings, self._rooflines = Bench(), Ceilings(self._timer), Rooflines()

    def compile(self, cases):
        self.cases += cases
        compile_ahead(self._executor, [self._default(case) for case in cases])
        for case in cases:
            noise = quick_timing.Noise(self._executor, case)
            for plan in self._peers(case).values():
                self._launch(noise, plan)

    def measure(self, case):
        """A row of the results."""
        row = {"backend": self.device.backend, "case": case.title(), "bytes": shapes.traffic(case)}
        try:
            with quick_timing.alone_on(self.device):
                return self._measured(case, row)
        except FAULTS as fault:
            return row | {"failure": evidence_of(fault, self._executor).reason}

    def close(self):
        self._executor.close()

    def _measured(self, case, row):
        noise, plan = quick_timing.Noise(self._executor, case, is_lenient=True), self._default(case)
        close = {}
        if peers := self._peers(case):
            self._timer.take_turns([self._timer.enter(noise, plan)], inspect=True)
            row["peers"] = times = {name: self._rough_us(noise, x) for name, x in peers.items()}
            timed = {name: us for name, us in times.items() if isinstance(us, float)}
            close = {x: peers[x] for x, us in timed.items() if us <= CLOSE * min(timed.values())}
        ceiling = self._ceilings.moving(row["bytes"])
        own, *rivals = self._bench.time(self._timer, noise, [plan, *close.values()], ceiling)
        if isinstance(own, Evidence):
            return row | {"failure": own.reason}
        for name, rival in zip(close, rivals, strict=True):
            times[name] = rival.reason if isinstance(rival, Evidence) else rival.median_us
        own = self._rooflines.added_to(own, case, self._timer)
        return row | {
            "us": own.median_us,
            "copy_us": own.ceiling_us,
            "roofline": wording.roofline_share(own),
            "flags": own.flags,
            "samples": len(own.samples_us),
        }

    def _default(self, case):
        planner = self._planner(
            builtin_kernel(case, self.device.backend, self.device.programmed_as), case
        )
        return planner.plan(planner.default())

    def _peers(self, case):
        if not self._wanted_peers or any(x.block_type for x in case.tensor_specs().values()):
            return {}
        planner, plans = self._planner(load_manifest(PEERS / f"{case.op}.toml"), case), {}
        for candidate in planner.candidates():
            words = [PEER_NAMES.get(x, x) for x in (*candidate.config.values(), candidate.variant)]
            if re.search(
                self._wanted_peers, name := " ".join(map(str, words)).removesuffix(" torch")
            ):
                plans[name] = planner.plan(candidate)
        return plans

    def _planner(self, manifest, case):
        return planner_for(self._executor, manifest, case, self.device)

    def _launch(self, noise, plan):
        """A peer compiles at its first call, and again in a process that another has crashed."""
        patience = self._executor.settings.compile_timeout_s
        try:
            noise.workspace.ensure()
            noise.workspace.launch(plan, patience)
        except FAULTS as fault:
            self._faults[plan] = evidence_of(fault, self._executor).reason

    def _rough_us(self, noise, plan):
        """Or what went wrong."""
        if plan not in self._faults:
            self._launch(noise, plan)
        if plan in self._faults:
            return self._faults[plan]
        contender = self._timer.enter(noise, plan)
        for _ in range(PEER_SAMPLES):
            self._timer.take_turns([contender], inspect=True)
        return contender.failure.reason if contender.failure else median(contender.samples) * 1e6


def compiled_timers(devices, cases, peers):
    """The peers are compiled on every core, each case in the process that will time it."""
    waiting = queue.SimpleQueue()
    for case in sorted(cases, key=lambda x: (*SLOW_TO_COMPILE, x.op).index(x.op)):
        waiting.put(case)

    def alone(device):
        (timer := CaseTimer(device)).compile(cases)
        return timer

    def one_of_many(device):
        timer = CaseTimer(device, peers)
        with suppress(queue.Empty):
            while True:
                timer.compile([waiting.get_nowait()])
        return timer

    with ThreadPoolExecutor(os.cpu_count() + len(devices)) as pool:
        futures = []
        for device in devices:
            if peers and device.backend == "hip":
                futures += [pool.submit(one_of_many, device) for _ in cases[: os.cpu_count()]]
            else:
                futures.append(pool.submit(alone, device))
    return [future.result() for future in futures]


def measured(devices, cases, options):
    for timer in compiled_timers(devices, cases, options.peers):
        with closing(timer):
            yield from map(timer.measure, timer.cases)
    small = [case for case in cases if shapes.traffic(case) < shapes.SMALL_BYTES]
    for device in devices * (options.runs - 1) * bool(small):
        with closing(CaseTimer(device)) as timer:
            yield from map(timer.measure, small)


def checked(devices, cases):
    """Against the reference, as any job is."""
    backend = devices[0].backend if len(devices) == 1 else None
    with embedded() as client:
        job = client.run({"cases": cases, "devices": {"kind": devices[0].kind, "backend": backend}})
        for result in client.results(job.id):
            row = {"backend": result.device.backend, "case": result.case.title()}
            yield row | {"verdict": result.verdict, "reason": result.reason}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    quick_timing.add_choices(parser)
    parser.add_argument("--products", action="store_true", help="add matmul and attention cases")
    parser.add_argument("--peers", default=".", help="a pattern for their names; '' times none")
    parser.add_argument("--runs", type=int, default=6, help="of the small cases")
    parser.add_argument("--no-check", action="store_true", help="leave the reference out")
    options, started = parser.parse_args(), time.monotonic()
    options.cases += [shapes.from_title(title) for title in PRODUCTS if options.products]
    cases, devices = quick_timing.chosen(options)
    rows = []

    def keep(found):
        for row in found:
            rows.append(row := row | {"at_s": round(time.monotonic() - started, 1)})
            quick_timing.append(options.out, row)
            print(json.dumps(row), file=sys.stderr)

    for device in devices:
        print(f"{device.backend}: {device.name}, {device.driver}")
    keep(measured(devices, cases, options))
    speed_report.print_times(rows)
    if not options.no_check:
        keep(checked(devices, cases))
    sys.exit(speed_report.print_faults(rows))


if __name__ == "__main__":
    main()
