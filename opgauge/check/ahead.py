"""Inputs and references of the next cases, worked out on idle cores while one case runs.

A small case is mostly Python, and a large one keeps every thread busy. This is for those between.
"""

from collections import deque
from concurrent.futures import Future
from functools import partial

from opgauge.base.parallel import THREADS, in_background
from opgauge.check.case_check import CaseCheck
from opgauge.check.shared import MOST_SHARED_ELEMENTS, Shared, elements_of
from opgauge.kernel.promises import Promises
from opgauge.ops.case import Case

_MOST_ELEMENTS = 4_000_000
# At about ten bytes each.
_ELEMENTS_HELD = 20_000_000
HAS_IDLE_CORES = THREADS > 2


class WorkAhead:
    """Each case that is expected must be taken, in the same order. Only for cases that are not
    timed, since this work would disturb a timing."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Case, Promises]] = deque()
        self._begun: deque[tuple[Case, Future[Shared]]] = deque()

    def expect(self, case: Case, promises: Promises) -> None:
        is_given = case.inputs or case.expected
        if MOST_SHARED_ELEMENTS < elements_of(case) <= _MOST_ELEMENTS and not is_given:
            self._waiting.append((case, promises))
            self._begin_some()

    def take(self, case: Case) -> Shared | None:
        if not (self._begun and self._begun[0][0] is case):
            return None
        _, future = self._begun.popleft()
        self._begin_some()
        # The check itself meets the same error, where it is dealt with.
        return None if future.exception() else future.result()

    def stop(self) -> None:
        self._waiting.clear()
        for future in [future for _, future in self._begun if not future.cancel()]:
            future.exception()
        self._begun.clear()

    def _begin_some(self) -> None:
        while self._waiting and sum(elements_of(case) for case, _ in self._begun) < _ELEMENTS_HELD:
            case, promises = self._waiting.popleft()
            self._begun.append((case, in_background(partial(_worked_out, case, promises))))


def _worked_out(case: Case, promises: Promises) -> Shared:
    check = CaseCheck(case, dict[str, bytes]().__getitem__, shared=(shared := Shared(is_kept=True)))
    check.hold_to(promises)
    check.work_out_reference()
    return shared
