"""A worker's requests to the service. All of them are safe to repeat."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from opgauge.base.errors import ServiceError
from opgauge.client.connection import Connection, ServiceAway

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)
GiveUp = Callable[[], bool]

_PAUSE_SECONDS = 0.5
# A request that breaks the service each time must not hold a device for ever.
_TRIES_WHILE_BROKEN = 10


def at_once() -> bool:
    return True


class Uplink:
    """Tries until `give_up`, then raises ServiceError. What the service refuses is BadInput."""

    def __init__(self, http: httpx.Client, token: str | None) -> None:
        self._connection = Connection(http, token, patience_s=0)
        self._is_away = False

    def post(self, route: str, body: BaseModel, give_up: GiveUp) -> bytes:
        return self._send("POST", route, body.model_dump_json().encode(), give_up)

    def get(self, route: str, give_up: GiveUp) -> bytes:
        return self._send("GET", route, b"", give_up)

    def _send(self, method: str, route: str, body: bytes, give_up: GiveUp) -> bytes:
        broken = 0
        while True:
            try:
                response = self._connection.send(
                    method,
                    f"worker/{route}",
                    headers={"Content-Type": "application/json"},
                    body=lambda: body,
                )
            except ServiceError as error:
                if not self._is_away:
                    log.warning("%s; trying again", error)
                self._is_away = True
                broken += not isinstance(error, ServiceAway)
                if give_up() or broken == _TRIES_WHILE_BROKEN:
                    raise
                time.sleep(_PAUSE_SECONDS)
                if give_up():
                    raise
            else:
                if self._is_away:
                    log.info("%s answers", self._connection.name)
                self._is_away = False
                return response.content


def task_route(task_id: str, tail: str) -> str:
    return f"tasks/{quote(task_id, safe='')}/{tail}"


def read(answer: type[Model], content: bytes) -> Model:
    try:
        return answer.model_validate_json(content)
    except ValidationError as error:
        finding = error.errors()[0]
        place = ".".join(map(str, finding["loc"]))
        raise ServiceError(
            f"this worker cannot read the service's answer ({place}: {finding['msg']}); "
            "is the service a newer opgauge?"
        ) from None
