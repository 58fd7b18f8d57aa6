"""The service's port, and uvicorn on it."""

import gc
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from opgauge.base.errors import BadInput

_DRAIN_SECONDS = 10
# More, and one walk stalls a page.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# Fewer, and a large page's results are walked again and again.
_COLLECTIONS_BETWEEN_OLDER_ONES = 50
# Longer than a worker's silence between two signs of life, so that it keeps its connection.
_KEEP_ALIVE_SECONDS = 75


def bound(host: str, number: int) -> socket.socket:
    """Connections wait on this socket until a listener runs."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        port = socket.create_server((host, number), family=family, backlog=2048)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}:{number}: {error}") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return port


def url_of(port: socket.socket, scheme: str = "http") -> str:
    host, number = port.getsockname()[:2]
    return f"{scheme}://[{host}]:{number}" if ":" in host else f"{scheme}://{host}:{number}"


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key is not None:
            raise BadInput("needs --tls-cert too", "--tls-key")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise BadInput(
            f"{certificate} and {key or 'the key in it'} must be a certificate and its key, in PEM "
            f"and with no passphrase: {error.strerror}",
            "--tls-cert",
        ) from None
    return context


def collect_garbage_rarely() -> None:
    """What is loaded by now stays. Each full collection would walk it, and stall a request."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_OLDER_ONES)


class Listener(uvicorn.Server):
    def __init__(
        self,
        app: FastAPI,
        on_ready: Callable[[], object] = lambda: None,
        on_stop: Callable[[], object] = lambda: None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._on_ready = on_ready
        self._on_stop = on_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)

    def run_until_signal(self, port: socket.socket) -> None:
        # uvicorn raises its signal again when it is done. SIGTERM must not end the process there,
        # before the running tasks are given back.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        collect_garbage_rarely()
        with suppress(KeyboardInterrupt):
            self.run([port])
