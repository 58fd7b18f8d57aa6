"""Which processes on a shared store are alive: each holds a lock that ends however it does."""

import fcntl
import secrets
from abc import ABC, abstractmethod
from pathlib import Path

from sqlalchemy import Connection, func, select

from opgauge.service.errors import Unavailable
from opgauge.service.store.database import Database, outages

_PREFIX = "process-"


class Liveness(ABC):
    def __init__(self) -> None:
        self.name = _PREFIX + secrets.token_hex(7)

    def is_dead(self, name: str) -> bool:
        """False for a lab worker's name: the broker watches over those."""
        return name != self.name and name.startswith(_PREFIX) and self._is_unlocked(name)

    @abstractmethod
    def renew(self) -> None:
        """Take the lock again if it was lost."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _is_unlocked(self, name: str) -> bool: ...


def liveness_on(db: Database) -> Liveness:
    return _FileLock(db) if db.is_sqlite else _SessionLock(db)


class _FileLock(Liveness):
    def __init__(self, db: Database) -> None:
        super().__init__()
        self._folder = Path(f"{db.engine.url.database}-processes").absolute()
        self._folder.mkdir(exist_ok=True)
        self._lock = (self._folder / self.name).open("w")
        self.renew()

    def renew(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        (self._folder / self.name).unlink(missing_ok=True)
        self._lock.close()

    def _is_unlocked(self, name: str) -> bool:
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


class _SessionLock(Liveness):
    """PostgreSQL's processes may be on several hosts, so the lock is the database's."""

    def __init__(self, db: Database) -> None:
        super().__init__()
        self._db = db
        self._session: Connection | None = None
        self.renew()

    def renew(self) -> None:
        try:
            with outages():
                if self._session is None:
                    self._session = self._db.engine.connect()
                    self._session.execute(select(func.pg_advisory_lock(_key(self.name))))
                else:
                    self._session.execute(select(1))
        except Unavailable:
            self.close()
            raise

    def close(self) -> None:
        if self._session is not None:
            # Back in the pool, the session would keep its lock.
            self._session.invalidate()
            self._session.close()
            self._session = None

    def _is_unlocked(self, name: str) -> bool:
        with self._db.read() as connection:
            return bool(
                connection.scalar(select(func.pg_try_advisory_xact_lock_shared(_key(name))))
            )


def _key(name: str) -> int:
    return int(name.removeprefix(_PREFIX), 16)
