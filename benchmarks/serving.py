"""opgauge on a store of its own: `opgauge serve` in another process, or embedded in this one."""

import os
import subprocess
import sys
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from opgauge.cli.connect import connect


@contextmanager
def embedded():
    """Gives the client."""
    with TemporaryDirectory() as folder:
        os.environ["OPGAUGE_DATA_DIR"] = folder
        with connect(None, None, with_devices=True) as client:
            yield client


@contextmanager
def serving(*flags, **more):
    """Gives the URL."""
    command = [sys.executable, "-m", "opgauge.cli", "serve", "--port", "0", *flags]
    with TemporaryDirectory() as folder:
        variables = os.environ | {"OPGAUGE_DATA_DIR": folder, "OPGAUGE_LOG_LEVEL": "warning"}
        variables |= more
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().split()[-1]
            finally:
                process.terminate()
