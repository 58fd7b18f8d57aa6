"""opgauge's long-running commands as processes, which a test may signal and start again."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.processes import free_port, kill_tree
from tests.support.services import eventually

_ROOT = Path(__file__).parents[2]


class Program:
    """A context manager. `variables` are named without their OPGAUGE_.

    `within` is the start of a command line that goes on to run this one.
    """

    def __init__(
        self, log, *arguments, module="opgauge.cli", environment=None, within=(), **variables
    ):
        self._log = log
        self._command = [*within, sys.executable, "-m", module, *map(str, arguments)]
        variables = {"log_format": "json"} | variables
        own = {f"OPGAUGE_{name.upper()}": str(value) for name, value in variables.items()}
        self._environment = os.environ | own | (environment or {})
        self.orphans = []
        """The processes that it had begun whenever it was killed."""

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        kill_tree(self.process)

    def start(self):
        with self._log.open("a") as log:
            self._offset = log.tell()
            self.process = self._spawn(log)

    def _spawn(self, log):
        return subprocess.Popen(
            self._command, cwd=_ROOT, env=self._environment, stdout=log, stderr=log
        )

    def kill(self):
        """kill -9 of this process alone."""
        self.orphans += psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()

    def output(self):
        """Since its last start."""
        return self._log.read_bytes()[self._offset :].decode()

    def times_said(self, text):
        """Since its first start."""
        return self._log.read_text().count(text)

    def wait_for(self, text):
        def has_said():
            has_ended = self.process.poll() is not None
            assert text in self.output() or not has_ended, self.output()
            return text in self.output()

        eventually(has_said, seconds=180)
        return self


class Replica(Program):
    """`opgauge serve`, on the same port after each start."""

    def __init__(self, log, *flags, **variables):
        port = free_port()
        super().__init__(log, "serve", "--port", port, *flags, **variables)
        self.url = f"http://127.0.0.1:{port}"

    def ready(self):
        return self.wait_for("is serving at")
