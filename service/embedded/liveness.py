"""Which processes on a shared store are alive. The kernel drops a file lock however one ends."""

import fcntl
import secrets
from pathlib import Path

_PREFIX = "process-"


class Liveness:
    def __init__(self, folder: Path) -> None:
        self.name = _PREFIX + secrets.token_hex(8)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = (folder / self.name).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def is_dead(self, name: str) -> bool:
        """False for a lab worker's name: the broker watches over those."""
        if not name.startswith(_PREFIX):
            return False
        path = self._folder / name
        try:
            with path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except FileNotFoundError:
            return True
        path.unlink(missing_ok=True)
        return True

    def close(self) -> None:
        (self._folder / self.name).unlink(missing_ok=True)
        self._lock.close()
