"""A lab's dispatcher: it moves tasks from the store's outbox to the broker's queues."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opgauge.wire.delivery import (
    BROKER_ERRORS,
    PATIENCE_SECONDS,
    PUBLISHED_AT,
    RUN_TASK,
    celery_app,
)

# isort: split
from amqp.exceptions import NotFound

from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings
from opgauge.service.store import queue
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database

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
            celery_app(settings.worker_broker)
        self._app = celery_app(settings.broker)
        self._unopened = self._app.connection_for_write(
            settings.broker, transport_options={"read_timeout": PATIENCE_SECONDS}
        )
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
        try:
            channel.queue_declare(MARKER_QUEUE, passive=True)
        except NotFound:
            if count := queue.unpublish(self.db):
                log.warning("the broker is new, so %d tasks are published again", count)
            channel.queue_declare(MARKER_QUEUE, durable=True, auto_delete=False)

    def _send(self, messages: Sequence[queue.Message]) -> None:
        """Returns once the broker has confirmed that it has them all on disk."""
        producer = self._app.amqp.Producer(self._connection, auto_declare=False)
        # Each time: the broker would confirm and drop a message for a deleted queue.
        for name in {message.queue for message in messages}:
            self._app.amqp.queues[name](producer.channel).declare()
        for message in messages:
            self._app.send_task(
                RUN_TASK,
                [message.task_id],
                queue=message.queue,
                priority=message.priority,
                headers={PUBLISHED_AT: now().timestamp()},
                producer=producer,
                declare=[],
                ignore_result=True,
                confirm_timeout=PATIENCE_SECONDS,
            )
