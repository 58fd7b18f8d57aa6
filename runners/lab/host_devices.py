"""A host's devices: which are idle, which are set aside, and which one a delivery goes to."""

import logging
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgauge.base.errors import BadInput, OpgaugeError
from opgauge.runners.lab.attempt import Attempt, WorkerContext
from opgauge.runners.lab.uplink import read, task_route
from opgauge.wire import worker as wire
from opgauge.wire.device import Device, can_confine

log = logging.getLogger(__name__)

# After a refusal or a fault of the host. Meanwhile the task is there for a like device to take.
_REST_SECONDS = 1.0
_FIRST_RECHECK_SECONDS = 2.0
_LONGEST_RECHECK_SECONDS = 120.0


@dataclass(frozen=True)
class Delivery:
    task_id: str
    message_id: str
    orphaned: threading.Event
    """The connection that brought it is gone, so the broker will deliver it again."""


class HostDevices:
    def __init__(self, context: WorkerContext, devices: Sequence[Device]) -> None:
        self.presence_changed = threading.Event()
        """The service should get the presence now."""
        self._context = context
        self._devices = list(devices)
        self._queues: Mapping[str, Sequence[str]] = {}
        self._busy: set[str] = set()
        self._set_aside: set[str] = set()
        self._resting_until: dict[str, float] = {}
        self._state = threading.Condition()

    def presence(self) -> wire.Presence:
        return wire.Presence(
            devices=self._devices,
            custom_code=self._context.settings.allow_custom_code and can_confine(self._devices),
            unhealthy=sorted(self._set_aside),
            leaving=self._context.draining.is_set(),
        )

    def serve(self, queues: Mapping[str, Sequence[str]]) -> None:
        """By device id."""
        self._queues = queues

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

    def run(self, delivery: Delivery, device: Device) -> bool:
        """On the caller's thread. False: the broker must deliver it again."""
        try:
            return self._run(delivery, device)
        except OpgaugeError as error:
            log.warning("task %s goes back to the broker: %s", delivery.task_id, error)
            if isinstance(error, BadInput):
                # The device's queues have changed, another is to try, or the token is revoked.
                self.presence_changed.set()
                self._rest(device)
            return False
        finally:
            with self._state:
                self._busy.remove(device.processor)
                self._state.notify_all()

    def wait_until_idle(self) -> None:
        with self._state:
            self._state.wait_for(lambda: not self._busy)

    def _is_free(self, device: Device) -> bool:
        is_rested = time.monotonic() >= self._resting_until.get(device.id, 0.0)
        return is_rested and device.processor not in self._busy and device.id not in self._set_aside

    def _rest(self, device: Device) -> None:
        self._resting_until[device.id] = time.monotonic() + _REST_SECONDS

    def _run(self, delivery: Delivery, device: Device) -> bool:
        context, task_id = self._context, delivery.task_id
        started = context.uplink.post(
            task_route(task_id, "start"),
            wire.TaskStart(
                device_id=device.id, nonce=secrets.token_hex(8), message=delivery.message_id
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
        if not self._is_healthy(device):
            log.warning("device %s failed its health check, and is set aside", device.id)
            self._set_aside.add(device.id)
            self.presence_changed.set()
            threading.Thread(target=self._nurse, args=(device,), name="nurse", daemon=True).start()

    def _nurse(self, device: Device) -> None:
        pause_s = _FIRST_RECHECK_SECONDS
        while not self._context.draining.wait(pause_s):
            if self._is_healthy(device):
                log.info("device %s passes its health check again", device.id)
                self._set_aside.remove(device.id)
                self.presence_changed.set()
                return
            pause_s = min(2 * pause_s, _LONGEST_RECHECK_SECONDS)

    def _is_healthy(self, device: Device) -> bool:
        try:
            return self._context.runner.is_healthy(device.id)
        except Exception:
            log.exception("the health check of device %s broke", device.id)
            return False
