"""`opgauge serve`, `token`, `label` and `prune`."""

import re
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from opgauge.base.notation import pairs
from opgauge.base.secrets import shown_to_everyone
from opgauge.cli import options

token = typer.Typer(no_args_is_help=True, help="Create, list and revoke access tokens.")
label = typer.Typer(
    no_args_is_help=True, help="Reserve a label, such as branch=main, for some tokens."
)

_Label = Annotated[str, typer.Argument(metavar="K=V", help="Such as branch=main.")]


def _flag(text: str, metavar: str = "") -> Any:
    return typer.Option(help=text, metavar=metavar)


def serve(
    host: Annotated[
        str | None, _flag("Default: 127.0.0.1. Any other host needs tokens.", "ADDRESS")
    ] = None,
    port: Annotated[int | None, _flag("Default: 8642. 0 picks a free port.", "NUMBER")] = None,
    database: Annotated[
        str | None,
        _flag("Default: the local store. Put a URL with a password in OPGAUGE_DATABASE.", "URL"),
    ] = None,
    broker: Annotated[
        str | None,
        _flag("RabbitMQ, for remote workers. Put a URL with a password in OPGAUGE_BROKER.", "URL"),
    ] = None,
    tls_cert: Annotated[
        Path | None, _flag("Serve HTTPS, with this certificate chain in PEM.", "FILE")
    ] = None,
    tls_key: Annotated[Path | None, _flag("Its key, unless that file holds it.", "FILE")] = None,
    allow_custom_code: Annotated[
        bool | None, _flag("Run users' kernels on this host, even once there are tokens.")
    ] = None,
    sandbox: Annotated[bool | None, _flag("Run users' kernels in a sandbox (the default).")] = None,
) -> None:
    """Run the service: the API, the dashboard, and this host's devices."""
    from opgauge.cli.connect import service_worker, settings
    from opgauge.service import server
    from opgauge.service.settings import Settings

    for name, url in (("database", database), ("broker", broker)):
        if re.search(r"://[^/]*:.+@|[?&]password=", url or ""):
            raise shown_to_everyone(f"--{name}", f"OPGAUGE_{name.upper()}")
    chosen = settings(
        Settings,
        host=host,
        port=port,
        database=database,
        broker=broker,
        tls_cert=tls_cert,
        tls_key=tls_key,
        allow_custom_code=allow_custom_code,
    )
    keys = [path for path in (chosen.tls_cert, chosen.tls_key) if path]
    with nullcontext() if chosen.broker else closing(service_worker(sandbox, keys)) as runner:
        server.serve(chosen, runner, lambda url: print(f"opgauge is serving at {url}", flush=True))


@token.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Says who holds it.")],
    scope: Annotated[
        list[str], _flag("read, submit, custom-kernel, worker or admin. Repeat for more.", "NAME")
    ],
    as_json: options.Json = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Print a new token's secret, once. From the first token on, the service needs one."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_json, say

    with connect(server, token) as client:
        made = client.create_token(name, options.listed(scope))
    if as_json:
        print_json(made)
    else:
        say(f"Token {made.id} may {', '.join(made.scopes)}. Its secret, shown once:", stderr=True)
        print(made.secret)


@token.command("list")
def list_tokens(
    as_json: options.Json = False, server: options.Server = None, token: options.Token = None
) -> None:
    """List the tokens, revoked ones too."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_items, say, show_table

    with connect(server, token) as client:
        tokens = client.tokens()
    if as_json:
        print_items(tokens)
    elif not tokens:
        say("There are no tokens, so the service listens on loopback only.")
    else:
        rows = (
            [
                each.id,
                each.name,
                ", ".join(each.scopes),
                f"{each.created_at:%Y-%m-%d}",
                f"{each.revoked_at:%Y-%m-%d}" if each.revoked_at else "",
            ]
            for each in tokens
        )
        show_table(("id", "name", "scopes", "created", "revoked"), rows)


@token.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `token list` prints it.")],
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Stop a token from working."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import say

    with connect(server, token) as client:
        revoked = client.revoke_token(token_id)
    say(f"Token {revoked.id} ({revoked.name}) is revoked.")


@label.command()
def reserve(
    text: _Label,
    holder: Annotated[
        list[str],
        typer.Option("--for", metavar="TOKEN", help="A token's name or id. Repeat for more."),
    ],
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Let only these tokens use a label. Other tokens' earlier jobs leave its baseline."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import say

    [(name, value)] = pairs([text], "K=V").items()
    with connect(server, token) as client:
        reserved = client.reserve_label(name, value, holder)
    say(f"{name}={value} is reserved for {', '.join(reserved.tokens)}.")


@label.command("list")
def list_labels(
    as_json: options.Json = False, server: options.Server = None, token: options.Token = None
) -> None:
    """List the reserved labels."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_items, say, show_table

    with connect(server, token) as client:
        reserved = client.reservations()
    if as_json:
        print_items(reserved)
    elif not reserved:
        say("No label is reserved.")
    else:
        rows = ([f"{each.name}={each.value}", ", ".join(each.tokens)] for each in reserved)
        show_table(("label", "reserved for"), rows)


@label.command()
def release(text: _Label, server: options.Server = None, token: options.Token = None) -> None:
    """Let any token use a label again."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import say

    [(name, value)] = pairs([text], "K=V").items()
    with connect(server, token) as client:
        client.release_label(name, value)
    say(f"{name}={value} is no longer reserved.")


def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Keep everything that is newer.")
    ] = 90,
    as_json: options.Json = False,
    server: options.Server = None,
    token: options.Token = None,
) -> None:
    """Drop old timing samples and uploaded tensors. Verdicts, medians and tunings stay."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_json, say

    with connect(server, token) as client:
        pruned = client.prune(older_than)
    if as_json:
        print_json(pruned)
    else:
        say(
            f"Dropped the samples of {pruned.samples} results, "
            f"and {pruned.blobs} tensors of {pruned.blob_bytes / 1e6:.1f} MB in all."
        )
