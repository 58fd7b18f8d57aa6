"""Which of a baseline's runs a result is held against."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from opgauge.gate.facts import PastRun, RunFacts
from opgauge.wire.result import Outcome, Result, Rival


@dataclass(frozen=True)
class BaseJob:
    """How a job of the baseline stands to the new one."""

    same_time_limit: bool = True
    same_revision: bool | None = None
    """True if the new job is another attempt at it, and False if their commits differ."""
    unaccepted: frozenset[int] = frozenset()
    """The ids of its results that the gate did not pass. Only a job that joins the baseline is
    told of them, so that a regression on main does not become its own excuse."""


class History:
    def __init__(
        self, new: Iterable[Result], past: Iterable[PastRun], jobs: Mapping[str, BaseJob]
    ) -> None:
        """`past` is newest first, and `jobs` is by id."""
        self._jobs = defaultdict(BaseJob, jobs)
        self._new, self._past = _by_series(new), _by_series(past)

    def of(self, result: Result) -> list[PastRun]:
        """Newest first, and all of one driver: the result's own, if the baseline has it."""
        runs = [
            run
            for run in self._of_its_program(result)
            if run.verdict == "pass" or not self._proves_nothing(run, result)
        ]
        retried = {run.id for run in self._earlier_attempts(result, runs)}
        if retried and any(run.timing and run.id not in retried for run in runs):
            runs = [run for run in runs if run.id not in retried]
        drivers = [run.device.driver for run in runs]
        driver = (
            result.device.driver if result.device.driver in drivers else next(iter(drivers), "")
        )
        return [run for run in runs if run.device.driver == driver]

    def _proves_nothing(self, run: PastRun, result: Result) -> bool:
        job = self._jobs[run.job_id]
        if run.verdict == "unsupported":
            return result.verdict == "unsupported" and run.id in job.unaccepted
        return run.verdict == "lost" or not job.same_time_limit

    def _earlier_attempts(self, result: Result, runs: Sequence[PastRun]) -> Iterable[PastRun]:
        """The timings of this very version that would hide its slowdown from a second try."""
        timed = [(run, self._jobs[run.job_id]) for run in runs if run.timing]
        accepted = next((run for run, job in timed if run.id not in job.unaccepted), result)
        # If the kernel did not change, the driver or the machine did, and any commit accepts that.
        edited = version(accepted) != version(result)
        return (
            run
            for run, job in timed
            if job.same_revision
            or (run.id in job.unaccepted and (edited or job.same_revision is None))
            if version(run) == version(result)
        )

    def _of_its_program(self, result: Result) -> Iterable[PastRun]:
        """One job may hold a case twice, with programs of one name. Then each follows the program
        of the same text, or else the one in the same place."""
        if not result.case.has_custom_code:
            return self._past[result.series]
        own = result.case.key()
        place = _programs(self._new[result.series]).index(own)
        found = []
        for _, of_one_job in groupby(self._past[result.series], key=lambda run: run.job_id):
            runs = list(of_one_job)
            programs = _programs(runs)
            followed = [own] if own in programs else programs[place : place + 1]
            found += [run for run in runs if run.case.key() in followed]
        return found


def version(run: Outcome | Rival | RunFacts) -> str | None:
    return run.kernel.hash if run.kernel else None


def _programs(runs: Iterable[PastRun]) -> list[str]:
    return list(dict.fromkeys(run.case.key() for run in sorted(runs, key=lambda run: run.index)))


def _by_series(results: Iterable[PastRun]) -> Mapping[str, list[PastRun]]:
    found = defaultdict(list)
    for result in results:
        found[result.series].append(result)
    return found
