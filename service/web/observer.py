"""Counts, times and logs each request."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opgauge.service import metrics

log = logging.getLogger(__name__)

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE"})


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            if scope["type"] == "http":
                _record(scope, status, time.perf_counter() - began)


def _record(scope: Scope, status: int, seconds: float) -> None:
    # Only names of ours become labels, or any client could add series without end.
    method = scope["method"] if scope["method"] in _METHODS else "other"
    route = getattr(scope.get("route"), "name", None) or "none"
    metrics.REQUESTS.labels(method, route, status).observe(seconds)
    caller = scope.get("state", {}).get("caller")
    facts = {
        "method": scope["method"],
        "path": scope["path"],
        "status": status,
        "ms": round(seconds * 1e3, 1),
        "caller": caller and caller.name,
        "client": (scope.get("client") or [None])[0],
    }
    log.log(logging.INFO if status in (401, 403) else logging.DEBUG, "request", extra=facts)
