"""A lab's dispatcher: it moves tasks from the store's outbox to the broker's queues."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings
from opgauge.service.store import queue
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.wire.delivery import (
    BROKER_ERRORS,
    PATIENCE_SECONDS,
    broker_at,
    ensure_queue,
    has_queue,
    message_for,
)

log = logging.getLogger(__name__)

MARKER_QUEUE = "opgauge.marker"
"""Always empty. A broker that lacks it is new, or has lost its disk, and so holds no task."""

# For what a dead replica or an outage left in the outbox. New tasks wake the publisher.
_POLL_SECONDS = 1.0


class BrokerDispatcher(Dispatcher):
    def __init__(self, db: Database, settings: Settings) -> None:
        super().__init__(db)
        assert settings.broker is not None
        if settings.worker_broker is not None:
            # A bad one is refused here, rather than by every worker.
            broker_at(settings.worker_broker)
        self._unopened = broker_at(settings.broker)
        self._connection: Any = None
        self._has_unblocked = False
        self._publisher = Periodic("publisher", self._publish, _POLL_SECONDS)

    def start(self) -> None:
        self._publisher.start()

    def wake(self) -> None:
        self._publisher.wake()

    def stop(self) -> None:
        if self._publisher.stop(PATIENCE_SECONDS) and self._connection is not None:
            with suppress(*BROKER_ERRORS):
                self._connection.release()

    def _publish(self) -> None:
        try:
            if self._connection is None:
                self._connection = self._unopened.clone()
                self._connection.connect()
                self._has_unblocked = False
            self._refill_if_empty(self._connection.default_channel)
            if queue.publish(self.db, self._send):
                self.wake()
            if not self._has_unblocked:
                queue.block(self.db, None)
                self._has_unblocked = True
        except BROKER_ERRORS as error:
            self._connection.collect(socket_timeout=0)
            self._connection = None
            queue.block(self.db, "the service cannot reach the broker, which delivers its tasks")
            raise Unavailable(f"the broker at {self._unopened.as_uri()}: {error!r}") from error

    def _refill_if_empty(self, channel: Any) -> None:
        if not has_queue(channel, MARKER_QUEUE):
            if count := queue.unpublish(self.db):
                log.warning("the broker is new, so %d tasks are published again", count)
            ensure_queue(channel, MARKER_QUEUE)

    def _send(self, messages: Sequence[queue.Message]) -> None:
        """Returns once the broker has confirmed that it has them all on disk."""
        channel = self._connection.default_channel
        # Each time: the broker would confirm and drop a message for a deleted queue.
        for name in {message.queue for message in messages}:
            ensure_queue(channel, name)
        for message in messages:
            channel.basic_publish(
                message_for(message.task_id, message.priority, now().timestamp()),
                routing_key=message.queue,
                confirm_timeout=PATIENCE_SECONDS,
            )
