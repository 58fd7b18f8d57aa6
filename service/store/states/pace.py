"""The times of one series with one driver and cache, and the slowdown that they may be in.

A plain comparison of medians picks suspects. Only those are put to the gate's own test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

from opgauge.gate.compare import HISTORY
from opgauge.gate.speed import MOST_RUNS
from opgauge.wire.comparison import Effect

_RECENT = 3


class Time(NamedTuple):
    result: int
    us: float
    over_copy: float


class Judge(Protocol):
    def least_step(self, description: str) -> float:
        """The smallest ratio of two times that is worth reporting on that device."""

    def slowdown(self, job: int, new: Sequence[int], past: Sequence[int]) -> Effect | None:
        """The gate's finding on these results, if it is `slower`."""


@dataclass
class Pace:
    cache: str
    driver: str
    latest: Time
    attempt: int = 0
    """The job of `latest`."""
    earlier: list[int] = field(default_factory=list)
    """The results before any slowdown, newest first."""
    recent: list[Time] = field(default_factory=list)
    """The first few of them."""
    suspected_in: int | None = None
    suspects: list[Time] = field(default_factory=list)
    """That job's run, then its repeats."""
    is_judged: bool = True
    effect: dict[str, Any] | None = None
    """Set if the gate finds the suspects slower."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        times: dict[str, Any] = {n: [Time(*x) for x in stored[n]] for n in ("recent", "suspects")}
        times["latest"] = Time(*stored["latest"])
        return cls(**stored | times)

    def branched(self, driver: str) -> "Pace":
        """A new branch is not to blame for a slowdown that it starts with."""
        if self.suspects:
            return Pace(self.cache, driver, self.latest, 0, [self.latest.result], [self.latest])
        return replace(self, driver=driver, attempt=0)

    def follow(self, time: Time, attempt: int, least_step: float, judge: Judge) -> None:
        if attempt == self.attempt:
            if attempt == self.suspected_in and len(self.suspects) < MOST_RUNS:
                self.suspects, self.is_judged = [*self.suspects, time], False
            return
        self.latest, self.attempt = time, attempt
        if self.suspects:
            if not self._is_back(time, least_step):
                self.settle(judge)
                if self.effect:
                    return
            self._accept(self.suspects[0])
            self.suspected_in, self.suspects, self.is_judged, self.effect = None, [], True, None
        if self.recent and time.us > least_step * min(each.us for each in self.recent):
            self.suspected_in, self.suspects, self.is_judged = attempt, [time], False
        else:
            self._accept(time)

    def settle(self, judge: Judge) -> None:
        """Put off until it matters, so that going through a long history judges little."""
        if self.suspected_in and not self.is_judged:
            new = [time.result for time in self.suspects]
            effect = judge.slowdown(self.suspected_in, new, self.earlier)
            self.effect, self.is_judged = effect.model_dump() if effect else None, True

    def _is_back(self, time: Time, least_step: float) -> bool:
        """Near the time before, and nearer to it than to the slow one. If that holds only beside
        the copy, the machine keeps it slow."""
        before, slow = self.recent[0], self.suspects[0]
        return any(
            now <= old * min(least_step, math.sqrt(worse / old))
            for old, worse, now in zip(before[1:], slow[1:], time[1:], strict=True)
        )

    def _accept(self, time: Time) -> None:
        self.earlier = [time.result, *self.earlier][:HISTORY]
        self.recent = [time, *self.recent][:_RECENT]
