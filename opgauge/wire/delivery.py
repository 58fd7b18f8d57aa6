"""How task ids cross the broker. A queue may still hold messages that an earlier release sent."""

import json
import ssl
import uuid
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from opgauge.base.errors import BadInput

try:
    from amqp import Message
    from amqp.exceptions import AMQPError, MessageNacked, NotFound
    from kombu.connection import Connection
    from kombu.exceptions import OperationalError
except ImportError:
    raise BadInput("a lab's service and workers need: pip install 'opgauge[lab]'") from None

RUN_TASK = "opgauge.run"
"""The one kind of message. It holds the id of a task in the store."""
PUBLISHED_AT = "published_at"
"""A header, in seconds since the epoch. It orders the tasks of different queues."""
BROKER_ERRORS = (OSError, AMQPError, MessageNacked, OperationalError)
PATIENCE_SECONDS = 10

_HEARTBEAT_SECONDS = 20
_ON_DISK = 2
# A broker may default to quorum queues, which have no priorities.
_QUEUE = {"x-queue-type": "classic", "x-max-priority": 9}


class Ticket(NamedTuple):
    """What a message says. Tickets sort in the order in which their tasks should start."""

    place_in_line: tuple[int, float]
    task_id: str
    message_id: str


def broker_at(url: str, *, heartbeats: bool = False) -> Any:
    """A kombu connection that is not open yet."""
    waits = {"read_timeout": PATIENCE_SECONDS, "write_timeout": PATIENCE_SECONDS}
    tls = _tls(url)
    return Connection(  # type: ignore[no-untyped-call]
        url,
        ssl=tls,
        heartbeat=_HEARTBEAT_SECONDS if heartbeats else 0,
        connect_timeout=PATIENCE_SECONDS,
        transport_options={"confirm_publish": True, "max_retries": 0, **waits},
    )


def has_queue(channel: Any, name: str) -> bool:
    """If not, the broker resets the channel, which ends its subscriptions."""
    try:
        channel.queue_declare(name, passive=True)
    except NotFound:
        return False
    return True


def ensure_queue(channel: Any, name: str) -> None:
    # Some brokers refuse to declare a queue again with a type that it was not made with.
    if not has_queue(channel, name):
        channel.queue_declare(name, durable=True, auto_delete=False, arguments=_QUEUE)


def message_for(task_id: str, priority: int, published_at: float) -> Any:
    return Message(
        json.dumps([[task_id], {}, {}]),
        content_type="application/json",
        content_encoding="utf-8",
        delivery_mode=_ON_DISK,
        priority=priority,
        application_headers={"task": RUN_TASK, "id": str(uuid.uuid4()), PUBLISHED_AT: published_at},
    )


def ticket_in(message: Any) -> Ticket | None:
    """None for a message that is not ours."""
    try:
        headers, ((task_id,), _, _) = message.headers, json.loads(message.body)
        place = -(message.properties.get("priority") or 0), float(headers.get(PUBLISHED_AT, 0))
        is_ours = headers["task"] == RUN_TASK and isinstance(task_id, str)
        return Ticket(place, task_id, str(headers["id"])) if is_ours else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _tls(broker_url: str) -> dict[str, object] | None:
    """Left to itself, kombu takes any certificate."""
    try:
        url = urlsplit(broker_url)
        is_valid = url.scheme in ("amqp", "amqps") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadInput(
            "must be amqp://USER:PASSWORD@HOST:PORT/VHOST or amqps://..., "
            "with any / : @ # ? in the password percent-encoded",
            "broker",
        )
    if url.scheme == "amqp":
        return None
    return {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": url.hostname}
