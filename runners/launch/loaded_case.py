"""One case set up on one device, ready to check any number of plans."""

import time

from opgauge.check import CaseCheck, Memory
from opgauge.kernel.plan import FixedSize, Plan, Program
from opgauge.ops.case import Case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import GUARD_BYTES, Workspace
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of, readable
from opgauge.tensor.given import ReadBlob
from opgauge.wire.verdict import Problem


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
        self.workspace = Workspace(
            executor, "case", sizes, self._check.output_poison, self._load, guard
        )

    def check(self, plan: Plan, runs: int = 2, timeout_s: float | None = None) -> Evidence:
        overrun: set[str] = set()
        try:
            log = self._prepare(plan)
            findings = self._check.examine(
                self.workspace, lambda: overrun.update(self._launch(plan, timeout_s)), runs
            )
        except FAULTS as fault:
            return evidence_of(fault, self.executor)
        return Evidence(
            problems=(*map(_overrun, sorted(overrun)), *findings.problems),
            bound_used=findings.bound_used,
            notes=tuple(findings.notes),
            log=readable(f"{log}\n{self.executor.take_output()}".strip(), self.executor),
        )

    def run_unchecked(self, plan: Plan) -> None:
        self._prepare(plan)
        self._launch(plan)

    def spot_check(self, run: Memory) -> list[Problem]:
        return self._check.spot_check(run)

    def inspect(self, run: Memory) -> list[Problem]:
        return self._check.inspect(run)

    def refresh(self) -> None:
        """Move on to other input values."""
        self._check = self._check.fresh()
        self.workspace.discard()

    def _load(self, memory: Memory) -> None:
        self._check.load(memory)

    def _prepare(self, plan: Plan) -> str:
        self.workspace.ensure()
        patience = self.executor.settings.compile_timeout_s
        built = self.executor.call("prepare", "case", plan, timeout_s=patience)
        for step, fixed in zip(plan.steps, built["fixed_sizes"], strict=True):
            self.fixed_sizes[step.program] = tuple(fixed)
        return str(built["log"])

    def _launch(self, plan: Plan, timeout_s: float | None = None) -> list[str]:
        started = time.monotonic()
        overrun = self.executor.call("launch", "case", plan, timeout_s=timeout_s or self.timeout_s)
        self.slowest_launch_s = max(self.slowest_launch_s, time.monotonic() - started)
        return [name for name, _ in plan.scratch if name in overrun]


def _overrun(scratch: str) -> Problem:
    message = f"{scratch}: written outside this scratch buffer"
    return Problem(kind="out_of_bounds", message=message, tensor=scratch)
