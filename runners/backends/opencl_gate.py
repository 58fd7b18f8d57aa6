"""Holds a queue back while it is filled, so that the device never waits for Python."""

import threading
from typing import Any

import pyopencl as cl


class Gate:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._event: Any = None
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._event is None

    def close(self) -> list[Any] | None:
        """What the next command must wait for, unless an earlier one does."""
        with self._lock:
            if self._event is not None:
                return None
            self._event = cl.UserEvent(self._context)
            return [self._event]

    def open(self) -> None:
        """From any thread."""
        with self._lock:
            if self._event is not None:
                self._event.set_status(cl.command_execution_status.COMPLETE)
                self._event = None
