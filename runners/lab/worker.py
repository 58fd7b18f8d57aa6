"""A lab worker's life: it announces its devices, follows the service's orders, and drains."""

import ctypes
import logging
import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from opgauge.base.errors import BadInput, OpgaugeError, ServiceError
from opgauge.runners.lab.attempt import WorkerContext
from opgauge.runners.lab.consumer import BrokerConsumer
from opgauge.runners.lab.host_devices import HostDevices
from opgauge.runners.lab.settings import LabSettings
from opgauge.runners.lab.uplink import Uplink, at_once, read
from opgauge.wire.device import Device
from opgauge.wire.task import TaskRunner
from opgauge.wire.worker import PROTOCOL, Orders, Versioned, mismatch

log = logging.getLogger(__name__)

# Short enough to reach another replica before the devices count as offline.
_TIMEOUT = httpx.Timeout(20, connect=5)
_RETRY_SECONDS = 1.0
_SIGNAL_SECONDS = 0.1
_PR_SET_DUMPABLE = 4


class LabWorker:
    def __init__(
        self,
        http: httpx.Client,
        token: str | None,
        runner: TaskRunner,
        devices: Sequence[Device],
        settings: LabSettings,
    ) -> None:
        http.timeout = _TIMEOUT
        self._context = WorkerContext(runner, Uplink(http, token), settings)
        self._host = HostDevices(self._context, devices)
        self._consumer: BrokerConsumer | None = None
        self._is_announced = False

    def run_until_signal(self) -> None:
        """Raises BadInput, after draining, if the service refuses this worker."""
        # Kernels run as the same user, who could otherwise read the token from /proc.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())
        # The handlers take locks, so the thread that they interrupt must hold none.
        with ThreadPoolExecutor(1) as pool:
            life = pool.submit(self._run)
            # A signal may land on any thread, and its handler runs only once this one wakes.
            while not life.done():
                time.sleep(_SIGNAL_SECONDS)
            life.result()

    def _stop(self) -> None:
        if self._context.draining.is_set():
            self._context.aborting.set()
        self._context.draining.set()
        self._host.presence_changed.set()

    def _run(self) -> None:
        try:
            while not self._context.draining.is_set():
                self._host.presence_changed.wait(self._check_in())
                self._host.presence_changed.clear()
        finally:
            self._drain()

    def _check_in(self) -> float:
        """How long until the next time."""
        try:
            answer = self._context.uplink.post("presence", self._host.presence(), at_once)
        except ServiceError:
            return _RETRY_SECONDS
        self._is_announced = True
        if refusal := mismatch(worker=PROTOCOL, service=read(Versioned, answer).protocol):
            raise BadInput(refusal)
        orders = read(Orders, answer)
        self._host.serve(orders.queues)
        if (old := self._consumer) is not None:
            if old.broker_url == orders.broker_url and old.is_alive():
                return orders.repeat_s
            if not old.stop():
                return _RETRY_SECONDS
        self._consumer = BrokerConsumer(orders.broker_url, self._host)
        return orders.repeat_s

    def _drain(self) -> None:
        self._context.draining.set()
        if not self._is_announced:
            return
        log.info("stopping after the running cases; a second signal interrupts them")
        with suppress(OpgaugeError):
            self._context.uplink.post("presence", self._host.presence(), at_once)
        self._host.wait_until_idle()
        if self._consumer is not None:
            self._consumer.stop()
