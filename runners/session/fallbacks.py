"""Which candidates to try, where only the back end can tell that the default does not fit."""

import math
from collections import Counter
from collections.abc import Iterator

from opgauge.kernel.plan import GroupTooLarge, PastGridLimit, Plan
from opgauge.kernel.planner import Candidate, Planner
from opgauge.runners.launch.evidence import Evidence

# Each try may cost a compile. What a device lacks, it mostly lacks for all of a variant.
_MOST_TRIES = 32
_MOST_FOR_A_VARIANT = 8


class Fallbacks:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._tried: set[Candidate] = set()
        self._unsupported: Counter[str] = Counter()
        self._too_large: list[tuple[str, list[int]]] = []

    def note_refusal(self, candidate: Candidate, plan: Plan, evidence: Evidence) -> None:
        self._tried.add(candidate)
        if evidence.refusal is GroupTooLarge:
            self._too_large.append((candidate.variant, _threads(plan)))
        elif evidence.refusal is not PastGridLimit:
            self._unsupported[candidate.variant] += 1

    def __iter__(self) -> Iterator[tuple[Candidate, Plan]]:
        """In the planner's order, without those that the refusals so far rule out."""
        for candidate in self._planner.candidates():
            if len(self._tried) >= _MOST_TRIES:
                return
            is_spent = self._unsupported[candidate.variant] >= _MOST_FOR_A_VARIANT
            if not (is_spent or candidate in self._tried):
                plan = self._planner.plan(candidate)
                if not self._is_too_large(candidate.variant, _threads(plan)):
                    yield candidate, plan

    def _is_too_large(self, variant: str, threads: list[int]) -> bool:
        return any(
            name == variant and len(refused) == len(threads) and _covers(threads, refused)
            for name, refused in self._too_large
        )


def _covers(threads: list[int], refused: list[int]) -> bool:
    return all(own >= other for own, other in zip(threads, refused, strict=True))


def _threads(plan: Plan) -> list[int]:
    return [math.prod(step.grid.local or ()) for step in plan.steps]
