"""How stored tasks reach workers."""

from opgauge.service.store import devices
from opgauge.service.store.database import Database
from opgauge.wire.api import DeviceStatus


class Dispatcher:
    """This base hands out nothing: it leaves the tasks to other processes on the same store."""

    process: str | None = None
    """Set when only this process is to run the jobs that are submitted through it."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def devices(self) -> list[DeviceStatus]:
        """Those that a job may choose from."""
        return devices.every(self.db)

    def start(self) -> None:
        pass

    def wake(self) -> None:
        """Tasks were stored, released or cancelled. Called from any thread; returns at once."""

    def stop(self) -> None:
        pass
