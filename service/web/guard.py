"""What every request passes before it reaches a route: who sent it, and how large it is."""

import codecs
import re
from contextlib import suppress

import numpy as np
from fastapi import Request
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opgauge.base import limits
from opgauge.base.errors import BadInput, OpgaugeError
from opgauge.service.access import TOKEN_COOKIE, Caller, is_loopback
from opgauge.service.errors import Forbidden, TooLarge, Unauthorized
from opgauge.service.service import Service
from opgauge.service.store import tokens
from opgauge.service.web.error_bodies import answer_error

API = "/api/v1"

_STRANGER_BYTES = limits.MIB
_ESCAPE = re.compile(rb"\\.")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class Guard:
    """Sets `request.state.caller`, which is None when a token is needed and none came."""

    def __init__(self, app: ASGIApp, service: Service, private: bool) -> None:
        self._app = app
        self._service = service
        self._private = private

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            try:
                receive = await self._admit(request)
            except OpgaugeError as error:
                await (await answer_error(request, error))(scope, receive, send)
            else:
                await self._app(scope, receive, send)

    async def _admit(self, request: Request) -> Receive:
        path = request.scope["path"]
        caller = Caller() if self._private else await run_in_threadpool(self._identify, request)
        request.state.caller = caller
        if not path.startswith(API):
            return _limited(request, limits.BODY_BYTES if caller else _STRANGER_BYTES)
        if caller is None:
            raise Unauthorized("this service needs a token: send Authorization: Bearer TOKEN")
        if path == f"{API}/blobs":
            return _limited(request, limits.BLOB_BYTES)
        receive = _limited(request, limits.BODY_BYTES)
        body = await Request(request.scope, receive).body()
        if body:
            _check_json(body)
            # `curl -d` calls its JSON a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        return _replay(body, receive)

    def _identify(self, request: Request) -> Caller | None:
        db = self._service.db
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer"
        if bearer and (token := tokens.find(db, secret.strip())):
            return Caller(token)
        if is_loopback(self._service.settings.host) and not tokens.are_required(db):
            _refuse_foreign(request)
            return Caller()
        if bearer:
            raise Unauthorized("the token is unknown or revoked")
        if (secret := request.cookies.get(TOKEN_COOKIE, "")) and (token := tokens.find(db, secret)):
            if request.method not in ("GET", "HEAD") and not is_from_own_page(request):
                raise Forbidden("Origin: a cookie counts only on the service's own pages")
            return Caller(token)
        return None


def is_from_own_page(request: Request) -> bool:
    headers = request.headers
    # Behind a proxy, the scheme and even the Host differ from what the browser saw.
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    return headers.get("origin", "").partition("://")[2] == headers.get("host")


def _refuse_foreign(request: Request) -> None:
    """A web page can reach loopback: by a form, or by a name of its own that resolves there."""
    host = request.headers.get("host", "")
    name = re.sub(r":\d+$", "", host).strip("[]").lower()
    if not is_loopback(name):
        raise Forbidden("Host: a service without tokens answers only to a loopback address")
    if "origin" in request.headers and request.headers["origin"].partition("://")[2] != host:
        raise Forbidden("Origin: a service without tokens answers only to its own pages")


def _limited(request: Request, limit: int) -> Receive:
    too_large = TooLarge(f"the body is larger than the limit of {limit // limits.MIB} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return receive


def _replay(body: bytes, then: Receive) -> Receive:
    pending = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return pending.pop() if pending else await then()

    return receive


def _check_json(body: bytes) -> None:
    if _nesting(body) > limits.NESTING:
        raise BadInput(f"the body is nested deeper than the limit of {limits.NESTING}")
    try:
        # Stricter than the parser behind the routes, which lets half a surrogate pair through.
        from_json(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise BadInput(f"the body is not valid JSON: {error}") from None


def _nesting(body: bytes) -> int:
    outside_strings = _ESCAPE.sub(b"", body).translate(None, _NOT_STRUCTURE).split(b'"')[::2]
    brackets = np.frombuffer(b"".join(outside_strings), np.uint8)
    opening = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.cumsum(opening * np.int8(2) - np.int8(1), dtype=np.int32).max(initial=0))
