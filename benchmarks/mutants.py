"""How many mechanical changes to the zoo's right kernels the conformance suite catches, in f32.

A mutant meets its kernel's cases from the cheapest on, until one fails. The mutants of a kernel
share each case's inputs and reference. One that does not compile is not counted. Large cases take
most of the time, so they are left to a second run: `--survivors --most-elements inf`."""

import argparse
import json
import math
import os
import resource
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.mutations import Mutation, mutations
from opgauge.check.further_runs import further_cases
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Plan
from opgauge.ops.case import Case
from opgauge.runners.executor.handle import Executor, Interrupted
from opgauge.runners.launch.evidence import Evidence, Stop
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.session.kernel_steps import Planned, check_default, plan_kernel
from opgauge.runners.settings import RunnerSettings
from opgauge.suite.kernel_cases import watched_copies
from opgauge.wire.job import JobSpec
from opgauge.wire.job_cases import SuitePart
from tests.zoo.animals import CORRECT
from tests.zoo.hunt import size

# The zoo's other right kernels are these with another rounding or a line changed.
KERNELS = (
    *("serial_norm", "welford_norm", "tree_norm", "subgroup_norm", "spec_norm"),
    *("library_gelu", "polynomial_gelu", "serial_argmax", "tree_argmax"),
)
SURVIVED, UNCOMPILED = "survived", "compile_error"

# A hang is told by the processor's time, since on a busy host the clock would kill right kernels.
# A mutant gets this much beyond what its kernel took to start, compile and run its first case.
# To that comes a multiple of what the kernel took on a large case.
_HANG_SECONDS, _HANG_FACTOR = 1.5, 3
_SMALL = 20_000
_CACHES = ("OPGAUGE_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME")
_NO_BLOBS = dict[str, bytes]().__getitem__

Fates = dict[str, str]
"""By a mutant's name: what killed it and on which case, or that it survived."""


@dataclass(frozen=True)
class Mutant:
    name: str
    kernel: Manifest
    change: Mutation


def _changed(kernel: Manifest, **fields: object) -> Manifest:
    """A copy would keep the hash."""
    return Manifest.model_validate({n: getattr(kernel, n) for n in Manifest.model_fields} | fields)


def family(name: str) -> tuple[Manifest, list[Mutant]]:
    animal = next(each for each in CORRECT if each.name == name)
    with tempfile.TemporaryDirectory() as folder:
        kernel = animal.manifest(Path(folder))
    file = str(kernel.variant[0].source)
    source, mutants = kernel.files[file], []
    shared = {x.change.before for x in family(animal.base)[1]} if animal.edits else set()
    for change in (each for each in mutations(source) if each.before not in shared):
        files = kernel.files | {file: change.applied_to(source)}
        changed = _changed(kernel, files=files)
        mutants.append(Mutant(f"{name}:{change.line}: {change.after.strip()}", changed, change))
    return kernel, mutants


class Hunt:
    """One kernel's suite, on the CPU device of its back end."""

    def __init__(self, kernel: Manifest, most_elements: float) -> None:
        self._kernel, self._executor = kernel, Executor(kernel.backend, RunnerSettings())
        device = next(each for each in self._executor.devices() if each.kind == "cpu")
        self._session = DeviceSession(device, self._executor)
        job = JobSpec(kernel=kernel, suite="conformance", only=SuitePart(dtype=["f32"]))
        cases = sorted(job.followed_suite(device).cases, key=size)
        self._cases = [case for case in cases if size(case) <= most_elements]
        self._patience, first = math.inf, self._cases[0]
        self._require_a_pass(first, self._load(first))
        self._patience = self._least_patience = _HANG_SECONDS + sum(_cpu_of_children().values())

    def close(self) -> None:
        self._session.close()

    def opening(self, mutants: Sequence[Mutant]) -> Iterator[tuple[Mutant, str]]:
        """A small case of each form, which is the end of most mutants. PoCL builds them four times
        as fast without optimising."""
        flags = ["-cl-opt-disable"] if self._kernel.backend == "opencl" else []
        cases = [x.model_copy(update={"sanitize": False}) for x in watched_copies(self._cases)]
        loaded = [(case, self._load(case)) for case in cases]
        for each in loaded:
            self._require_a_pass(*each, _changed(self._kernel, flags=flags))
        for mutant in mutants:
            kernel = _changed(mutant.kernel, flags=flags)
            if fate := next(filter(None, (self._fate(kernel, *each) for each in loaded)), None):
                yield mutant, fate

    def whole_suite(self, mutants: Sequence[Mutant]) -> Iterator[tuple[Mutant, str]]:
        alive = list(mutants)
        cases = (x for case in self._cases for x in (case, *further_cases(case, is_own=False)))
        for case in cases:
            if not alive:
                break
            loaded = self._load(case)
            self._patience, before = math.inf, _cpu_of_children() if size(case) > _SMALL else None
            self._require_a_pass(case, loaded)
            took = sum(_cpu_of_children().values()) - sum(before.values()) if before else 0
            self._patience = self._least_patience + _HANG_FACTOR * max(took, 0)
            for mutant in list(alive):
                if fate := self._fate(mutant.kernel, case, loaded):
                    alive.remove(mutant)
                    yield mutant, fate
        yield from ((mutant, SURVIVED) for mutant in alive)

    def _require_a_pass(
        self, case: Case, loaded: LoadedCase, kernel: Manifest | None = None
    ) -> None:
        if fate := self._fate(kernel or self._kernel, case, loaded):
            raise SystemExit(f"{self._kernel.name} itself fails: {fate}")

    def _load(self, case: Case) -> LoadedCase:
        return LoadedCase(self._executor, case, _NO_BLOBS, 600, reuse=True, explains=False)

    def _fate(self, kernel: Manifest, case: Case, loaded: LoadedCase) -> str | None:
        evidence = self._check(kernel, case, loaded)
        if evidence.verdict == "crash":
            # An earlier mutant may have damaged the process.
            evidence = self._check(kernel, case, loaded)
        if evidence.passes and case.sanitize:

            def plan_for(small: Case) -> Plan | None:
                planned = plan_kernel(self._executor, self._session.device, small, kernel)
                return planned.default[1] if isinstance(planned, Planned) else None

            evidence = self._session.sanitizing.watch(case, plan_for, _NO_BLOBS, False).evidence
        if not evidence.is_wrong:
            return None
        kind = evidence.problems[0].kind if evidence.verdict == "fail" else evidence.verdict
        return f"{kind} on {case.title()}"

    def _check(self, kernel: Manifest, case: Case, loaded: LoadedCase) -> Evidence:
        planned = plan_kernel(self._executor, self._session.device, case, kernel)
        if not isinstance(planned, Planned):
            return planned.evidence
        with suppress(Interrupted), _cpu_limit(self._executor, self._patience):
            return check_default(loaded, planned).evidence
        return Evidence(Stop("timeout", "it hangs"))


def _cpu_of_children() -> dict[int, float]:
    with suppress(psutil.NoSuchProcess):
        return {child.pid: sum(child.cpu_times()[:2]) for child in psutil.Process().children()}
    return {}


@contextmanager
def _cpu_limit(executor: Executor, seconds: float) -> Iterator[None]:
    has_ended = threading.Event()

    def watch() -> None:
        first: dict[int, float] = {}
        while not has_ended.wait(0.25):
            for pid, used in _cpu_of_children().items():
                if used - first.setdefault(pid, used) > seconds:
                    executor.interrupt()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
        executor.revive()


@contextmanager
def _empty_caches() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({name: f"{folder}/{name}" for name in _CACHES})
        yield


def hunt(own: Hunt, mutants: Sequence[Mutant], fates: Fates, state: Path | None) -> None:
    """Of those that have no fate yet."""
    for stage in (own.opening, own.whole_suite):
        for mutant, fate in stage([each for each in mutants if each.name not in fates]):
            fates[mutant.name] = fate
            if state:
                state.write_text(json.dumps(fates, indent=0))


def report(mutants: Sequence[Mutant], fates: Fates) -> None:
    counted = [each for each in mutants if not fates[each.name].startswith(UNCOMPILED)]
    survivors = [each for each in counted if fates[each.name] == SURVIVED]
    for each in survivors:
        change = each.change
        print(f"\n{each.name.partition(': ')[0]}\n-{change.before}\n+{change.after}")
    print("\nkinds:", dict(Counter(each.change.kind for each in counted)))
    print("fates:", dict(Counter(fates[each.name].split()[0] for each in counted)))
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"{len(counted) - len(survivors)} of {len(counted)} killed, and "
        f"{len(mutants) - len(counted)} more do not compile; "
        f"{sum(each.ru_utime + each.ru_stime for each in usage):.0f} s of CPU"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(KERNELS)}")
    parser.add_argument("--state", type=Path, help="keeps the fates, and a later run goes on")
    parser.add_argument("--survivors", action="store_true", help="try the state's survivors again")
    parser.add_argument("--most-elements", type=float, default=_SMALL, help="skip larger cases")
    args = parser.parse_args()
    if unknown := set(args.names) - set(KERNELS):
        parser.error(f"{min(unknown)} is none of {', '.join(KERNELS)}")
    if args.survivors and not (args.state and args.state.exists()):
        parser.error("--survivors needs the --state of an earlier run")
    fates: Fates = json.loads(args.state.read_text()) if args.state and args.state.exists() else {}
    everyone = []
    for name in args.names or KERNELS:
        kernel, mutants = family(name)
        for each in mutants:
            if args.survivors and fates.get(each.name) == SURVIVED:
                del fates[each.name]
        if any(each.name not in fates for each in mutants):
            with _empty_caches(), closing(Hunt(kernel, args.most_elements)) as own:
                hunt(own, mutants, fates, args.state)
        alive = sum(fates[each.name] == SURVIVED for each in mutants)
        print(f"{name}: {alive} of {len(mutants)} survive", file=sys.stderr)
        everyone += mutants
    report(everyone, fates)
    return 0


if __name__ == "__main__":
    sys.exit(main())
