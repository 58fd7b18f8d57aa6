"""Holds a queue back while it is filled, so that the device never waits for Python."""

import threading
import time
from typing import Any

import pyopencl as cl


class Gate:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._event: Any = None
        self._spent: list[Any] = []
        """A driver's own thread may still be using them."""
        self._lock = threading.Lock()
        self._opened = time.perf_counter()
        self._earlier_seconds = 0.0

    @property
    def is_open(self) -> bool:
        return self._event is None

    def open_seconds(self) -> float:
        """How long it has been open in all, which is the most that the device can have worked."""
        return self._earlier_seconds + self.is_open * (time.perf_counter() - self._opened)

    def close(self) -> list[Any] | None:
        """What the next command must wait for, unless an earlier one does."""
        with self._lock:
            if self._event is not None:
                return None
            self._earlier_seconds = self.open_seconds()
            self._event = cl.UserEvent(self._context)
            return [self._event]

    def open(self) -> None:
        """From any thread."""
        with self._lock:
            if self._event is not None:
                self._opened = time.perf_counter()
                self._event.set_status(cl.command_execution_status.COMPLETE)
                self._spent.append(self._event)
                self._event = None
