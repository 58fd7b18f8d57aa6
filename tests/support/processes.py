"""Ports for private servers, and ways to end the processes that a test began."""

import secrets
import socket
import time
from contextlib import contextmanager, suppress

import psutil

# Below the ports that Linux hands to clients, one of which could take a restarting server's.
_PORTS = range(10_000, 32_000)


def free_port():
    while True:
        number = secrets.choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", number)):
            return number


def is_gone(process):
    """Takes a psutil.Process. Without an init that reaps, an orphan stays a zombie for ever."""
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def terminate_tree(popen):
    """SIGTERM to a process and to all that it began, as systemd sends it."""
    root = psutil.Process(popen.pid)
    for process in (*root.children(recursive=True), root):
        with suppress(psutil.NoSuchProcess):
            process.terminate()


@contextmanager
def frozen(popen):
    """SIGSTOP of a process and of all that it began. Their connections stay open."""
    root = psutil.Process(popen.pid)
    root.suspend()
    processes = [root, *root.children(recursive=True)]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def kill_tree(popen):
    """kill -9 of a process and of all that it began. Returns when they are gone."""
    if popen.poll() is not None:
        return
    root = psutil.Process(popen.pid)
    root.suspend()
    children = root.children(recursive=True)
    for process in (*children, root):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    popen.wait()
    while not all(map(is_gone, children)):
        time.sleep(0.01)
