"""A result, together with the repeats that tested whether it holds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from opgauge.gate.history import version
from opgauge.wire.result import Result
from opgauge.wire.verdict import Verdict

NOT_RUN: frozenset[Verdict] = frozenset({"unsupported", "lost"})
FAILURES: frozenset[Verdict] = frozenset({"fail", "crash", "timeout", "compile_error"})
"""The verdicts that blame the kernel."""


@dataclass(frozen=True)
class Runs:
    all: list[Result]

    @property
    def first(self) -> Result:
        return self.all[0]

    @property
    def failures(self) -> list[Result]:
        return [run for run in self.all if run.verdict in FAILURES]

    @property
    def worst(self) -> Result:
        """A failure is never outvoted by a pass."""
        return next(iter(self.failures), self.first)

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    @property
    def is_flaky(self) -> bool:
        return bool(self.failures) and any(run.verdict == "pass" for run in self.all)


def with_repeats(results: Iterable[Result], repeats: Iterable[Result]) -> list[Runs]:
    repeats_of = defaultdict(list)
    for repeat in repeats:
        if repeat.verdict not in NOT_RUN:
            repeats_of[_subject(repeat)].append(repeat)
    return [Runs([result, *repeats_of[_subject(result)]]) for result in results]


def _subject(result: Result) -> tuple[object, ...]:
    return result.series, result.device.driver, version(result)
