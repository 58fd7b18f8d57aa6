"""Plays the gate's own comparison and re-timing over recorded runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from benchmarks.gate.recording import Recorded
from opgauge.gate.compare import compare
from opgauge.gate.repeats import Runs
from opgauge.gate.run import settled
from opgauge.runners.session.outcomes import as_rival
from opgauge.wire.comparison import Change
from opgauge.wire.result import KernelRef, Outcome, Result


@dataclass(frozen=True)
class Played:
    red: list[bool]
    repeats: int


def play(runs: Sequence[Recorded], history: int, cases: int, *, planted: bool) -> Played:
    """Each run in turn is the new job, and those after it are its repeats. Its baseline ends half
    the recording away, so it has seen another process and another load. The recording is a ring.

    Further cases take the same recording from other starting points. Only the first is slowed.
    """
    base = [_series(runs, case, cases, "base") for case in range(cases)]
    new = [
        _series(runs, case, cases, "planted" if planted and case == 0 else "same")
        for case in range(cases)
    ]
    red, repeats = [], 0
    for turn in range(len(runs)):
        newest = turn - len(runs) // 2
        past = [series[(newest - age) % len(runs)] for age in range(history) for series in base]
        slower, timings = _gate(past, [series[turn:] + series[:turn] for series in new])
        red.append(0 in slower if planted else bool(slower))
        repeats += timings - cases
    return Played(red, repeats)


def _gate(past: list[Result], coming: list[list[Result]]) -> tuple[set[int], int]:
    """Which cases are blamed, and how many timings that took."""
    taken = [Runs([_alone(series[0])]) for series in coming]

    def time_again(suspects: Sequence[Change]) -> bool:
        for suspect in suspects:
            so_far = taken[suspect.index].all
            run = coming[suspect.index][len(so_far)]
            so_far.append(run if suspect.against_job_id else _alone(run))
        return bool(suspects)

    comparison = settled(lambda: compare("new", taken, past), time_again)
    slower = {change.index for change in comparison.changes if change.kind == "slower"}
    return slower, sum(len(runs.all) for runs in taken)


def _alone(run: Result) -> Result:
    return run.model_copy(update={"rival": None})


def _series(runs: Sequence[Recorded], case: int, cases: int, build: str) -> list[Result]:
    """An identical build has a hash of its own here, so the gate cannot tell that it is one."""
    start = case * len(runs) // cases
    base = Outcome(verdict="pass", kernel=KernelRef(name="rms-norm", hash="base", builtin=False))
    return [
        Result(
            id=turn,
            job_id=f"{build}-{turn}",
            index=case,
            case=run.case.model_copy(update={"seed": case}),
            device=run.device,
            created_at=datetime.now(UTC),
            verdict="pass",
            kernel=KernelRef(name="rms-norm", hash=build, builtin=False),
            timing=getattr(run, build),
            rival=as_rival(base, run.base, getattr(run, build)),
        )
        for turn, run in enumerate([*runs[start:], *runs[:start]])
    ]
