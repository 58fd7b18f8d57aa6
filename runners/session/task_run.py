"""The cases of one task on one device. Each goes one way: plan, load, check, tune, time,
sanitize, shrink, result."""

import os
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from opgauge.check import fault_signature, reproduce_command, shrink
from opgauge.check.faults import few_inputs
from opgauge.check.shared import Shared, SharedFor
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Plan
from opgauge.kernel.promises import promises_of
from opgauge.ops import AnyCase
from opgauge.ops.case import Case
from opgauge.runners.launch.compiling import begin_compiling, compile_ahead, compiling
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.session import host_check, kernel_steps
from opgauge.runners.session.ahead import WorkAhead
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.session.kernel_steps import KernelResult, Planned
from opgauge.runners.session.meanwhile import working_out
from opgauge.runners.session.outcomes import outcome_of
from opgauge.runners.session.sanitizers import read_validation
from opgauge.runners.session.sanitizing import Sanitized
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.ceiling import Ceilings
from opgauge.suite import shrinking
from opgauge.suite.domain import Domain
from opgauge.tensor.given import ReadBlob
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome
from opgauge.wire.task import StoredWinner, Task, TaskCase

# Several cases share a program, so it takes this many to keep every core compiling.
_COMPILED_TOGETHER = 10 * (os.cpu_count() or 1)
# The compilers work on these while the next are planned.
_PLANNED_TOGETHER = 8
_SHRINK_SECONDS = 30.0


class TaskRun:
    def __init__(
        self,
        session: DeviceSession,
        task: Task,
        read_blob: ReadBlob,
        ahead: WorkAhead,
        kept: SharedFor,
        peers: Sequence[Device] = (),
    ) -> None:
        """`peers` are the other devices that may use what is `kept`."""
        self._session = session
        self._executor = session.executor
        self._task = task
        self._options = task.options
        self._is_benched = bool(task.options.bench or task.options.against)
        self._is_timed = self._is_benched or task.options.tune != "none"
        self._read_blob = read_blob
        self._ahead = ahead
        self._kept = kept
        self._peers = peers
        self._shrunk = set(task.shrunk_faults)

    def outcomes(self) -> Generator[tuple[int, Outcome]]:
        cases = self._task.cases
        if self._is_timed:
            self._executor.use_for_timing()
        for start in range(0, len(cases), _COMPILED_TOGETHER):
            chunk, started = cases[start : start + _COMPILED_TOGETHER], time.monotonic()
            plans = _plans_of(planned := self._planned(chunk))
            if self._is_timed:
                self._get_ready(chunk, planned)
            with compiling(self._executor, [] if self._is_timed else plans):
                share_s = (time.monotonic() - started) / len(chunk)
                for item, kernel in zip(chunk, planned, strict=True):
                    yield item.index, self._outcome(item, kernel, time.monotonic() - share_s)

    def _planned(self, chunk: list[TaskCase]) -> list[Planned | KernelResult]:
        """The compilers and the references have been set going."""
        planned: list[Planned | KernelResult] = []
        options, device = self._options, self._session.device
        for place, item in enumerate(chunk):
            if place % _PLANNED_TOGETHER == 0:
                begin_compiling(self._executor, _plans_of(planned[-_PLANNED_TOGETHER:]))
            planned.append(kernel := self._plan(item, options.kernel))
            if isinstance(kernel, Planned) and not self._is_timed:
                plan = kernel.preferred[1]
                self._ahead.expect(item.case, promises_of(device.backend, device.features, plan))
        return planned

    def _get_ready(self, chunk: list[TaskCase], planned: list[Planned | KernelResult]) -> None:
        """For timings, beside which nothing may compile or compute."""
        plans = _plans_of(planned)
        items = [x for x, each in zip(chunk, planned, strict=True) if isinstance(each, Planned)]
        wanted = [
            (item, promises_of(device.backend, device.features, plan))
            for device in (self._session.device, *self._peers)
            for item, plan in zip(items, plans, strict=True)
        ]
        if self._is_benched:
            with suppress(*FAULTS):
                plans += self._ceilings.plans_to_try(x.case.computation.nbytes for x in items)
        with working_out(wanted, self._kept):
            compile_ahead(self._executor, plans)

    @cached_property
    def _timer(self) -> Timer:
        options = self._options
        return Timer(self._executor, self._session.device, options.cache, options.timeout_s)

    @cached_property
    def _ceilings(self) -> Ceilings:
        return Ceilings(self._timer)

    def _outcome(self, item: TaskCase, planned: Planned | KernelResult, started: float) -> Outcome:
        case = item.case
        results = self._run(item, planned)
        is_news = self._rule_out_the_host(results)
        # A compiler's failure may have passed. A crash gets no second try, which it might pass.
        if is_news and any(each.evidence.verdict == "compile_error" for each in results):
            results = self._run(item, self._plan(item, self._options.kernel))
            self._rule_out_the_host(results)
        own, rival = results[0], results[1] if len(results) > 1 else None
        sanitized = self._sanitize(case, own)
        evidence = own.evidence + sanitized.evidence + self._validation(own.evidence)
        fault = shrunk = shrunk_reason = command = None
        inputs = {}
        if evidence.is_wrong:
            case = own.failed_on or case
            fault = f"{case.op}:{evidence.verdict}"
            if evidence.verdict == "fail":
                fault = fault_signature(case, evidence.problems)
            # Only a sanitizer sees some faults, and it is too slow to search with.
            if own.evidence.verdict == "fail":
                shrunk, shrunk_reason = self._shrink(case, fault)
                # The check after timing has other values than the case's own.
                if shrunk or own.failed_on or not (own.timing or own.tuning):
                    inputs = few_inputs(shrunk or case, self._read_blob)
            command = reproduce_command(
                shrunk or case, self._session.device, self._options, self._task.job_id, item.index
            )
        return outcome_of(
            replace(own, evidence=evidence),
            rival,
            sanitizer=sanitized.tool,
            sanitizer_log=sanitized.log or None,
            not_sanitized=sanitized.not_sanitized,
            fault=fault,
            shrunk=shrunk,
            shrunk_reason=shrunk_reason,
            inputs=inputs,
            reproduce=command,
            seconds=time.monotonic() - started,
        )

    def _plan(self, item: TaskCase, kernel: Manifest | None) -> Planned | KernelResult:
        device = self._session.device
        return kernel_steps.plan_kernel(self._executor, device, item.case, kernel, item.winners)

    def _run(self, item: TaskCase, planned: Planned | KernelResult) -> list[KernelResult]:
        """The job's own kernel, and then its rival if that ran."""
        if not isinstance(planned, Planned):
            return [planned]
        options, against = self._options, self._options.against
        tunes = options.tune != "none"
        reuse = tunes or against is not None or planned.preferred != planned.default
        loaded = self._load(item.case, reuse=reuse)
        results = [self._check(loaded, planned)]
        if not results[0].evidence.passes:
            return results
        if against is not None:
            rival = self._plan(item, None if against == "builtin" else against)
            results.append(self._check(loaded, rival) if isinstance(rival, Planned) else rival)
        if self._is_benched:
            results = self._time(item.case, loaded, results)
        if self._is_timed:
            loaded.refresh()
            results = [kernel_steps.check_again(loaded, each) for each in results]
        del loaded  # Its tensors would stay in memory beside the next ones.
        return [
            kernel_steps.check_further(self._executor, each, item.case, item.is_own, self._load)
            for each in results
        ]

    def _load(self, case: AnyCase, **how: bool) -> LoadedCase:
        timeout_s = self._options.timeout_s
        return LoadedCase(
            self._executor, case, self._read_blob, timeout_s, shared_for=self._shared_for, **how
        )

    def _shared_for(self, case: Case, generation: int) -> Shared:
        return self._ahead.take(case) or self._kept(case, generation)

    def _check(self, loaded: LoadedCase, planned: Planned) -> KernelResult:
        if self._options.tune == "none":
            return kernel_steps.check_preferred(loaded, planned)
        default = kernel_steps.check_default(loaded, planned)
        try:
            return kernel_steps.tune(loaded, planned, default, self._timer, self._options.tune)
        except FAULTS as fault:
            failure = evidence_of(fault, self._executor)
            return default if default.evidence.is_wrong else replace(default, evidence=failure)

    def _time(
        self, case: AnyCase, loaded: LoadedCase, results: list[KernelResult]
    ) -> list[KernelResult]:
        """The first passes, and the rival is timed only if it does too."""
        plans = [plan for each in results if (plan := each.passing_plan)]
        try:
            ceiling = self._ceilings.moving(loaded.nbytes)
            found = self._session.bench.time(self._timer, loaded, plans, ceiling)
        except FAULTS as fault:
            found = [evidence_of(fault, self._executor)]
        rooflines = self._session.rooflines
        timed = [
            result.adding(own)
            if isinstance(own, Evidence)
            else replace(result, timing=rooflines.added_to(own, case, self._timer))
            for result, own in zip(results, found, strict=False)
        ]
        return timed + results[len(timed) :]

    def _rule_out_the_host(self, results: list[KernelResult]) -> bool:
        """Raises HostFault if a crash or a compile error may be the host's. True if one was new,
        after which the executor is a fresh one. A hang is left to the dispatcher's health check,
        since it may itself have wedged the device."""
        session = self._session
        seen = [(each.kernel, each.evidence.verdict, each.evidence.reason) for each in results]
        seen += [(r.kernel, c.verdict, c.reason) for r in results for c in r.wrong_candidates]
        faults = {
            (self._task.job_id, kernel, reason)
            for kernel, verdict, reason in seen
            if verdict in ("crash", "compile_error")
        }
        if faults:
            host_check.require_disk_space(self._executor.settings.cache_dir)
        if new := faults.difference(session.confirmed_faults):
            host_check.require_working_device(self._executor, session.device)
            session.confirmed_faults.extend(new)
        return bool(new)

    def _sanitize(self, case: AnyCase, own: KernelResult) -> Sanitized:
        ran = own.evidence.verdict in ("pass", "fail", "crash") and not own.evidence.is_past_grid
        if not ((self._options.sanitize or case.sanitize) and ran and own.kernel and own.choice):
            return Sanitized()
        winners = [StoredWinner(kernel=own.kernel, **own.choice.model_dump())]

        def plan_for(smaller: AnyCase) -> Plan | None:
            """With the same work sizes, where that case allows."""
            item = TaskCase(index=0, case=smaller, winners=winners)
            planned = self._plan(item, self._options.kernel)
            return planned.preferred[1] if isinstance(planned, Planned) else None

        return self._session.sanitizing.watch(
            case, plan_for, self._read_blob, self._options.sanitize
        )

    def _validation(self, evidence: Evidence) -> Evidence:
        """Where every case runs under the validation layer, its messages are in the log."""
        validates = self._executor.settings.vulkan_validation
        if validates and self._session.device.backend == "vulkan":
            return Evidence(problems=tuple(read_validation(evidence.log)))
        return Evidence()

    def _shrink(self, case: AnyCase, fault: str) -> tuple[AnyCase | None, str | None]:
        """A smaller case with the same fault, and what is wrong there."""
        if not self._options.shrink or fault in self._shrunk:
            return None, None
        reasons: dict[str, str] = {}
        self._shrunk.add(fault)
        deadline = time.monotonic() + _SHRINK_SECONDS

        def still_fails(smaller: AnyCase) -> bool:
            kernel = self._options.kernel
            if kernel and not shrinking.keeps_what_was_set(kernel, case, smaller):
                return False
            # With the default work sizes, since that is what its reproduce command runs.
            planned = self._plan(TaskCase(index=0, case=smaller), kernel)
            if not isinstance(planned, Planned) or time.monotonic() > deadline:
                return False
            loaded = self._load(smaller, explains=False)
            problems = kernel_steps.check_default(loaded, planned).evidence.problems
            if problems and fault_signature(smaller, problems) == fault:
                reasons[smaller.key()] = problems[0].message
            return smaller.key() in reasons

        with suppress(*FAULTS):
            self._executor.release_workspaces()
        domain = Domain(case.definition, self._options.kernel, self._session.device)
        smallest = shrink(case, still_fails, partial(shrinking.smaller, domain))
        return (None, None) if smallest == case else (smallest, reasons.get(smallest.key()))


def _plans_of(planned: list[Planned | KernelResult]) -> list[Plan]:
    return [each.preferred[1] for each in planned if isinstance(each, Planned)]
