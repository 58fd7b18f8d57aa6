"""Searches a manifest's candidates for the fastest that is right."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Candidate, Planner
from opgauge.runners.launch.compiling import compile_ahead
from opgauge.runners.launch.evidence import FAULTS, Evidence, Stop, evidence_of
from opgauge.runners.timing.sampling import StoppingRule, is_clearly_faster
from opgauge.runners.timing.timer import Contender, Loaded, Timer
from opgauge.runners.tuning.search import promising
from opgauge.wire.timing import TriedCandidate, TuneLevel, TuningReport
from opgauge.wire.verdict import HARMLESS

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


@dataclass(frozen=True)
class Search:
    report: TuningReport | None
    """None if no candidate that was tried is right."""
    evidence: dict[Candidate, Evidence]
    """On each that was tried."""
    wrong: list[TriedCandidate]


@dataclass
class _Try:
    checked: Evidence
    contender: Contender | None = None
    finalist: bool = False

    @property
    def evidence(self) -> Evidence:
        failure = self.contender.failure if self.contender else None
        return self.checked + failure if failure else self.checked

    @property
    def seconds(self) -> float:
        is_timed = self.contender and not self.contender.failure
        return median(self.contender.samples) if self.contender and is_timed else math.inf


class Tuner:
    """`candidates` has the default first. `check` runs a plan once, and says if it was right."""

    def __init__(
        self,
        timer: Timer,
        loaded: Loaded,
        planner: Planner,
        candidates: Sequence[Candidate],
        check: Callable[[Plan], Evidence],
    ) -> None:
        self._timer = timer
        self._loaded = loaded
        self._planner = planner
        self._candidates = candidates
        self._check = check
        self._tried: dict[Candidate, _Try] = {}

    def search(self, level: TuneLevel, known: Candidate | None = None) -> Search:
        """`known` is an earlier winner."""
        started, budget = time.monotonic(), BUDGETS[level]
        tries = budget.tries(len(self._candidates))
        batch = self._seeds(known)[: max(tries // 2, 2)] if level != "heavy" else self._candidates
        while batch and not self._is_hopeless():
            self._try_all(batch)
            count = min(max(tries // 4, 2), 8, tries - len(self._tried))
            seconds = {candidate: each.seconds for candidate, each in self._tried.items()}
            batch = promising(self._candidates, seconds, count) if count > 0 else []
        best = self._decide(budget)
        landscape = [_as_tried(candidate, each) for candidate, each in self._tried.items()]
        return Search(
            self._report(level, best, landscape, started) if best else None,
            {candidate: each.evidence for candidate, each in self._tried.items()},
            [each for each in landscape if each.verdict not in HARMLESS],
        )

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
                    self._tried[candidate] = _Try(evidence_of(fault, executor))
            compile_ahead(executor, list(plans.values()))
            for candidate, plan in plans.items():
                if not self._is_hopeless():
                    self._tried[candidate] = self._try(plan)

    def _try(self, plan: Plan) -> _Try:
        best = min((each.seconds for each in self._tried.values()), default=math.inf)
        if not (evidence := self._check(plan)).passes:
            return _Try(evidence)
        contender = self._timer.enter(self._loaded, plan)
        tried = _Try(evidence, contender)
        self._timer.take_turns([contender])
        for _ in range(2 if tried.seconds < _HOPELESS * best else 0):
            self._timer.take_turns([contender])
        return tried

    def _decide(self, budget: Budget) -> Candidate | None:
        """Time the best few again in turns, with the default, so that drift favours none."""
        rule = StoppingRule(math.inf, self._timer.method.rule.seconds, budget.rounds, fewest=3)
        while ranking := self._ranking():
            within = _FINALISTS_WITHIN * self._tried[ranking[0]].seconds
            best = [c for c in ranking[: budget.finalists] if self._tried[c].seconds <= within]
            finalists = [self._tried[c] for c in ranking if c in (*best, self._candidates[0])]
            for finalist in finalists:
                finalist.finalist = True
            self._timer.sample_until([each.contender for each in finalists if each.contender], rule)
            if all(self._tried[candidate].evidence.passes for candidate in best):
                leader = next(each for each in self._ranking() if self._tried[each].finalist)
                return leader if self._beats_the_default(leader) else self._candidates[0]
        return None

    def _beats_the_default(self, candidate: Candidate) -> bool:
        own, default = (self._tried[each].contender for each in (candidate, self._candidates[0]))
        if own is None or default is None or default.failure:
            return True
        return is_clearly_faster(own.samples, default.samples)

    def _ranking(self) -> list[Candidate]:
        timed = [candidate for candidate, each in self._tried.items() if each.seconds < math.inf]
        return sorted(timed, key=lambda candidate: self._tried[candidate].seconds)

    def _is_hopeless(self) -> bool:
        timeouts = sum(each.evidence.verdict == "timeout" for each in self._tried.values())
        return timeouts >= _TIMEOUTS_BEFORE_GIVING_UP and not self._ranking()

    def _report(
        self, level: TuneLevel, best: Candidate, landscape: list[TriedCandidate], started: float
    ) -> TuningReport:
        default, seconds = self._tried[self._candidates[0]].seconds, self._tried[best].seconds
        return TuningReport(
            level=level,
            cache=self._timer.cache,
            best=best.choice,
            best_us=seconds * 1e6,
            default_us=default * 1e6 if default < math.inf else None,
            gain=default / seconds if default < math.inf and seconds else None,
            space=len(self._candidates),
            seconds=time.monotonic() - started,
            landscape=landscape,
        )


def _as_tried(candidate: Candidate, tried: _Try) -> TriedCandidate:
    evidence = tried.evidence
    if evidence.is_past_grid:
        evidence = Evidence(Stop("unsupported", "its launch is past the device's grid"))
    return TriedCandidate(
        variant=candidate.variant,
        config=candidate.config,
        verdict=evidence.verdict,
        median_us=tried.seconds * 1e6 if tried.seconds < math.inf else None,
        finalist=tried.finalist,
        reason=evidence.reason,
    )


def _central(candidates: Sequence[Candidate]) -> Candidate:
    centre = [median(axis) for axis in zip(*(each.position for each in candidates), strict=True)]
    return min(candidates, key=lambda candidate: math.dist(candidate.position, centre))
