"""The `opgauge` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import traceback
from typing import Annotated

import typer

from opgauge.base.errors import BadInput, OpgaugeError
from opgauge.cli import admin, devices, import_model, init, run, source, stored, tunings, worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 passed, 1 a failure or regression, 2 bad input, 3 not fully checked.",
)
app.command()(run.run)
app.command()(stored.compare)
app.command()(stored.jobs)
app.command()(stored.show)
app.command()(devices.devices)
app.command()(devices.doctor)
app.command()(tunings.tunings)
app.command("import")(import_model.import_model)
app.command()(source.source)
app.command()(init.init)
app.command()(admin.serve)
app.command()(worker.worker)
app.add_typer(admin.token, name="token")
app.add_typer(admin.label, name="label")
app.command()(admin.prune)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"opgauge {version('opgauge')}")
        raise typer.Exit


@app.callback()
def _opgauge(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, metavar="", help="Print the version."),
    ] = False,
) -> None:
    """Is a GPU kernel right, how fast is it, and which work sizes should it use?"""


def _run() -> None:
    try:
        app(prog_name="opgauge")
    except OpgaugeError:
        raise
    except Exception:
        # Not refused beforehand, since such bytes are fine in most paths.
        for word in sys.argv[1:]:
            if word.encode(errors="replace").decode() != word:
                raise BadInput(f"the argument {os.fsencode(word)!r:.100} is not UTF-8") from None
        raise


def main() -> None:
    # At Python's usual 700, collecting among the objects that imports make takes half a second.
    gc.set_threshold(50_000)
    # httpx would load its own command, with a syntax highlighter, if it could.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Python would search all that is loaded for garbage again on its way out.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except OpgaugeError as error:
        from opgauge.reports.wording import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 3)
    except Exception:
        # Python's own status would be 1, which blames the user's kernel.
        traceback.print_exc()
        sys.exit(3)
