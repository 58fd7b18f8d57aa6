"""What a worker keeps for one device from task to task."""

import math

from opgauge.runners.executor.handle import Executor
from opgauge.runners.session import sanitizers
from opgauge.runners.session.loaded_case import with_problems
from opgauge.runners.session.sanitizing import Sanitizing
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome


class DeviceSession:
    def __init__(self, device: Device, executor: Executor) -> None:
        executor.device_id = device.id
        self.device = device
        self.executor = executor
        self.sanitizing = Sanitizing(device, executor)
        self.best_canary = math.inf
        """The canary's seconds when the device was at its fastest."""

    def validated(self, outcome: Outcome) -> Outcome:
        """Where every case runs under the validation layer, its messages are in the log."""
        if self.device.backend != "vulkan" or not self.executor.settings.vulkan_validation:
            return outcome
        return with_problems(outcome, sanitizers.read_validation(outcome.log or ""))

    def interrupt(self) -> None:
        for executor in (self.executor, *self.sanitizing.executors):
            executor.interrupt()

    def close(self) -> None:
        self.executor.close()
        self.sanitizing.close()
