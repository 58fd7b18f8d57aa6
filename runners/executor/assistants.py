"""Spare processes, which last while they are often wanted."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

# Longer than the tasks that the other devices of a processor run in between.
_IDLE_SECONDS = 10.0


class Closable(Protocol):
    def close(self) -> None: ...


Assistant = TypeVar("Assistant", bound=Closable)


class Assistants(Generic[Assistant]):
    def __init__(self, new: Callable[[], Assistant]) -> None:
        self._new = new
        self._idle: list[Assistant] = []
        self._lock = threading.Lock()
        self._dismissal: threading.Timer | None = None

    @contextmanager
    def lent(self, count: int) -> Iterator[list[Assistant]]:
        """After an error they are not kept."""
        with self._lock:
            own = [self._idle.pop() if self._idle else self._new() for _ in range(count)]
        try:
            yield own
        except BaseException:
            for assistant in own:
                assistant.close()
            raise
        with self._lock:
            self._idle += own
            if self._dismissal:
                self._dismissal.cancel()
            self._dismissal = threading.Timer(_IDLE_SECONDS, self.close)
            self._dismissal.daemon = True
            self._dismissal.start()

    def close(self) -> None:
        with self._lock:
            if self._dismissal:
                self._dismissal.cancel()
            while self._idle:
                self._idle.pop().close()
