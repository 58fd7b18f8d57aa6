"""The gate's decision: each result's standing, the exit status, and the reason for it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opgauge.gate.known import KnownFailure
from opgauge.gate.repeats import Runs
from opgauge.wire.comparison import Change, Comparison
from opgauge.wire.device import Device, DeviceSelector
from opgauge.wire.job import Job
from opgauge.wire.report import RED, Gate, JudgedResult, Report, Standing

_WORDS: dict[Standing, str] = {
    "failed": "failed",
    "slower": "slower",
    "still_failing": "failing as in the baseline",
    "known_failure": "failing as known",
    "unexpected_pass": "passed unexpectedly",
    "passed": "passed",
    "unsupported": "unsupported",
}
_CHANGE_WORDS = {
    "fixed": "fixed",
    "faster": "faster",
    "inconclusive": "inconclusive",
    "now_unsupported": "no longer supported",
}


@dataclass(frozen=True)
class Policy:
    known: Sequence[KnownFailure] = ()
    required: Sequence[DeviceSelector] = ()
    excuse_old_failures: bool = True
    """False for a job that joins its own baseline, where a failure would soon excuse itself."""


def judge(
    job: Job, runs: Sequence[Runs], policy: Policy, comparison: Comparison | None = None
) -> Report:
    changes = {change.result_id: change for change in comparison.changes} if comparison else {}
    excuses = [_excuse(case_runs, policy.known) for case_runs in runs]
    # A broad entry covers passes too. They are news only where the entry excuses nothing.
    needed = {(id(e), r.first.device.id) for r, e in zip(runs, excuses, strict=True) if e}
    results = [
        _judged(
            case_runs,
            excuse or _idle_entry(case_runs, policy.known, needed),
            changes.get(case_runs.first.id),
            policy,
        )
        for case_runs, excuse in zip(runs, excuses, strict=True)
    ]
    obstacle = _obstacle(job, results, policy)
    red = any(result.standing in RED for result in results)
    ran = any(map(_ran, results))
    gate = Gate(
        exit_status=1 if ran and (red or job.status != "done") else 3 if obstacle else 0,
        summary="; ".join(filter(None, (obstacle, ", ".join(_tally(results)), _moves(results)))),
        notes=list(_notes(comparison, results)) if comparison else [],
        base_job_ids=comparison.base_job_ids if comparison else [],
        driver_changes=comparison.driver_changes if comparison else [],
    )
    return Report(**dict(job), gate=gate, results=results)


def unmet(required: Sequence[DeviceSelector], devices: Sequence[Device]) -> str | None:
    """Names the required devices that are not among these."""
    missing = [
        ",".join(f"{k}={v}" for k, v in selector.model_dump(exclude_defaults=True).items())
        for selector in required
        if not any(map(selector.matches, devices))
    ]
    return " and ".join(missing) or None


def _excuse(runs: Runs, known: Sequence[KnownFailure]) -> KnownFailure | None:
    return next((entry for entry in known if entry.excuses(runs.worst)), None)


def _idle_entry(
    runs: Runs, known: Sequence[KnownFailure], needed: set[tuple[int, str]]
) -> KnownFailure | None:
    if runs.verdict != "pass":
        return None
    idle = (entry for entry in known if (id(entry), runs.first.device.id) not in needed)
    return next((entry for entry in idle if entry.covers(runs.first)), None)


def _judged(
    runs: Runs, entry: KnownFailure | None, change: Change | None, policy: Policy
) -> JudgedResult:
    kind = change.kind if change else None
    standing: Standing
    if runs.verdict == "unsupported":
        standing = "unsupported"
    elif runs.verdict == "pass":
        standing = "slower" if kind == "slower" else "unexpected_pass" if entry else "passed"
    elif entry:
        standing = "known_failure"
    elif kind == "still_failing" and policy.excuse_old_failures:
        standing = "still_failing"
    else:
        standing = "failed"
    return JudgedResult(
        **dict(runs.worst) | {"index": runs.first.index},
        standing=standing,
        flaky=runs.is_flaky,
        known_reason=entry.reason if entry else None,
        change=kind,
        effect=change.effect if change else None,
    )


def _ran(result: JudgedResult) -> bool:
    return result.verdict not in ("unsupported", "lost")


def _obstacle(job: Job, results: Sequence[JudgedResult], policy: Policy) -> str | None:
    if job.status != "done":
        return f"the job is {job.status}, with {len(results)} of {job.total} results"
    if not any(map(_ran, results)):
        return "nothing could run"
    if missing := unmet(policy.required, [result.device for result in results if _ran(result)]):
        return f"nothing ran on the required device {missing}"
    return None


def _tally(results: Sequence[JudgedResult]) -> Iterator[str]:
    standings = Counter(result.standing for result in results)
    flaky = Counter(result.standing for result in results if result.flaky)
    for standing, word in _WORDS.items():
        if standings[standing]:
            aside = f" ({flaky[standing]} flaky)" if flaky[standing] else ""
            yield f"{standings[standing]} {word}{aside}"


def _moves(results: Sequence[JudgedResult]) -> str | None:
    changes = Counter(str(result.change) for result in results)
    moves = [f"{changes[kind]} {word}" for kind, word in _CHANGE_WORDS.items() if changes[kind]]
    return f"against the baseline, {', '.join(moves)}" if moves else None


def _notes(comparison: Comparison, results: Sequence[JudgedResult]) -> Iterator[str]:
    if not comparison.base_job_ids:
        yield "The baseline has no run of these cases on these devices, so nothing was compared."
    elif unmatched := sum(change.base_verdict is None for change in comparison.changes):
        yield f"{unmatched} of {len(comparison.changes)} results have no run in the baseline."
    if untimed := sum(
        bool(result.timing) and not result.effect and result.change == "unchanged"
        for result in results
    ):
        yield f"The baseline has no timing to compare with for {untimed} of the timed results."
    for driver in comparison.driver_changes:
        yield (
            f"The driver of {driver.name} ({driver.backend}) changed "
            f"from {driver.base} to {driver.new}."
        )
