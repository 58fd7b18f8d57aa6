"""Programs that start at once: each is forked from a process that has imported what it needs."""

import multiprocessing
import os
import runpy
import subprocess
import sys

from tests.support.programs import Program

_CONTEXT = multiprocessing.get_context("forkserver")
# Each child imports the parent's main module again, which is pytest's script.
_CONTEXT.set_forkserver_preload(
    [
        *("pytest", __name__, "opgauge.cli.main", "opgauge.runners.lab.worker"),
        *("opgauge.runners.worker", "opgauge.service.logs", "opgauge.service.settings"),
    ]
)


def _run(module, arguments, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


class _Child:
    """What the tests use of a Popen."""

    def __init__(self, *arguments):
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("a forked program", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


class Forked(Program):
    def _spawn(self, log):
        _python, _dash_m, module, *arguments = self._command
        return _Child(module, arguments, self._environment, self._log)
