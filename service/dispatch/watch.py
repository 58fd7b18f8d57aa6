"""Wakes the requests that wait for a job to end."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class JobWatch:
    """Knows only of this process, so a waiter also looks at the database now and then."""

    def __init__(self) -> None:
        self.closing = False
        self._lock = threading.Lock()
        self._waiters: dict[asyncio.Event, tuple[str, asyncio.AbstractEventLoop]] = {}

    @contextmanager
    def watching(self, job_id: str) -> Iterator[asyncio.Event]:
        ended = asyncio.Event()
        with self._lock:
            self._waiters[ended] = (job_id, asyncio.get_running_loop())
        try:
            yield ended
        finally:
            with self._lock:
                del self._waiters[ended]

    def job_ended(self, job_id: str) -> None:
        self._wake(job_id)

    def close(self) -> None:
        """Let every waiter answer now, since the service is stopping."""
        self.closing = True
        self._wake(None)

    def _wake(self, job_id: str | None) -> None:
        with self._lock:
            for ended, (watched, loop) in self._waiters.items():
                if job_id in (None, watched):
                    loop.call_soon_threadsafe(ended.set)
