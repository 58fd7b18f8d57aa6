"""`opgauge worker`."""

from contextlib import closing
from typing import Annotated, Any

import typer

from opgauge.base.errors import BadInput, NothingToRun
from opgauge.base.secrets import secret, shown_to_everyone
from opgauge.cli import options


def worker(
    server: Annotated[
        str, typer.Option(help="The lab's service.", metavar="URL", envvar="OPGAUGE_SERVER")
    ],
    token: Annotated[str | None, typer.Option("--token", hidden=True)] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(
            help="Lets jobs select this host's devices. Repeat for more.",
            metavar="NAME",
            envvar="OPGAUGE_TAGS",
        ),
    ] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(help="Offer only opencl, vulkan or hip. Repeat for more.", metavar="NAME"),
    ] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", help="Offer only gpu, or only cpu.", metavar="KIND")
    ] = None,
    allow_custom_code: Annotated[bool | None, typer.Option(help="Run users' kernels.")] = None,
    sandbox: Annotated[
        bool | None, typer.Option(help="Run users' kernels in a sandbox (the default).")
    ] = None,
) -> None:
    """Lend this host's devices to a lab's service, until SIGTERM or Ctrl-C.

    Its token is in OPGAUGE_TOKEN, or in the file that OPGAUGE_TOKEN_FILE names.
    """
    if token is not None:
        raise shown_to_everyone("--token", "OPGAUGE_TOKEN")
    token = secret("OPGAUGE_TOKEN")

    from opgauge.runners.lab.worker import LabWorker  # Says what to install, so it comes first.

    # isort: split
    from opgauge.cli.connect import settings
    from opgauge.client.connection import http_client
    from opgauge.runners.lab.settings import LabSettings
    from opgauge.runners.session.discovery import REMEDIES
    from opgauge.runners.settings import RunnerSettings
    from opgauge.runners.worker import Worker
    from opgauge.service import logs
    from opgauge.service.settings import Settings

    chosen = settings(LabSettings, allow_custom_code=allow_custom_code)
    logs.configure(settings(Settings))
    tags = sorted(set(options.listed(tag or ())) - {""})
    backends = _among(backend, list(REMEDIES), "--backend")
    kinds = _among(None if kind is None else [kind], ["gpu", "cpu"], "--kind")
    host = settings(RunnerSettings, sandbox=sandbox)
    with (
        http_client(server) as http,
        closing(Worker(tags, host, backends, serves_others=True)) as runner,
    ):
        devices = [device for device in runner.devices() if device.kind in kinds]
        if not devices:
            raise NothingToRun("this host has no such device; `opgauge doctor` says what it has")
        for device in devices:
            print(f"offering {device.id}: {device.name} ({device.backend})", flush=True)
        LabWorker(http, token, runner, devices, chosen).run_until_signal()


def _among(given: list[str] | None, known: list[Any], flag: str) -> list[Any]:
    """All of them, if the flag was not used."""
    names = [name.lower() for name in options.listed(given or known)]
    for name in names:
        if name not in known:
            raise BadInput(f"{name!r} is none of {', '.join(known)}", flag)
    return [name for name in known if name in names]
