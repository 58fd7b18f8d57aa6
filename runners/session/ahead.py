"""Inputs and references of the next cases, worked out on idle cores while one case runs.

A small case is mostly Python, and a large one keeps every thread busy. This is for those between.
It takes processes, since threads would stall the running case at each of their calls to NumPy.
"""

import pickle
import subprocess
import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, cast

from opgauge.base.limits import MIB
from opgauge.base.parallel import THREADS
from opgauge.check.shared import MOST_SMALL_ELEMENTS, Shared, elements_of
from opgauge.kernel.promises import Promises
from opgauge.ops.case import Case
from opgauge.runners.executor.assistants import Assistants

_MOST_ELEMENTS = 4_000_000
# At about ten bytes each.
_ELEMENTS_HELD = 40_000_000
# Fewer are done before a process has started.
_FEWEST_CASES = 8
_PROCESSES = THREADS // 2 if THREADS > 2 else 0


class Calculator:
    """A process that answers one case at a time, and ends with its input."""

    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "opgauge.check.calculator"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=MIB,
            start_new_session=True,
        )

    def work_out(self, case: Case, promises: Promises) -> Shared | None:
        requests, replies = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        pickle.dump((case.brief(), promises), requests)
        requests.flush()
        shared: Shared | None = pickle.load(replies)
        return shared

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._child:
            self.kill()


class WorkAhead:
    """Each case that is expected must be taken, in the same order. Only for cases that are not
    timed, since this work would disturb a timing."""

    def __init__(self, calculators: Assistants[Calculator]) -> None:
        self._calculators = calculators
        self._threads = ThreadPoolExecutor(max(_PROCESSES, 1))
        self._busy: set[Calculator] = set()
        self._is_stopped = False
        self._expected = 0
        self._waiting: deque[tuple[Case, Promises]] = deque()
        self._begun: deque[tuple[Case, Future[Shared | None]]] = deque()

    def expect(self, case: Case, promises: Promises) -> None:
        is_given = case.inputs or case.expected
        if (
            _PROCESSES
            and MOST_SMALL_ELEMENTS < elements_of(case) <= _MOST_ELEMENTS
            and not is_given
        ):
            self._waiting.append((case, promises))
            self._expected += 1
            self._begin_some()

    def take(self, case: Case) -> Shared | None:
        """Never waits. Without an answer the check does the work, and meets any error itself."""
        if self._waiting and self._waiting[0][0] is case:
            self._waiting.popleft()
        if not (self._begun and self._begun[0][0] is case):
            return None
        _, future = self._begun.popleft()
        self._begin_some()
        is_answered = not future.cancel() and future.done() and not future.exception()
        return future.result() if is_answered else None

    def stop(self) -> None:
        self._is_stopped = True
        for calculator in self._busy.copy():
            calculator.kill()
        self._threads.shutdown(cancel_futures=True)

    def _begin_some(self) -> None:
        while (
            self._waiting
            and self._expected >= _FEWEST_CASES
            and sum(elements_of(case) for case, _ in self._begun) < _ELEMENTS_HELD
        ):
            case, promises = self._waiting.popleft()
            self._begun.append((case, self._threads.submit(self._work_out, case, promises)))

    def _work_out(self, case: Case, promises: Promises) -> Shared | None:
        with self._calculators.lent(1) as (calculator,):
            self._busy.add(calculator)
            try:
                return None if self._is_stopped else calculator.work_out(case, promises)
            finally:
                self._busy.remove(calculator)
