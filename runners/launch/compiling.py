"""Many plans' programs, compiled side by side.

Some drivers compile one program at a time in a process, and keep the results on disk. There, other
processes fill that cache. The executor itself never compiles while it runs a kernel, or a
compiler's crash would be taken for the kernel's.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from opgauge.base.errors import HostFault
from opgauge.kernel.plan import Plan
from opgauge.runners.executor.handle import Executor, Interrupted
from opgauge.runners.launch.evidence import FAULTS

_PLANS_FOR_EACH = 3


def begin_compiling(executor: Executor, plans: Sequence[Plan]) -> None:
    """Returns at once. `compiling` or `compile_ahead` must follow before anything runs."""
    if len(plans) > 1:
        with suppress(*FAULTS):
            executor.call("begin_compiling", plans, timeout_s=executor.settings.compile_timeout_s)


def compile_ahead(executor: Executor, plans: Sequence[Plan]) -> None:
    """Nothing is still compiling on return. What goes wrong is met again by its own plan."""
    with compiling(executor, plans) as left, suppress(*FAULTS):
        if left:
            # The assistants come from the other end.
            _compile(executor, left[::-1])
    executor.take_output()


@contextmanager
def compiling(executor: Executor, plans: Sequence[Plan]) -> Iterator[list[Plan]]:
    """Gives the plans that are not ready, which assistants work through meanwhile."""
    most, places = 0, []
    if len(plans) > 1:
        with suppress(*FAULTS):
            patience = executor.settings.compile_timeout_s
            most, places = executor.call("compile_or_leave", plans, timeout_s=patience)
        executor.take_output()
    left = [plans[place] for place in places]
    with _assisted(executor, min(len(left) // _PLANS_FOR_EACH, most), deque(left)):
        yield left


def _compile(executor: Executor, plans: Sequence[Plan]) -> None:
    executor.call("compile", plans, timeout_s=executor.settings.compile_timeout_s)


@contextmanager
def _assisted(executor: Executor, count: int, plans: deque[Plan]) -> Iterator[None]:
    if not count:
        yield
        return

    def assist(assistant: Executor) -> None:
        with suppress(IndexError, Interrupted, HostFault, OSError, *FAULTS):
            while True:
                _compile(assistant, [plans.popleft()])

    with executor.assistants.lent(count) as assistants, ThreadPoolExecutor(count) as threads:
        threads.map(assist, assistants)
        try:
            yield
        except BaseException:
            for assistant in assistants:
                assistant.interrupt()
            raise
        finally:
            plans.clear()
