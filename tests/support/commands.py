"""The `opgauge` command, run in this process or in one of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from opgauge.cli.main import main

_FOREIGN = ("GITHUB_", "CI_", "OPGAUGE_SERVER", "OPGAUGE_TOKEN", "FORCE_COLOR", "TTY_")


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def _environment(variables):
    """Without what the CI that runs these tests has set."""
    return {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN)} | variables


def opgauge(*words, **variables):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, _environment(variables), clear=True),
        mock.patch.object(sys, "argv", ["opgauge", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as ending:
            return Ran(ending.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


@contextlib.contextmanager
def started(*words, module="opgauge.cli", **variables):
    command = [sys.executable, "-m", module, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=_environment(variables), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
