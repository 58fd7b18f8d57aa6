"""How task ids cross the broker. Services and workers of different versions agree on this."""

import ssl
from typing import Any
from urllib.parse import urlsplit

from opgauge.base.errors import BadInput

try:
    from amqp.exceptions import AMQPError, MessageNacked
    from celery import Celery
    from kombu.exceptions import OperationalError
except ImportError:
    raise BadInput("a lab's service and workers need: pip install 'opgauge[lab]'") from None

RUN_TASK = "opgauge.run"
"""The one Celery task. Its argument is the id of a task in the store."""
PUBLISHED_AT = "published_at"
"""A header, in seconds since the epoch. It orders the tasks of different queues."""
BROKER_ERRORS = (OSError, AMQPError, MessageNacked, OperationalError)
PATIENCE_SECONDS = 10

_HIGHEST_PRIORITY = 9
_HEARTBEAT_SECONDS = 20


def celery_app(broker_url: str) -> Any:
    app = Celery("opgauge", broker=broker_url, set_as_current=False, fixups=())
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_acks_late=True,
        task_default_queue="opgauge.unused",
        task_default_delivery_mode="persistent",
        task_queue_max_priority=_HIGHEST_PRIORITY,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        broker_use_ssl=_tls(broker_url),
        broker_heartbeat=_HEARTBEAT_SECONDS,
        broker_connection_timeout=PATIENCE_SECONDS,
        broker_transport_options={"confirm_publish": True, "write_timeout": PATIENCE_SECONDS},
    )
    return app


def _tls(broker_url: str) -> dict[str, object] | None:
    """Left to itself, Celery takes any certificate."""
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
