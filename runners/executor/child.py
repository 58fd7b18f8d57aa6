"""The executor process: answers a worker's requests until either of them ends."""

import ctypes
import faulthandler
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
        calls = connection.recv()
        try:
            values = [getattr(served, method)(*arguments) for method, arguments in calls]
            reply = {"value": values[-1]}
        except Exception as error:
            cause = as_host_fault(error) or error
            name, message = type(cause).__name__, str(cause)
            if name not in REFUSALS:
                traceback.print_exc()
            reply = {"error": name, "message": message[: limits.LOG_CHARS]}
        # What drivers and sanitizers printed belongs to this request.
        libc.fflush(None)
        # A Python kernel's message may hold a lone surrogate, which no store can.
        connection.send_bytes(json.dumps(reply, ensure_ascii=False).encode(errors="replace"))


def enter_sandbox(access: str, connection: Connection) -> None:
    from opgauge.runners.executor.confinement import confine

    try:
        confine(**json.loads(access))
    except OSError as error:
        connection.recv()
        reply = {"error": "Unavailable", "message": f"the sandbox does not start: {error}"}
        connection.send_bytes(json.dumps(reply).encode())
        os._exit(1)


def main(
    backend: str, cache_dir: str, requests: str, window: str, memory_mb: str, access: str = ""
) -> None:
    # Python would put it off until a driver's call has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    limit_resources(int(memory_mb))
    faulthandler.enable(all_threads=False)
    connection = Connection(int(requests))
    if access:
        enter_sandbox(access, connection)
    try:
        serve(connection, Requests(backend, Path(cache_dir), map_window(int(window))))
    except (EOFError, ConnectionError):
        # Drivers often crash in their exit handlers.
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
