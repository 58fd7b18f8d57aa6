"""One case set up on one device, ready to check any number of plans."""

import time
from contextlib import suppress

from opgauge.base import limits
from opgauge.base.errors import BadInput, InterfaceMismatch, Unsupported
from opgauge.check import CaseCheck
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import FixedSize, Plan, Program
from opgauge.kernel.planner import Planner, source_tree
from opgauge.ops.case import Case
from opgauge.runners.backends.base import CompileError
from opgauge.runners.executor import cache
from opgauge.runners.executor.handle import GUARD_BYTES, Executor, Workspace
from opgauge.runners.executor.process import Crash, Timeout
from opgauge.tensor.given import ReadBlob
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome
from opgauge.wire.verdict import Problem, Verdict

_VERDICTS: dict[type[Exception], Verdict] = {
    Crash: "crash",
    Timeout: "timeout",
    CompileError: "compile_error",
    InterfaceMismatch: "compile_error",
    BadInput: "compile_error",
    Unsupported: "unsupported",
}
FAULTS = tuple(_VERDICTS)
"""What a kernel, its manifest or its device can cause. Each becomes a verdict."""


def outcome_of(fault: Exception, executor: Executor) -> Outcome:
    verdict = next(verdict for kind, verdict in _VERDICTS.items() if isinstance(fault, kind))
    reason, log = readable(str(fault), executor), readable(executor.take_output(), executor)
    if isinstance(fault, CompileError):
        log, lines = reason, reason.splitlines() or ["the compiler gave no reason"]
        reason = next((line for line in lines if "error" in line.lower()), lines[0])
    return Outcome(verdict=verdict, reason=" ".join(reason.split())[:500], log=log or None)


def with_problems(outcome: Outcome, problems: list[Problem]) -> Outcome:
    """A pass becomes a failure; any other verdict stays."""
    update: dict[str, object] = {"problems": [*outcome.problems, *problems]}
    if problems and outcome.verdict == "pass":
        update |= {"verdict": "fail", "reason": problems[0].message}
    return outcome.model_copy(update=update)


def readable(log: str, executor: Executor) -> str:
    """With sources named as their manifest names them."""
    return cache.without_folders(executor.settings.cache_dir, log)[: limits.LOG_CHARS]


def planner_for(executor: Executor, manifest: Manifest, case: Case, device: Device) -> Planner:
    """With the sources put where the child's compilers look for them."""
    folder = cache.source_folder(executor.settings.cache_dir, manifest.hash)
    try:
        cache.write_sources(folder, lambda: source_tree(manifest))
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise BadInput("one name is used for both a file and a folder", "files") from error
    return Planner(manifest, case, device)


def compile_ahead(executor: Executor, plans: list[Plan]) -> None:
    """Side by side. What goes wrong is met again by the plan that caused it."""
    if len(plans) > 1:
        with suppress(*FAULTS):
            executor.call("compile", plans, timeout_s=executor.settings.compile_timeout_s)
        executor.take_output()


class LoadedCase:
    def __init__(
        self,
        executor: Executor,
        case: Case,
        read_blob: ReadBlob,
        timeout_s: float,
        *,
        reuse: bool = False,
        guard: int = GUARD_BYTES,
    ) -> None:
        self.executor = executor
        self.timeout_s = timeout_s
        self.fixed_sizes: dict[Program, FixedSize] = {}
        """Of the programs that have compiled so far."""
        self.slowest_launch_s = 0.0
        self._check = CaseCheck(case, read_blob, reuse=reuse)
        sizes = {name: spec.nbytes for name, spec in case.tensor_specs().items()}
        self.workspace = Workspace(executor, "case", sizes, lambda to: self._check.load(to), guard)

    def check(self, plan: Plan, runs: int = 2) -> Outcome:
        overrun: set[str] = set()
        try:
            log = self._prepare(plan)
            findings = self._check.examine(
                self.workspace, lambda: overrun.update(self.launch(plan)), runs
            )
        except FAULTS as fault:
            return outcome_of(fault, self.executor)
        log = readable(f"{log}\n{self.executor.take_output()}".strip(), self.executor)
        passed = Outcome(
            verdict="pass", bound_used=findings.bound_used, notes=findings.notes, log=log or None
        )
        return with_problems(passed, [*map(_overrun, sorted(overrun)), *findings.problems])

    def run_unchecked(self, plan: Plan) -> None:
        self._prepare(plan)
        self.launch(plan)

    def launch(self, plan: Plan) -> list[str]:
        started = time.monotonic()
        overrun = self.executor.call("launch", "case", plan, timeout_s=self.timeout_s)
        self.slowest_launch_s = max(self.slowest_launch_s, time.monotonic() - started)
        return [name for name, _ in plan.scratch if name in overrun]

    def refresh(self) -> None:
        """Move on to other input values."""
        self._check = self._check.fresh()
        self.workspace.discard()

    def _prepare(self, plan: Plan) -> str:
        self.workspace.ensure()
        patience = self.executor.settings.compile_timeout_s
        built = self.executor.call("prepare", "case", plan, timeout_s=patience)
        for step, fixed in zip(plan.steps, built["fixed_sizes"], strict=True):
            self.fixed_sizes[step.program] = tuple(fixed)
        return str(built["log"])


def _overrun(scratch: str) -> Problem:
    message = f"{scratch}: written outside this scratch buffer"
    return Problem(kind="out_of_bounds", message=message, tensor=scratch)
