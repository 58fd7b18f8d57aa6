"""What a worker keeps for one device from task to task."""

from collections import deque

from opgauge.runners.executor.handle import Executor
from opgauge.runners.session.sanitizing import Sanitizing
from opgauge.runners.timing.bench import Bench
from opgauge.wire.device import Device

_FAULTS_KEPT = 256


class DeviceSession:
    def __init__(self, device: Device, executor: Executor) -> None:
        executor.device_id = device.id
        self.device = device
        self.executor = executor
        self.sanitizing = Sanitizing(device, executor)
        self.bench = Bench()
        self.confirmed_faults: deque[object] = deque(maxlen=_FAULTS_KEPT)
        """Crashes and compile errors that were found to be no fault of this host."""

    def interrupt(self) -> None:
        for executor in (self.executor, *self.sanitizing.executors):
            executor.interrupt()

    def close(self) -> None:
        self.executor.close()
        self.sanitizing.close()
