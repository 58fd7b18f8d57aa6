"""What every request passes before it reaches a route: who sent it, and how large it is."""

import re
from contextlib import suppress

import rapidjson
from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opgauge.base import limits
from opgauge.base.errors import BadInput, OpgaugeError
from opgauge.base.network import is_loopback
from opgauge.files.documents import parse_document, parse_json
from opgauge.service.access import TOKEN_COOKIE, Caller
from opgauge.service.errors import Forbidden, TooLarge, Unauthorized
from opgauge.service.service import Service
from opgauge.service.store import tokens
from opgauge.service.web.error_bodies import answer_error

API = "/api/v1"

_SCHEMA = "/openapi.json"
_STRANGER_BYTES = limits.MIB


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
        if not path.startswith((API, _SCHEMA)):
            return _limited(request, limits.BODY_BYTES if caller else _STRANGER_BYTES)
        if caller is None:
            raise Unauthorized("this service needs a token: send Authorization: Bearer TOKEN")
        if path == _SCHEMA:
            caller.require("read")
        if path == f"{API}/blobs":
            return _limited(request, limits.BLOB_BYTES)
        receive = _limited(request, limits.BODY_BYTES)
        body = await Request(request.scope, receive).body()
        if body:
            body = _plain_json(body)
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


def _plain_json(body: bytes) -> bytes:
    """A body is read as a JSON file is, and the routes' parser knows no comments."""
    try:
        document = parse_document(body.decode("utf-8-sig"), parse_json)
    except ValueError as error:
        raise BadInput(f"the body must be a JSON object: {error}") from None
    return rapidjson.dumps(document).encode()
