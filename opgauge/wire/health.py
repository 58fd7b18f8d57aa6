"""Which devices are set aside, whichever way tasks are dispatched."""

import logging
import time
from collections.abc import Callable

from opgauge.wire.task import TaskRunner

log = logging.getLogger(__name__)

FIRST_RECHECK_SECONDS = 2.0
_LONGEST_RECHECK_SECONDS = 120.0


class DeviceHealth:
    """A crash or a hang may wedge a device, which must not fail the cases after it. So it takes no
    task until it passes the runner's check, which is made again at growing intervals."""

    def __init__(self, runner: TaskRunner, is_stopping: Callable[[], bool]) -> None:
        self.failures: dict[str, int] = {}
        """The devices that are set aside, each with how often it has failed the check."""
        self.suspects: dict[str, float] = {}
        """When each device that is in doubt is next to be checked, by the monotonic clock."""
        self._runner = runner
        self._is_stopping = is_stopping

    def suspect(self, device_id: str) -> None:
        self.suspects[device_id] = 0.0

    def seconds_to_check(self, device_id: str) -> float:
        return max(self.suspects[device_id] - time.monotonic(), 0.0)

    def check(self, device_id: str) -> bool:
        if self._passes(device_id):
            self.suspects.pop(device_id, None)
            if self.failures.pop(device_id, 0):
                log.info("device %s passes its health check again", device_id)
            return True
        # A check that was interrupted says nothing.
        if not self._is_stopping():
            if not (earlier := self.failures.get(device_id, 0)):
                log.warning("device %s failed its health check, and is set aside", device_id)
            pause_s = min(FIRST_RECHECK_SECONDS * 2 ** min(earlier, 10), _LONGEST_RECHECK_SECONDS)
            self.suspects[device_id] = time.monotonic() + pause_s
            self.failures[device_id] = earlier + 1
        return False

    def _passes(self, device_id: str) -> bool:
        try:
            return self._runner.is_healthy(device_id)
        except Exception:
            log.exception("the health check of device %s broke", device_id)
            return False
