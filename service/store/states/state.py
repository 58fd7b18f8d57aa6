"""The state of one series on one branch, and how a run moves it on."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from opgauge.gate.repeats import FAILURES
from opgauge.service.store.states.pace import Judge, Pace, Time
from opgauge.wire.verdict import Verdict

BUILT_IN = ""
"""Stands for a kernel's name, where a key needs one."""

_MOST_PACES = 4


class Run(NamedTuple):
    """A result, or without an `id`, a case that a job's kernel declined."""

    series: str
    branch: str
    place: int
    attempt: int
    verdict: Verdict
    id: int | None = None
    kernel_name: str | None = None
    kernel_hash: str | None = None
    case_key: str = ""
    model: str = ""
    driver: str = ""
    description: str = ""
    cache: str | None = None
    median_us: float | None = None
    ceiling_fraction: float | None = None

    @property
    def time(self) -> Time | None:
        us, share = self.median_us or 0, self.ceiling_fraction or 0
        usable = self.verdict == "pass" and 0 < us < math.inf and 0 < share < math.inf
        return Time(self.id, us, 1 / share) if usable and self.id else None


@dataclass
class State:
    """A row of `series_states`, which says what the fields mean."""

    branch: str
    series: str
    kernel: str
    op: str
    form: str
    dtype: str
    model: str
    case_key: str
    place: int = 0
    attempt: int = 0
    verdict: Verdict = "unsupported"
    result: int | None = None
    version: str | None = None
    share: float | None = None
    failure: int | None = None
    broke_in: int | None = None
    paces: list[Pace] = field(default_factory=list)

    @classmethod
    def of(cls, row: Any) -> Self:
        stored = {name: getattr(row, name) for name in cls.__dataclass_fields__}
        stored["paces"] = [Pace.of(pace) for pace in row.paces]
        return cls(**stored)

    def as_row(self) -> dict[str, Any]:
        slow = self.slow_pace
        return vars(self) | {
            "paces": [vars(pace) for pace in self.paces],
            "slowed_in": slow and slow.suspected_in,
            "slowdown": slow and slow.effect and slow.effect["ratio"],
        }

    @property
    def slow_pace(self) -> Pace | None:
        """Of a driver that the latest timed job ran, since a retired one is never mended."""
        latest = {pace.cache: pace.attempt for pace in reversed(self.paces)}
        slow = (pace for pace in self.paces if pace.effect and pace.attempt == latest[pace.cache])
        return next(slow, None) if self.verdict == "pass" else None

    def is_past(self, run: Run) -> bool:
        return (run.place, run.attempt) < (self.place, self.attempt)

    def may_depend_on(self, late: Run, judge: Judge) -> bool:
        """Whether a run of an earlier commit, which came late, could change what is shown."""
        if self.verdict != "pass" or any(pace.suspects for pace in self.paces):
            return True
        if (time := late.time) is None:
            return False
        pace = next((pace for pace in self.paces if pace.cache == late.cache), None)
        return pace is None or pace.latest.us > time.us * judge.least_step(late.description)

    def follow(self, run: Run, judge: Judge, main: "State | None") -> None:
        """`main` is the same series on the main branch, where another's times start from."""
        is_new_attempt = run.attempt != self.attempt
        if is_new_attempt and self.failure is None:
            # Not as soon as it passes: the job may yet fail in a repeat, or with another driver.
            self.broke_in = None
        if is_new_attempt or _weight(run.verdict) > _weight(self.verdict):
            self._take_verdict(run)
        if time := run.time:
            if self.verdict == "pass" and (self.result == run.id or self.share is None):
                self.share = run.ceiling_fraction
            pace = self._pace_for(run, time, main)
            pace.follow(time, run.attempt, judge.least_step(run.description), judge)

    def _take_verdict(self, run: Run) -> None:
        if run.verdict != "pass" or run.kernel_hash != self.version:
            self.share = None
        if run.verdict == "pass":
            self.failure = None
        elif run.verdict in FAILURES:
            self.failure, self.broke_in = run.id, self.broke_in or run.attempt
        self.place, self.attempt, self.verdict = run.place, run.attempt, run.verdict
        self.result, self.version = run.id, run.kernel_hash
        self.case_key = run.case_key or self.case_key

    def _pace_for(self, run: Run, time: Time, main: "State | None") -> Pace:
        """A new driver goes on from the one before it. The pace moves to the front."""

        def nearest(paces: list[Pace]) -> Pace | None:
            alike = (pace for pace in paces if pace.cache == run.cache)
            return min(alike, key=lambda pace: pace.driver != run.driver, default=None)

        pace = nearest(self.paces)
        if pace is None and main and (of_main := nearest(main.paces)):
            pace = of_main.branched(run.driver)
        elif pace is None or (pace.driver != run.driver and pace.attempt == run.attempt):
            pace = Pace(str(run.cache), run.driver, time)
        elif pace.driver != run.driver:
            pace = replace(pace, driver=run.driver)
        self.paces = [pace, *(other for other in self.paces if other is not pace)][:_MOST_PACES]
        return pace


def _weight(verdict: Verdict) -> int:
    """Within one job and its repeats, a failure is never outvoted by a pass."""
    return 2 if verdict in FAILURES else int(verdict == "pass")
