"""Searches a manifest's candidates for the fastest that is right."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Candidate, Planner
from opgauge.runners.executor.handle import Workspace
from opgauge.runners.session.loaded_case import FAULTS, compile_ahead, outcome_of
from opgauge.runners.timing.sampling import StoppingRule
from opgauge.runners.timing.timer import Paced, Timer
from opgauge.runners.tuning.search import promising
from opgauge.wire.result import Outcome
from opgauge.wire.timing import TriedCandidate, TuneLevel, TuningReport

# A candidate whose first sample is this many times the best so far gets no second.
_HOPELESS = 1.5
_FINALISTS_WITHIN = 1.3
_TIMEOUTS_BEFORE_GIVING_UP = 3


@dataclass(frozen=True)
class Budget:
    share: float
    """Of the candidates, within `least` and `most`."""
    least: int
    most: float
    finalists: int
    rounds: int
    """Samples of each finalist."""

    def tries(self, space: int) -> int:
        return int(min(space, self.most, max(self.least, space * self.share)))


BUDGETS: dict[TuneLevel, Budget] = {
    "fast": Budget(1 / 8, 5, 16, finalists=2, rounds=7),
    "normal": Budget(1 / 3, 12, 48, finalists=3, rounds=11),
    "wide": Budget(2 / 3, 32, 192, finalists=5, rounds=15),
    "heavy": Budget(1, 1, math.inf, finalists=8, rounds=21),
}


@dataclass
class _Try:
    outcome: Outcome
    paced: Paced | None = None
    seconds: float = math.inf
    finalist: bool = False


class Tuner:
    """`candidates` has the default first. `check` runs a plan once, and says if it was right."""

    def __init__(
        self,
        timer: Timer,
        workspace: Workspace,
        planner: Planner,
        candidates: Sequence[Candidate],
        check: Callable[[Plan], Outcome],
    ) -> None:
        self._timer = timer
        self._workspace = workspace
        self._planner = planner
        self._candidates = candidates
        self._check = check
        self._tried: dict[Candidate, _Try] = {}

    def search(self, level: TuneLevel, known: Candidate | None = None) -> TuningReport | None:
        """None if no candidate that was tried is right. `known` is an earlier winner."""
        started, budget = time.monotonic(), BUDGETS[level]
        tries = budget.tries(len(self._candidates))
        batch = self._seeds(known)[: max(tries // 2, 2)] if level != "heavy" else self._candidates
        while batch and not self._is_hopeless():
            self._try_all(batch)
            count = min(max(tries // 4, 2), 8, tries - len(self._tried))
            seconds = {candidate: each.seconds for candidate, each in self._tried.items()}
            batch = promising(self._candidates, seconds, count) if count > 0 else []
        self._decide(budget)
        finalists = [candidate for candidate in self._ranking() if self._tried[candidate].finalist]
        return self._report(level, finalists[0], started) if finalists else None

    def _seeds(self, known: Candidate | None) -> list[Candidate]:
        """Each variant's favourite, and the middle of those that rank none."""
        variants: dict[str, list[Candidate]] = {}
        for candidate in self._candidates:
            variants.setdefault(candidate.variant, []).append(candidate)
        first, *others = (own[0] for own in variants.values())
        middles = [_central(own) for own in variants.values() if not own[0].ranked]
        return list(dict.fromkeys(filter(None, [first, known, *others, *middles])))

    def _try_all(self, batch: Sequence[Candidate]) -> None:
        executor = self._timer.executor
        for start in range(0, len(batch), 8):
            plans = {}
            for candidate in batch[start : start + 8]:
                try:
                    plans[candidate] = self._planner.plan(candidate)
                except FAULTS as fault:
                    self._tried[candidate] = _Try(outcome_of(fault, executor))
            compile_ahead(executor, list(plans.values()))
            for candidate, plan in plans.items():
                if not self._is_hopeless():
                    self._tried[candidate] = self._try(plan)

    def _try(self, plan: Plan) -> _Try:
        best = min((each.seconds for each in self._tried.values()), default=math.inf)
        try:
            if (outcome := self._check(plan)).verdict != "pass":
                return _Try(outcome)
            paced = self._timer.pace(self._workspace, plan)
            (samples,) = self._timer.sample([paced], 1)
            if samples[0] < _HOPELESS * best:
                samples += self._timer.sample([paced], 2)[0]
        except FAULTS as fault:
            return _Try(outcome_of(fault, self._timer.executor))
        return _Try(outcome, paced, median(samples))

    def _decide(self, budget: Budget) -> None:
        """Time the best few again in turns, with the default, so that drift favours none."""
        ranking = self._ranking()
        best = [self._tried[candidate] for candidate in ranking[: budget.finalists]]
        finalists = [each for each in best if each.seconds <= _FINALISTS_WITHIN * best[0].seconds]
        if self._candidates[0] in ranking[len(finalists) :]:
            finalists.append(self._tried[self._candidates[0]])
        if contenders := [each.paced for each in finalists if each.paced]:
            rule = StoppingRule(math.inf, self._timer.method.rule.seconds, budget.rounds, fewest=3)
            samples = self._timer.sample_until(contenders, rule)
            for finalist, own in zip(finalists, samples, strict=True):
                finalist.seconds, finalist.finalist = median(own), True

    def _ranking(self) -> list[Candidate]:
        timed = [candidate for candidate, each in self._tried.items() if each.paced]
        return sorted(timed, key=lambda candidate: self._tried[candidate].seconds)

    def _is_hopeless(self) -> bool:
        timeouts = sum(each.outcome.verdict == "timeout" for each in self._tried.values())
        return timeouts >= _TIMEOUTS_BEFORE_GIVING_UP and not self._ranking()

    def _report(self, level: TuneLevel, best: Candidate, started: float) -> TuningReport:
        default, best_seconds = self._tried[self._candidates[0]], self._tried[best].seconds
        return TuningReport(
            level=level,
            cache=self._timer.cache,
            best=best.choice,
            best_us=best_seconds * 1e6,
            default_us=default.seconds * 1e6 if default.paced else None,
            gain=default.seconds / best_seconds if default.paced and best_seconds else None,
            space=len(self._candidates),
            seconds=time.monotonic() - started,
            landscape=[
                TriedCandidate(
                    variant=candidate.variant,
                    config=candidate.config,
                    verdict=each.outcome.verdict,
                    median_us=each.seconds * 1e6 if each.paced else None,
                    finalist=each.finalist,
                    reason=each.outcome.reason,
                )
                for candidate, each in self._tried.items()
            ],
        )


def _central(candidates: Sequence[Candidate]) -> Candidate:
    centre = [median(axis) for axis in zip(*(each.position for each in candidates), strict=True)]
    return min(candidates, key=lambda candidate: math.dist(candidate.position, centre))
