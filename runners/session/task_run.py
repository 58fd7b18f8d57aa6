"""The cases of one task on one device: check, tune, time, sanitize, shrink."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from statistics import median

from opgauge.check import fault_signature, reproduce_command, shrink
from opgauge.kernel.manifest import Manifest
from opgauge.ops import AnyCase
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.session.kernel_run import KernelRun
from opgauge.runners.session.loaded_case import FAULTS, LoadedCase, compile_ahead, outcome_of
from opgauge.runners.timing.bench import Bench
from opgauge.runners.timing.sampling import median_interval
from opgauge.runners.timing.timer import Timer
from opgauge.tensor.given import ReadBlob
from opgauge.wire.result import Outcome, Rival
from opgauge.wire.task import Task, TaskCase
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import HARMLESS

_COMPILED_TOGETHER = 16
_SHRINK_SECONDS = 30.0


class TaskRun:
    def __init__(self, session: DeviceSession, task: Task, read_blob: ReadBlob) -> None:
        self._session = session
        self._executor = session.executor
        self._task = task
        self._options = task.options
        self._read_blob = read_blob
        self._shrunk = set(task.shrunk_faults)

    def outcomes(self) -> Iterator[tuple[int, Outcome]]:
        cases = self._task.cases
        for start in range(0, len(cases), _COMPILED_TOGETHER):
            chunk = cases[start : start + _COMPILED_TOGETHER]
            kernel_runs = [self._kernel_run(item, self._options.kernel) for item in chunk]
            compile_ahead(self._executor, [each.plan for each in kernel_runs if each.plan])
            for item, kernel_run in zip(chunk, kernel_runs, strict=True):
                started = time.monotonic()
                outcome = self._explained(item, kernel_run, self._run(item, kernel_run))
                yield item.index, outcome.model_copy(update={"seconds": time.monotonic() - started})

    @cached_property
    def _timer(self) -> Timer:
        options = self._options
        return Timer(self._executor, self._session.device, options.cache, options.timeout_s)

    def _kernel_run(self, item: TaskCase, kernel: Manifest | None) -> KernelRun:
        return KernelRun(self._executor, self._session.device, item.case, kernel, item.tunings)

    def _run(self, item: TaskCase, own: KernelRun) -> Outcome:
        options, against = self._options, self._options.against
        reuse = options.tune != "none" or against is not None
        loaded = LoadedCase(
            self._executor, item.case, self._read_blob, options.timeout_s, reuse=reuse
        )
        self._check_and_tune(loaded, own)
        rival = None
        if against is not None and own.passing_plan:
            rival = self._kernel_run(item, None if against == "builtin" else against)
            self._check_and_tune(loaded, rival)
        kernel_runs = [own, rival] if rival else [own]
        timings = self._time(loaded, kernel_runs) if options.bench or rival else {}
        if timings or options.tune != "none":
            loaded.refresh()
            for kernel_run in kernel_runs:
                kernel_run.check_again(loaded)
        outcome = self._session.validated(own.result())
        if options.sanitize and own.plan and outcome.verdict in ("pass", "fail", "crash"):
            outcome = self._sanitized(item.case, own, outcome)
        if outcome.verdict != "pass":
            return outcome.model_copy(update={"tuning": None})
        compared = rival and as_rival(rival.result(), timings.get(rival), timings.get(own))
        return outcome.model_copy(update={"timing": timings.get(own), "rival": compared})

    def _check_and_tune(self, loaded: LoadedCase, kernel_run: KernelRun) -> None:
        kernel_run.check(loaded)
        if self._options.tune != "none":
            try:
                kernel_run.tune(loaded, self._options.tune, lambda: self._timer)
            except FAULTS as fault:
                kernel_run.outcome = outcome_of(fault, self._executor)

    def _time(self, loaded: LoadedCase, kernel_runs: list[KernelRun]) -> dict[KernelRun, Timing]:
        plans = {each: plan for each in kernel_runs if (plan := each.passing_plan)}
        if kernel_runs[0] not in plans:
            return {}
        try:
            bench = Bench(self._timer, self._session)
            return dict(zip(plans, bench.time(loaded.workspace, list(plans.values())), strict=True))
        except FAULTS as fault:
            outcome = outcome_of(fault, self._executor)
            kernel_runs[0].outcome = outcome.model_copy(
                update={"reason": f"while it was timed: {outcome.reason}"}
            )
            return {}

    def _like(self, model: KernelRun, case: AnyCase) -> KernelRun:
        """The same kernel on another case, with the same work sizes where that case allows."""
        tunings = {model.kernel.hash: model.choice} if model.kernel and model.choice else {}
        return KernelRun(self._executor, self._session.device, case, self._options.kernel, tunings)

    def _sanitized(self, case: AnyCase, own: KernelRun, outcome: Outcome) -> Outcome:
        return self._session.sanitizing.add_findings(
            outcome, case, lambda smaller: self._like(own, smaller).plan, self._read_blob
        )

    def _explained(self, item: TaskCase, own: KernelRun, outcome: Outcome) -> Outcome:
        if outcome.verdict in HARMLESS:
            return outcome
        case, fault = item.case, f"{item.case.op}:{outcome.verdict}"
        shrunk = None
        if outcome.verdict == "fail":
            fault = fault_signature(case, outcome.problems)
            # Only the sanitizer sees some faults, and it is too slow to search with.
            if self._options.shrink and fault not in self._shrunk and own.outcome.problems:
                self._shrunk.add(fault)
                shrunk = self._shrink(case, fault)
        command = reproduce_command(
            shrunk or case, self._session.device, self._options, self._task.job_id, item.index
        )
        return outcome.model_copy(update={"fault": fault, "shrunk": shrunk, "reproduce": command})

    def _shrink(self, case: AnyCase, fault: str) -> AnyCase | None:
        deadline = time.monotonic() + _SHRINK_SECONDS

        def still_fails(smaller: AnyCase) -> bool:
            # With the default work sizes, since that is what its reproduce command runs.
            kernel_run = KernelRun(
                self._executor, self._session.device, smaller, self._options.kernel, {}
            )
            if kernel_run.plan is None or time.monotonic() > deadline:
                return False
            loaded = LoadedCase(self._executor, smaller, self._read_blob, self._options.timeout_s)
            problems = loaded.check(kernel_run.plan).problems
            return bool(problems) and fault_signature(smaller, problems) == fault

        with suppress(*FAULTS):
            self._executor.release_workspaces()
        smallest = shrink(case, still_fails)
        return None if smallest == case else smallest


def as_rival(rival: Outcome, timing: Timing | None, own: Timing | None) -> Rival:
    facts = rival.model_dump(include={"kernel", "verdict", "reason", "variant", "config"})
    if rival.verdict != "pass" or not (timing and own) or not all(own.samples_us):
        return Rival(**facts)
    ratios = [theirs / ours for theirs, ours in zip(timing.samples_us, own.samples_us, strict=True)]
    return Rival(
        **facts, timing=timing, speedup=median(ratios), speedup_interval=median_interval(ratios)
    )
