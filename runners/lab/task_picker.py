"""Which task a host starts next: the highest at the heads of the queues of its idle devices.

It listens to a queue only while a device could start that queue's next task. Otherwise it would
hold tasks for a busy GPU while that GPU's twin on another host stands idle.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

from opgauge.wire.delivery import Ticket, ensure_queue, ticket_in

log = logging.getLogger(__name__)


class Offer(NamedTuple):
    ticket: Ticket
    queue: str
    delivery_tag: int


class TaskPicker:
    """For one connection to the broker, on that connection's thread."""

    def __init__(self, connection: Any, wanted: Callable[[], Collection[str]]) -> None:
        self._wanted = wanted
        self._declaring, self._channel = connection.channel(), connection.channel()
        # Each subscription brings one message at most.
        self._channel.basic_qos(0, 1, False)
        self._listening: dict[str, str] = {}
        self._heads: dict[str, Offer] = {}

    def pick(self) -> Offer | None:
        """None once it listens to every wanted queue, and none has a task."""
        while True:
            wanted = set(self._wanted())
            self._stop_listening(self._listening.keys() - wanted)
            for name in self._heads.keys() - wanted:
                self.settle(self._heads.pop(name), is_done=False)
            if unasked := wanted - self._listening.keys() - self._heads.keys():
                self._listen(unasked)
            elif self._heads:
                # The broker confirms a cancellation after its last delivery, so no head is missing.
                self._stop_listening(self._listening)
                return self._heads.pop(min(self._heads.values()).queue)
            else:
                return None

    def settle(self, offer: Offer, *, is_done: bool) -> None:
        """Unless it is done, the broker delivers it again."""
        if is_done:
            self._channel.basic_ack(offer.delivery_tag)
        else:
            self._channel.basic_reject(offer.delivery_tag, requeue=True)

    def _hold(self, queue: str, message: Any) -> None:
        if ticket := ticket_in(message):
            self._heads[queue] = Offer(ticket, queue, message.delivery_tag)
        else:
            log.warning("a message in %s names no task, and is dropped", queue)
            self._channel.basic_ack(message.delivery_tag)

    def _listen(self, names: Iterable[str]) -> None:
        for name in names:
            ensure_queue(self._declaring, name)
            self._listening[name] = self._channel.basic_consume(
                name,
                callback=partial(self._hold, name),
                # The queue was deleted. The next pick makes it again.
                on_cancel=lambda _, name=name: self._listening.pop(name, None),
            )

    def _stop_listening(self, names: Iterable[str]) -> None:
        for name in list(names):
            if tag := self._listening.pop(name, None):
                self._channel.basic_cancel(tag)
