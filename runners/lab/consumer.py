"""A worker's connection to the broker. Each task that it picks runs on a thread of its own."""

import logging
import select
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from opgauge.runners.lab.host_devices import Delivery, HostDevices
from opgauge.runners.lab.task_picker import Offer, TaskPicker
from opgauge.wire.delivery import BROKER_ERRORS, PATIENCE_SECONDS, broker_at

log = logging.getLogger(__name__)

# For heartbeats, and for devices that have rested. All else wakes the thread at once.
_TICK_SECONDS = 1.0
_RECONNECT_SECONDS = 1.0


class BrokerConsumer:
    """It connects again whenever the connection is lost."""

    def __init__(self, broker_url: str, host: HostDevices) -> None:
        self.broker_url = broker_url
        self._broker = broker_at(broker_url, heartbeats=True)
        self._host = host
        self._stopping = threading.Event()
        self._trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="broker", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> bool:
        """Running tasks are given back. False if it has not ended yet."""
        self._stopping.set()
        self._host.takers_changed.ring()
        self._thread.join(PATIENCE_SECONDS)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopping.is_set():
            connection, orphaned = self._broker.clone(), threading.Event()
            try:
                self._consume(connection, orphaned)
                connection.release()
            except BROKER_ERRORS as error:
                if self._trouble != repr(error):
                    log.warning("the broker at %s: %r; trying again", connection.as_uri(), error)
                self._trouble = repr(error)
            finally:
                orphaned.set()
                connection.collect(socket_timeout=0)
            self._stopping.wait(_RECONNECT_SECONDS)

    def _consume(self, connection: Any, orphaned: threading.Event) -> None:
        connection.connect()
        picker = TaskPicker(connection, self._host.takers)
        log.info("connected to the broker at %s", connection.as_uri())
        self._trouble = None
        # A connection serves one thread, so the tasks' threads leave their answers here.
        ended: deque[tuple[Offer, bool]] = deque()
        while True:
            is_last = self._stopping.is_set()
            while ended:
                offer, is_done = ended.popleft()
                picker.settle(offer, is_done=is_done)
            if is_last:
                return
            if picked := picker.pick():
                self._start(picked, orphaned, ended)
            else:
                self._wait(connection)
            connection.heartbeat_check()

    def _start(
        self, offer: Offer, orphaned: threading.Event, ended: deque[tuple[Offer, bool]]
    ) -> None:
        ticket = offer.ticket
        delivery = Delivery(
            ticket.task_id, ticket.message_id, orphaned, lambda done: ended.append((offer, done))
        )
        if device := self._host.claim(offer.queue):
            threading.Thread(target=self._host.run, args=(delivery, device), daemon=True).start()
        else:
            delivery.settle(False)

    def _wait(self, connection: Any) -> None:
        """Until the broker says something, or a device has become free."""
        bell, socket = self._host.takers_changed, connection.connection.sock
        # TLS may hold what it has read already, of which the socket no longer tells.
        if not (connection.ssl and socket.pending()):
            poll = select.poll()
            for source in (bell, socket):
                poll.register(source, select.POLLIN)
            poll.poll(_TICK_SECONDS * 1000)
        bell.clear()
        with suppress(TimeoutError):
            connection.drain_events(timeout=0)
