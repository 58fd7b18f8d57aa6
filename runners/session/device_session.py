"""What a worker keeps for one device from task to task."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.sandbox import Sandbox
from opgauge.runners.session.sanitizing import Sanitizing
from opgauge.runners.timing.bench import Bench
from opgauge.runners.timing.roofline import Rooflines
from opgauge.wire.device import Device

_FAULTS_KEPT = 256


class DeviceSession:
    def __init__(self, device: Device, executor: Executor) -> None:
        executor.device_id = device.id
        self.device = device
        self.executor = executor
        self.sanitizing = Sanitizing(device, executor)
        self.bench = Bench()
        self.rooflines = Rooflines()
        self.confirmed_faults: deque[object] = deque(maxlen=_FAULTS_KEPT)
        """Crashes and compile errors that were found to be no fault of this host."""
        self._sandbox: Sandbox | None = None
        self._sandboxed: DeviceSession | None = None

    @contextmanager
    def sandboxed(self, job_id: str) -> Iterator["DeviceSession"]:
        """A session for one task. Its processes end with the task, and what they have compiled is
        kept until another job comes, unless the disk is short of room."""
        if self._sandbox is None or self._sandboxed is None or self._sandbox.job_id != job_id:
            self._remove_sandbox()
            self._sandbox = Sandbox(job_id, self.executor.settings)
            self._sandboxed = DeviceSession(self.device, self.executor.within(self._sandbox))
            self._sandboxed.bench = copy(self.bench)
        session = self._sandboxed
        try:
            yield session
        finally:
            session.close()
            if not self._sandbox.leaves_room():
                self._remove_sandbox()

    def interrupt(self) -> None:
        for executor in (self.executor, *self.sanitizing.executors):
            executor.interrupt()
        if (sandboxed := self._sandboxed) is not None:
            sandboxed.interrupt()

    def close(self) -> None:
        self.executor.close()
        self.sanitizing.close()
        self._remove_sandbox()

    def _remove_sandbox(self) -> None:
        if self._sandbox is not None:
            self._sandbox.remove()
        self._sandbox = self._sandboxed = None
