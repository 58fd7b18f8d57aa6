"""A host's devices: which are idle, which are set aside, and which one a delivery goes to."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opgauge.base.errors import BadInput, OpgaugeError
from opgauge.runners.lab.attempt import Attempt, WorkerContext
from opgauge.runners.lab.bell import Bell
from opgauge.runners.lab.uplink import read, task_route
from opgauge.wire import worker as wire
from opgauge.wire.device import Device, can_confine
from opgauge.wire.health import DeviceHealth

log = logging.getLogger(__name__)

# After a refusal or a fault of the host. Meanwhile the task is there for a like device to take.
_REST_SECONDS = 1.0


@dataclass(frozen=True)
class Delivery:
    task_id: str
    message_id: str
    orphaned: threading.Event
    """The connection that brought it is gone, so the broker will deliver it again."""
    settle: Callable[[bool], object]
    """With False, the broker must deliver it again."""


class HostDevices:
    def __init__(self, context: WorkerContext, devices: Sequence[Device]) -> None:
        self.presence_changed = threading.Event()
        """The service should get the presence now."""
        self.takers_changed = Bell()
        self._context = context
        self._devices = list(devices)
        self._queues: Mapping[str, Sequence[str]] = {}
        self._busy: set[str] = set()
        self._health = DeviceHealth(context.runner, context.draining.is_set)
        self._resting_until: dict[str, float] = {}
        self._state = threading.Condition()

    def presence(self) -> wire.Presence:
        return wire.Presence(
            protocol=wire.PROTOCOL,
            devices=self._devices,
            custom_code=self._context.settings.allow_custom_code and can_confine(self._devices),
            unhealthy=sorted(self._health.failures),
            leaving=self._context.draining.is_set(),
        )

    def serve(self, queues: Mapping[str, Sequence[str]]) -> None:
        """By device id."""
        self._queues = queues
        self.takers_changed.ring()

    def takers(self) -> dict[str, list[Device]]:
        """By queue, the devices that could start one of its tasks now."""
        found: dict[str, list[Device]] = {}
        with self._state:
            for device in () if self._context.draining.is_set() else self._devices:
                if self._is_free(device):
                    for queue in self._queues.get(device.id, ()):
                        found.setdefault(queue, []).append(device)
        return found

    def claim(self, queue: str) -> Device | None:
        """A device for a task of that queue. Its processor is busy until `run` returns."""
        with self._state:
            for device in self.takers().get(queue, ()):
                self._busy.add(device.processor)
                return device
        return None

    def run(self, delivery: Delivery, device: Device) -> None:
        """On the caller's thread."""
        is_done = False
        try:
            is_done = self._run(delivery, device)
        except Exception as error:
            is_expected = isinstance(error, OpgaugeError)
            task_id, trace = delivery.task_id, not is_expected
            log.warning("task %s goes back to the broker: %s", task_id, error, exc_info=trace)
            self._rest(device)
            if isinstance(error, BadInput):
                # The device's queues have changed, another is to try, or the token is revoked.
                self.presence_changed.set()
        finally:
            delivery.settle(is_done)
            with self._state:
                self._busy.remove(device.processor)
                self._state.notify_all()
            self.takers_changed.ring()

    def wait_until_idle(self) -> None:
        with self._state:
            self._state.wait_for(lambda: not self._busy)

    def _is_free(self, device: Device) -> bool:
        is_rested = time.monotonic() >= self._resting_until.get(device.id, 0.0)
        is_sound = device.id not in self._health.failures
        return is_rested and is_sound and device.processor not in self._busy

    def _rest(self, device: Device) -> None:
        self._resting_until[device.id] = time.monotonic() + _REST_SECONDS

    def _run(self, delivery: Delivery, device: Device) -> bool:
        context, task_id = self._context, delivery.task_id
        started = context.uplink.post(
            task_route(task_id, "start"),
            wire.TaskStart(
                protocol=wire.PROTOCOL,
                device_id=device.id,
                nonce=secrets.token_hex(8),
                message=delivery.message_id,
            ),
            lambda: context.draining.is_set() or delivery.orphaned.is_set(),
        )
        if started == b"null":
            return True
        number = read(wire.AttemptNumber, started).attempt
        log.info("task started", extra={"task": task_id, "attempt": number, "device": device.id})
        attempt = Attempt(context, task_id, number, delivery.orphaned)
        try:
            return attempt.run(started)
        finally:
            if attempt.host_fault is not None:
                self._rest(device)
            if attempt.suspects_device and not context.draining.is_set():
                self._examine(device)

    def _examine(self, device: Device) -> None:
        if not self._health.check(device.id):
            self.presence_changed.set()
            threading.Thread(target=self._nurse, args=(device,), name="nurse", daemon=True).start()

    def _nurse(self, device: Device) -> None:
        health, draining = self._health, self._context.draining
        while not (draining.is_set() or draining.wait(health.seconds_to_check(device.id))):
            if health.check(device.id):
                self.presence_changed.set()
                self.takers_changed.ring()
                return
