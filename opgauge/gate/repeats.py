"""A result, together with the repeats that tested whether it holds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from opgauge.wire.result import Result
from opgauge.wire.verdict import HARMLESS, Verdict


@dataclass(frozen=True)
class Runs:
    all: list[Result]

    @property
    def first(self) -> Result:
        return self.all[0]

    @property
    def worst(self) -> Result:
        """A failure is never outvoted by a pass."""
        return next((run for run in self.all if run.verdict not in HARMLESS), self.first)

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    @property
    def is_flaky(self) -> bool:
        return self.verdict not in HARMLESS and any(run.verdict == "pass" for run in self.all)


def with_repeats(results: Iterable[Result], repeats: Iterable[Result]) -> list[Runs]:
    repeats_of = defaultdict(list)
    for repeat in repeats:
        if repeat.verdict != "lost":
            repeats_of[_subject(repeat)].append(repeat)
    return [Runs([result, *repeats_of[_subject(result)]]) for result in results]


def _subject(result: Result) -> tuple[object, ...]:
    return result.case.key(), result.device.model_key, result.kernel and result.kernel.hash
