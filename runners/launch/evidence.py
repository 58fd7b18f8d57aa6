"""What a step on a kernel's way showed. The verdict follows from all of it together."""

from dataclasses import dataclass

from opgauge.base import limits
from opgauge.base.errors import BadInput, InterfaceMismatch, Unsupported
from opgauge.kernel.plan import PastGridLimit
from opgauge.runners.backends.base import CompileError, FunctionError, FunctionNotBuilt
from opgauge.runners.executor import cache
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.process import Crash, Timeout
from opgauge.wire.verdict import HARMLESS, Problem, Verdict

_VERDICTS: dict[type[Exception], Verdict] = {
    Crash: "crash",
    FunctionNotBuilt: "compile_error",
    FunctionError: "crash",
    Timeout: "timeout",
    CompileError: "compile_error",
    InterfaceMismatch: "compile_error",
    BadInput: "compile_error",
    Unsupported: "unsupported",
}
FAULTS = tuple(_VERDICTS)
"""What a kernel, its manifest or its device can cause. Each becomes evidence."""


@dataclass(frozen=True)
class Stop:
    """What kept a kernel from running to its end."""

    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Evidence:
    stop: Stop | None = None
    problems: tuple[Problem, ...] = ()
    bound_used: float | None = None
    notes: tuple[str, ...] = ()
    log: str = ""
    refusal: type[Unsupported] | None = None
    """Why the back end would not run this plan. Another candidate may fit."""

    @property
    def verdict(self) -> Verdict:
        if self.stop:
            return self.stop.verdict
        return "fail" if self.problems else "pass"

    @property
    def reason(self) -> str | None:
        if self.stop:
            return self.stop.reason
        return self.problems[0].message if self.problems else None

    @property
    def passes(self) -> bool:
        return self.verdict == "pass"

    @property
    def is_wrong(self) -> bool:
        return self.verdict not in HARMLESS

    @property
    def is_past_grid(self) -> bool:
        return any(problem.kind == "grid_limit" for problem in self.problems)

    def __add__(self, later: "Evidence") -> "Evidence":
        shares = [each.bound_used for each in (self, later) if each.bound_used is not None]
        return Evidence(
            self.stop or later.stop,
            self.problems + later.problems,
            max(shares, default=None),
            tuple(dict.fromkeys(self.notes + later.notes)),
            "\n".join(dict.fromkeys(filter(None, (self.log, later.log))))[: limits.LOG_CHARS],
            self.refusal or later.refusal,
        )


def noted(note: str) -> Evidence:
    return Evidence(notes=(note,))


def evidence_of(fault: Exception, executor: Executor) -> Evidence:
    """`fault` is one of `FAULTS`."""
    reason, log = readable(str(fault), executor), readable(executor.take_output(), executor)
    refusal = type(fault) if isinstance(fault, Unsupported) else None
    if isinstance(fault, PastGridLimit):
        message = f"the kernel takes this case, but {reason}; fold the grid, or narrow `when`"
        return Evidence(problems=(Problem(kind="grid_limit", message=message),), refusal=refusal)
    if isinstance(fault, CompileError):
        log, lines = reason, reason.splitlines() or ["the compiler gave no reason"]
        reason = next((line for line in lines if "error" in line.lower()), lines[0])
    if isinstance(fault, FunctionError):
        reason, _, traceback = reason.partition("\n")
        log = f"{traceback}\n{log}".strip()
    verdict = next(verdict for kind, verdict in _VERDICTS.items() if isinstance(fault, kind))
    return Evidence(Stop(verdict, " ".join(reason.split())[:500]), log=log, refusal=refusal)


def readable(log: str, executor: Executor) -> str:
    """With sources named as their manifest names them."""
    return cache.without_folders(executor.settings.cache_dir, log)[: limits.LOG_CHARS]
