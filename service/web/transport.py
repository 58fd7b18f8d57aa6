"""Carries a client's requests to an app in the same process, with no socket for others to reach."""

from collections.abc import AsyncIterator

import httpx
from anyio.from_thread import BlockingPortal
from starlette.types import ASGIApp


class InProcessTransport(httpx.BaseTransport):
    def __init__(self, app: ASGIApp, portal: BlockingPortal) -> None:
        self._app = httpx.ASGITransport(app)
        self._portal = portal

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._portal.call(self._handle, request)

    async def _handle(self, request: httpx.Request) -> httpx.Response:
        async def body() -> AsyncIterator[bytes]:
            assert isinstance(request.stream, httpx.SyncByteStream)
            for piece in request.stream:
                yield piece

        sent = httpx.Request(request.method, request.url, headers=request.headers, content=body())
        answer = await self._app.handle_async_request(sent)
        return httpx.Response(
            answer.status_code, headers=answer.headers, content=await answer.aread()
        )
