"""`opgauge serve` in a process of its own, on a store of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from tempfile import TemporaryDirectory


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
