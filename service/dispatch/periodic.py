"""Background work."""

import logging
import threading
from collections.abc import Callable

from opgauge.service.errors import Unavailable

log = logging.getLogger(__name__)


class Periodic:
    """A thread that calls `work` at the start, when woken, and at least once in each period."""

    def __init__(self, name: str, work: Callable[[], object], period_s: float) -> None:
        self._work = work
        self._period_s = period_s
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, timeout_s: float | None = None) -> bool:
        """Let the current round end. False if it is still going after `timeout_s`."""
        self._stopping = True
        self._woken.set()
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _repeat(self) -> None:
        outage = False
        while not self._stopping:
            try:
                self._work()
                outage = False
            except Unavailable as error:
                if not outage:
                    log.warning("%s waits: %s", self._thread.name, error)
                outage = True
            except Exception:
                log.exception("%s failed, and will try again", self._thread.name)
            self._woken.wait(self._period_s)
            self._woken.clear()
