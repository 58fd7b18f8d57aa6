"""A client for a service, or for the embedded store and this machine's devices."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from opgauge.base.errors import BadInput
from opgauge.base.models import Backend
from opgauge.base.validation import explain
from opgauge.client.api import Client
from opgauge.wire.task import TaskRunner

SomeSettings = TypeVar("SomeSettings", bound=BaseModel)


@contextmanager
def connect(
    server: str | None,
    token: str | None,
    *,
    with_devices: bool = False,
    backend: Backend | None = None,
    patience_s: float = 5,
) -> Iterator[Client]:
    """The embedded store can run jobs only `with_devices`, which takes a moment to find them.
    `backend` is the only one that will be needed."""
    if server:
        with Client(server, token, patience_s=patience_s) as client:
            yield client
        return
    with ExitStack() as stack:
        runner = stack.enter_context(closing(local_worker(backend))) if with_devices else None

        from opgauge.service.server import embedded
        from opgauge.service.settings import Settings

        if runner and backend and not runner.devices():
            # So that the refusal can say which devices there are.
            runner = stack.enter_context(closing(local_worker(None)))
        http = stack.enter_context(embedded(settings(Settings), runner))
        yield Client(http, patience_s=patience_s)


def local_worker(backend: Backend | None) -> TaskRunner:
    """It looks for its devices while the caller goes on."""
    from opgauge.runners.settings import RunnerSettings
    from opgauge.runners.worker import Worker

    settings(RunnerSettings)
    worker = Worker(backends=[backend]) if backend else Worker()
    threading.Thread(target=worker.backends).start()
    return worker


def service_worker(sandbox: bool | None, secrets: list[Path]) -> TaskRunner:
    from opgauge.runners.settings import RunnerSettings
    from opgauge.runners.worker import Worker

    chosen = settings(RunnerSettings, sandbox=sandbox)
    hidden = {"sandbox_hide": [*chosen.sandbox_hide, *secrets]}
    return Worker(settings=chosen.model_copy(update=hidden), serves_others=True)


def settings(kind: type[SomeSettings], **flags: object) -> SomeSettings:
    """From the flags that were used, and from OPGAUGE_ variables. An error names its source."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return kind(**given)
    except ValidationError as error:
        finding = error.errors()[0]
        name = str(finding["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"OPGAUGE_{name.upper()}"
        raise BadInput(explain([finding], kind, {})[0].message, source) from None
