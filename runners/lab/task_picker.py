"""Which task a host starts next: the highest at the heads of the queues of its idle devices.

It listens to a queue only while a device could start that queue's next task. Celery's own prefetch
counts threads, not processors, and would hold tasks here for a busy GPU while its twin on another
host stands idle.
"""

import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any

from opgauge.wire.delivery import BROKER_ERRORS, PUBLISHED_AT


class TaskPicker:
    """For one connection to the broker, on the thread of Celery's event loop."""

    def __init__(self, consumer: Any, queues: Any, wanted: Callable[[], Collection[str]]) -> None:
        self.disconnected = threading.Event()
        self._consumer, self._queues, self._wanted = consumer, queues, wanted
        self._listening: set[str] = set()
        self._heads: dict[str, Any] = {}
        self._starting: Any = None
        self._hand_to_celery: Any = None

    def started(self) -> None:
        """From any thread: the last task has its processor now, or will get none."""
        self._starting = None

    def tick(self) -> None:
        if self._hand_to_celery is None:
            # Celery sets its handler only after the boot steps have run.
            self._hand_to_celery, self._consumer.on_message = self._consumer.on_message, self._hold
        try:
            self._advance()
        except BROKER_ERRORS as error:
            # The one kind of error from a timer that makes Celery connect again.
            raise ConnectionError(error) from error

    def _hold(self, message: Any) -> None:
        self._heads[message.delivery_info["routing_key"]] = message

    def _advance(self) -> None:
        # Celery settles a message that it cannot run, and then `started` is never called.
        if (starting := self._starting) is not None and not starting.acknowledged:
            return
        wanted = set(self._wanted())
        self._stop_listening(self._listening - wanted)
        for name in self._heads.keys() - wanted:
            self._heads.pop(name).requeue()
        if unasked := wanted - self._listening - self._heads.keys():
            self._listen(unasked)
        elif self._heads:
            # The broker confirms a cancellation after its last delivery, so no head is missing.
            self._stop_listening(self._listening)
            first = min(self._heads, key=lambda name: _place_in_line(self._heads[name]))
            self._starting = message = self._heads.pop(first)
            self._hand_to_celery(message)

    def _listen(self, names: Collection[str]) -> None:
        """Each subscription brings one message at most."""
        self._consumer.qos(prefetch_count=1)
        for name in names:
            self._consumer.add_queue(self._queues[name])
        self._consumer.consume()
        self._listening.update(names)

    def _stop_listening(self, names: Iterable[str]) -> None:
        for name in list(names):
            self._consumer.cancel_by_queue(name)
            self._listening.remove(name)


def _place_in_line(message: Any) -> tuple[int, float]:
    published_at = (message.headers or {}).get(PUBLISHED_AT)
    priority = message.properties.get("priority") or 0
    return -priority, published_at if isinstance(published_at, float) else 0.0
