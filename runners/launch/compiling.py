"""Many plans' programs, compiled side by side before the first of them runs."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from opgauge.base.errors import HostFault
from opgauge.kernel.plan import Plan
from opgauge.runners.executor.handle import Executor, Interrupted
from opgauge.runners.launch.evidence import FAULTS

_PLANS_FOR_EACH = 3
# By then, programs that are in the driver's cache have been loaded.
_HEAD_START_SECONDS = 0.25


def begin_compiling(executor: Executor, plans: Sequence[Plan]) -> None:
    """Returns at once. `compile_ahead` must follow before anything runs."""
    if len(plans) > 1:
        with suppress(*FAULTS):
            executor.call("begin_compiling", plans, timeout_s=executor.settings.compile_timeout_s)


def compile_ahead(executor: Executor, plans: Sequence[Plan]) -> None:
    """What goes wrong is met again by the plan that caused it."""
    if len(plans) < 2:
        return
    with suppress(*FAULTS):
        most, places = executor.call("help_wanted", plans)
        with _assisted(executor, most, [plans[place] for place in places]):
            _compile(executor, plans)
    executor.take_output()


def _compile(executor: Executor, plans: Sequence[Plan]) -> None:
    executor.call("compile", plans, timeout_s=executor.settings.compile_timeout_s)


@contextmanager
def _assisted(executor: Executor, most: int, plans: list[Plan]) -> Iterator[None]:
    """Some drivers compile one program at a time in a process, and keep the results on disk. While
    the executor works from the first plan on, other processes fill that cache from the last."""
    if not (count := min(len(plans) // _PLANS_FOR_EACH, most)):
        yield
        return
    is_over = threading.Event()

    def assist(assistant: Executor) -> None:
        with suppress(IndexError, Interrupted, HostFault, OSError, *FAULTS):
            while not is_over.wait(0 if assistant.calls else _HEAD_START_SECONDS):
                _compile(assistant, [plans.pop()])

    with executor.assistants.lent(count) as assistants, ThreadPoolExecutor(count) as threads:
        threads.map(assist, assistants)
        try:
            yield
        except BaseException:
            for assistant in assistants:
                assistant.interrupt()
            raise
        finally:
            is_over.set()
