"""The two ways to run a service: on a port, or privately within one command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import httpx
from anyio.from_thread import start_blocking_portal

from opgauge.base.errors import BadInput
from opgauge.base.network import is_loopback
from opgauge.service.app import create_app
from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.embedded.dispatcher import EmbeddedDispatcher
from opgauge.service.service import open_service
from opgauge.service.settings import Settings
from opgauge.service.store import tokens
from opgauge.service.store.database import Database
from opgauge.service.web.transport import InProcessTransport
from opgauge.wire.task import TaskRunner


def serve(
    settings: Settings,
    runner: TaskRunner | None,
    on_ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the URL. The caller closes the runner.

    With a broker, remote workers run the tasks, and the runner is not used.
    """
    from opgauge.service import logs
    from opgauge.service.web import listener

    def dispatch(db: Database) -> Dispatcher:
        if settings.broker is not None:
            from opgauge.service.dispatch.broker import BrokerDispatcher

            return BrokerDispatcher(db, settings)
        return Dispatcher(db) if runner is None else EmbeddedDispatcher(db, settings, runner)

    logs.configure(settings)
    tls = listener.tls_context(settings.tls_cert, settings.tls_key)
    if not is_loopback(settings.host):
        _require_token(settings)
    with (
        listener.bound(settings.host, settings.port) as port,
        open_service(settings, dispatch) as service,
    ):
        ready = partial(on_ready, listener.url_of(port, "https" if tls else "http"))
        server = listener.Listener(create_app(service), ready, service.db.watch.close, tls)
        server.run_until_signal(port)


def _require_token(settings: Settings) -> None:
    with open_service(settings) as service:
        if all(token.revoked_at for token in tokens.every(service.db)):
            raise BadInput(
                f"{settings.host} is not a loopback address, so the service needs a token first: "
                "see `opgauge token create`",
                "host",
            )


@contextmanager
def embedded(settings: Settings, runner: TaskRunner | None) -> Iterator[httpx.Client]:
    """A client with full rights on the store. The runner runs this client's jobs, and no others."""

    def dispatch(db: Database) -> Dispatcher:
        if runner is None:
            return Dispatcher(db)
        return EmbeddedDispatcher(db, settings, runner, one_shot=True)

    with open_service(settings, dispatch) as service, start_blocking_portal() as portal:
        transport = InProcessTransport(create_app(service, private=True), portal)
        try:
            with httpx.Client(transport=transport, base_url="http://embedded") as client:
                yield client
        finally:
            service.db.watch.close()
