"""Inputs and references of a timed task, worked out while its programs compile.

That is the one long wait of such a task in which no timing can be disturbed.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from opgauge.check.case_check import work_out
from opgauge.check.further_runs import further_cases
from opgauge.check.shared import SharedFor
from opgauge.kernel.promises import Promises
from opgauge.wire.task import TaskCase


@contextmanager
def working_out(wanted: Sequence[tuple[TaskCase, Promises]], kept: SharedFor) -> Iterator[None]:
    """As many as there is time for, of those that `kept` has room for. No work outlasts this."""
    is_over = threading.Event()

    def work() -> None:
        for item, promises in wanted:
            if item.case.inputs or item.case.expected:
                continue
            # The check does what is missing, and meets any error itself.
            with suppress(Exception):
                further = ((each, 0) for each in further_cases(item.case, item.is_own))
                for case, generation in ((item.case, 0), (item.case, 1), *further):
                    if is_over.is_set():
                        return
                    if (shared := kept(case, generation)).is_kept:
                        work_out(case, generation, promises, shared)

    (thread := threading.Thread(target=work, name="working out", daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
