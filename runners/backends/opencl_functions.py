"""Runs Python functions on an OpenCL queue, and times the commands that they enqueue.

The calls of a batch are made behind a closed gate. Whenever a function waits for the device, the
gate opens, and closes again afterwards. The time is the sum of these stretches by the device's
clock, so it has none of Python's. To see the commands and the waits, pyopencl's calls are wrapped.
"""

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

import pyopencl as cl

from opgauge.base.errors import Unsupported
from opgauge.runners.backends import base, opencl_groups
from opgauge.runners.backends.opencl_gate import Gate
from opgauge.runners.backends.python_function import Call, Function, Sources

# A function that enqueues nothing for this long may be waiting in a way that cannot be seen.
_STALL_SECONDS = 0.2
_CLOCKS_DIFFER = 1.05
_MAY_BLOCK = re.compile(r"_(read|write|map|memcpy|wait_for)(_|$)")

_marker = cl._cl._enqueue_marker_with_wait_list
_barrier = cl._cl._enqueue_barrier_with_wait_list
_finish = cl.CommandQueue.finish
_running: "Timeline | None" = None
_use_libraries: set[Sources] = set()
"""Those that took a queue's handle, with which a C library enqueues unseen."""


@dataclass
class Calls(base.Batch):
    function: Function
    calls: list[Call]

    def release(self) -> None:
        self.calls.clear()


@dataclass
class _Stretch:
    opening: Any
    commands: list[Any] = field(default_factory=list)
    side_queues: list[Any] = field(default_factory=list)
    """Kept until the end, since a driver may wait for a queue when it is released."""
    closing: Any = None
    """Set where the events of the commands do not tell the whole time."""

    def seconds(self) -> float:
        if self.closing is not None:
            return float(self.closing.profile.end - self.opening.profile.end) * 1e-9
        if not self.commands:
            return 0.0
        return float(self.commands[-1].profile.end - self.commands[0].profile.start) * 1e-9


class Timeline:
    """What one batch has enqueued."""

    def __init__(self, queue: Any, gate: Gate, batch: Calls) -> None:
        self._queue, self._gate, self._batch = queue, gate, batch
        self.sources = batch.function.sources
        self._stretches: list[_Stretch] = []
        self._forked: list[Any] = []
        self._joined: Any = None
        """The event that a side queue must wait for, so that no run overlaps the one before."""
        self._progress = 0

    def send(self) -> None:
        global _running
        with self.sources.in_use(), self._ending_stalls():
            self._begin()
            _running = self
            try:
                for call in self._batch.calls:
                    self._resume()
                    call()
                    self._join()
            finally:
                _running = None
                self._end()

    def seconds(self) -> float:
        """Once the queue has finished. NaN where the driver has stamped events behind the closed
        gate, as NVIDIA's may, so that they include Python's time."""
        seconds = sum(stretch.seconds() for stretch in self._stretches)
        return seconds if seconds <= _CLOCKS_DIFFER * self._gate.open_seconds() else math.nan

    def enqueue(self, queue: Any, command: Callable[[], Any], blocks: bool) -> Any:
        if queue != self._queue and queue.context != self._queue.context:
            raise Unsupported(
                "the function enqueues work in another OpenCL context, where it cannot be timed; "
                "use the context of the queue that it is given"
            )
        if not blocks:
            self._resume()
            return self._enqueue(queue, command)
        self._end()
        self._begin()
        self._gate.open()
        try:
            return self._enqueue(queue, command)
        finally:
            self._resume()

    def wait(self, wait: Callable[[], Any]) -> Any:
        self._end()
        self._gate.open()
        try:
            return wait()
        finally:
            self._begin()

    def _enqueue(self, queue: Any, command: Callable[[], Any]) -> Any:
        stretch = self._stretches[-1]
        if queue != self._queue and queue not in self._forked:
            _barrier(queue, [self._joined])
            self._queue.flush()
            self._forked.append(queue)
            stretch.side_queues.append(queue)
        result = command()
        # A mapping comes with its event.
        parts = result if isinstance(result, tuple) else (result,)
        stretch.commands += [part for part in parts if isinstance(part, cl.Event)]
        return result

    def _begin(self) -> None:
        # The function may have waited for only a part of the stretch before.
        if self._gate.is_open:
            _finish(self._queue)
        self._joined = _marker(self._queue, self._gate.close())
        self._stretches.append(_Stretch(self._joined))

    def _end(self) -> None:
        self._progress += 1
        self._join()
        if self._stretches[-1].side_queues or self.sources in _use_libraries:
            self._stretches[-1].closing = _marker(self._queue, None)

    def _resume(self) -> None:
        self._progress += 1
        if self._gate.is_open:
            self._end()
            self._begin()

    def _join(self) -> None:
        if self._forked:
            ends = [_marker(queue, None) for queue in self._forked]
            while self._forked:
                self._forked.pop().flush()
            _barrier(self._queue, ends)
            self._joined = _marker(self._queue, None)

    @contextmanager
    def _ending_stalls(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            seen = self._progress
            while not done.wait(_STALL_SECONDS):
                if seen == self._progress:
                    self._gate.open()
                seen = self._progress

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


@cache
def watch_pyopencl() -> None:
    """Before a function's module is imported, since it may take these by name."""
    for name, native in list(vars(cl._cl).items()):
        if name.lstrip("_").startswith("enqueue_") or name == "wait_for_events":
            command = _launching(native) if name == "enqueue_nd_range_kernel" else native
            watched = _waiting(native) if name == "wait_for_events" else _enqueueing(command, name)
            for module in (cl._cl, cl):
                if getattr(module, name, None) is native:
                    setattr(module, name, watched)
    event: Any = cl.Event
    queue: Any = cl.CommandQueue
    event.wait, queue.finish = _waiting(event.wait), _waiting(queue.finish)
    handle = queue.int_ptr

    def int_ptr(self: Any) -> Any:
        if _running:
            _use_libraries.add(_running.sources)
        return handle.__get__(self)

    queue.int_ptr = property(int_ptr)


def _launching(native: Any) -> Any:
    """A group that is too large for the device is no bug of the function's."""

    @wraps(native)
    def launch(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        *values: Any,
        **keywords: Any,
    ) -> Any:
        try:
            return native(queue, kernel, global_work_size, local_work_size, *values, **keywords)
        except cl.Error as error:
            threads = math.prod(local_work_size or ())
            if _running and opencl_groups.was_too_large(error, threads, kernel, queue.device):
                # Not GroupTooLarge, which rules out other candidates by their planned groups.
                raise Unsupported(
                    f"{kernel.function_name} cannot have {threads} threads a group on this device"
                ) from None
            raise

    return launch


def _enqueueing(native: Any, name: str) -> Any:
    may_block = bool(_MAY_BLOCK.search(name))

    @wraps(native)
    def watched(queue: Any, *values: Any, **keywords: Any) -> Any:
        if _running is None or not isinstance(queue, cl.CommandQueue):
            return native(queue, *values, **keywords)
        blocks = may_block and keywords.get("is_blocking", True)
        return _running.enqueue(queue, lambda: native(queue, *values, **keywords), blocks)

    return watched


def _waiting(native: Any) -> Any:
    @wraps(native)
    def watched(*values: Any, **keywords: Any) -> Any:
        if _running is None:
            return native(*values, **keywords)
        return _running.wait(lambda: native(*values, **keywords))

    return watched
