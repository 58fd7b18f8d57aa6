"""The executor process: answers a worker's requests until either of them ends."""

import ctypes
import faulthandler
import fcntl
import json
import os
import resource
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from opgauge.base import limits
from opgauge.runners.executor.protocol import REFUSALS, as_host_fault, map_window
from opgauge.runners.executor.requests import Requests


def die_with_the_worker(lifeline: int) -> None:
    """When the pipe closes, the kernel kills this process group, even inside a hung driver."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def limit_resources(memory_mb: int) -> None:
    # Not the address space: GPU drivers reserve terabytes of it.
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = memory_mb * limits.MIB
    allowed = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def serve(connection: Connection, served: Requests) -> None:
    libc = ctypes.CDLL(None)
    while True:
        method, arguments = connection.recv()
        try:
            reply = {"value": getattr(served, method)(*arguments)}
        except Exception as error:
            cause = as_host_fault(error) or error
            name, message = type(cause).__name__, str(cause)
            if name not in REFUSALS:
                traceback.print_exc()
            reply = {"error": name, "message": message[: limits.LOG_CHARS]}
        # What drivers and sanitizers printed belongs to this request.
        libc.fflush(None)
        connection.send_bytes(json.dumps(reply).encode())


def main(backend: str, cache_dir: str, *numbers: str) -> None:
    requests, window, lifeline, memory_mb = map(int, numbers)
    # Python would put it off until a driver's call has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_the_worker(lifeline)
    limit_resources(memory_mb)
    faulthandler.enable(all_threads=False)
    try:
        serve(Connection(requests), Requests(backend, Path(cache_dir), map_window(window)))
    except (EOFError, ConnectionError):
        # Drivers often crash in their exit handlers.
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
