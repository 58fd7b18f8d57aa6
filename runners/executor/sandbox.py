"""A job's sandbox, as the worker sees it: a folder of its own, and what its executors may use."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from opgauge.base.limits import MIB
from opgauge.runners.executor import cache
from opgauge.runners.settings import RunnerSettings

_ROOM_BYTES = 256 * MIB


class SandboxSettings(RunnerSettings):
    """An executor with these settings confines itself. Their cache is the job's own."""

    access: dict[str, list[str]]
    """The arguments of `confine`."""


def why_unavailable() -> str | None:
    """None if an executor can confine itself on this host."""
    command = [sys.executable, "-P", "-m", "opgauge.runners.executor.confinement"]
    tried = subprocess.run(command, capture_output=True, text=True, check=False)
    if tried.returncode == 0:
        return None
    return tried.stderr.strip().rpartition("\n")[2] or f"it ended with status {tried.returncode}"


class Sandbox:
    """The worker never reads or writes where the job may write, so no link can mislead it."""

    def __init__(self, job_id: str, settings: RunnerSettings) -> None:
        self.job_id = job_id
        every = settings.cache_dir.absolute() / "jobs"
        every.mkdir(parents=True, exist_ok=True)
        # One at a time, or another worker could sweep a new folder before it is held.
        sweeping = _held(every, fcntl.LOCK_EX)
        try:
            _sweep(every)
            self._folder = folder = Path(tempfile.mkdtemp(dir=every))
            self._lock = _held(folder, fcntl.LOCK_EX)
        finally:
            os.close(sweeping)
        sources, home, made = cache.source_folder(folder, ""), folder / "home", cache.made(folder)
        access = {
            "readable": [str(path.absolute()) for path in (sources, *settings.sandbox_read)],
            "writable": [str(home), str(made)],
            "private": [str(path.expanduser().absolute()) for path in _private(settings)],
        }
        own: dict[str, Any] = {**dict(settings), "cache_dir": folder, "access": access}
        self.settings = SandboxSettings(**own)
        try:
            for path in (sources, home, made):
                path.mkdir()
        except OSError:
            self.remove()
            raise

    def leaves_room(self) -> bool:
        """A job that has filled the disk would make the host fail other jobs."""
        return shutil.disk_usage(self._folder).free >= _ROOM_BYTES

    def remove(self) -> None:
        """Once its executors have ended."""
        _remove(self._folder)
        os.close(self._lock)


def _private(settings: RunnerSettings) -> list[Path]:
    """Other jobs' sources, the store and files of secrets, wherever their owner has put them."""
    named = [
        Path(value)
        for name, value in os.environ.items()
        if name.startswith("OPGAUGE_") and name.endswith(("_FILE", "_DIR")) and value
    ]
    return [settings.cache_dir, user_data_path("opgauge"), *named, *settings.sandbox_hide]


def _held(folder: Path, how: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sweep(every: Path) -> None:
    """Removes what killed workers have left."""
    for folder in every.iterdir():
        with suppress(OSError):
            os.close(_held(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
            _remove(folder)


def _remove(folder: Path) -> None:
    # Python's rmtree stops at folders that are very deep, or closed to their owner.
    for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
        subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)
