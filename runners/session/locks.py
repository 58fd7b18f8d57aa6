"""One task at a time on a physical processor, across all the workers of a host."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opgauge.base.models import fingerprint
from opgauge.runners.executor.handle import Interrupted

_RETRY_SECONDS = 0.02


@contextmanager
def holding(
    lock_dir: Path,
    processor: str,
    interrupted: threading.Event,
    on_wait: Callable[[bool], object] = lambda is_waiting: None,
) -> Iterator[None]:
    """`on_wait` is told when a wait for another holder begins and ends."""
    with suppress(FileExistsError):
        lock_dir.mkdir(parents=True)
        # Every user's workers share it.
        lock_dir.chmod(0o1777)
    path = lock_dir / fingerprint(processor)
    # Not O_CREAT on the open below: Linux refuses that on another user's file in a sticky folder.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not _try_lock(descriptor):
            on_wait(True)
            while not _try_lock(descriptor):
                if interrupted.wait(_RETRY_SECONDS):
                    raise Interrupted
            on_wait(False)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
