"""A thread for each processor, and one that keeps them in step with the shared store."""

from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.embedded.liveness import liveness_on
from opgauge.service.dispatch.embedded.processor import POLL_SECONDS, Processor
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.errors import Unavailable
from opgauge.service.settings import Settings
from opgauge.service.store import devices, queue, tasks, tokens
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import can_confine
from opgauge.wire.task import TaskRunner
from opgauge.wire.worker import Presence


class EmbeddedDispatcher(Dispatcher):
    """With `one_shot`, it runs only the jobs submitted through it, and nobody else runs those."""

    def __init__(
        self, db: Database, settings: Settings, runner: TaskRunner, *, one_shot: bool = False
    ) -> None:
        super().__init__(db)
        self._own = runner.devices()
        self._one_shot = one_shot
        self._allow_custom_code = settings.allow_custom_code or one_shot
        self._liveness = liveness_on(db)
        self.process = self._liveness.name if one_shot else None
        peers = self._own_as_peers if one_shot else devices.statuses
        self._announced: Presence | None = None
        self._processors = {
            name: Processor(
                db, runner, partial(self._statuses, name), peers, self._liveness.name, one_shot
            )
            for name in {device.processor for device in self._own}
        }
        self._keeper = Periodic("task keeper", self._keep, POLL_SECONDS)
        self._announcer = Periodic("device announcer", self._announce, devices.ANNOUNCE_SECONDS)

    def devices(self) -> list[DeviceStatus]:
        own = {device.id: device for device in self._statuses()}
        others = [] if self._one_shot else super().devices()
        return [*own.values(), *(device for device in others if device.id not in own)]

    def start(self) -> None:
        self._announce()
        for processor in self._processors.values():
            processor.start()
        self._keeper.start()
        self._announcer.start()

    def wake(self) -> None:
        for processor in self._processors.values():
            processor.wake()
        if any(processor.task for processor in self._processors.values()):
            self._keeper.wake()

    def stop(self) -> None:
        self._announcer.stop()
        self._keeper.stop()
        for processor in self._processors.values():
            processor.stop()
        with suppress(Unavailable):
            self._announce(leaving=True)
        self._liveness.close()

    def _runs_custom_code(self) -> bool:
        is_allowed = self._allow_custom_code or not tokens.are_required(self.db)
        return is_allowed and can_confine(self._own)

    def _statuses(self, processor: str | None = None) -> list[DeviceStatus]:
        custom_code = self._runs_custom_code()
        return [
            DeviceStatus(
                **dict(device),
                online=True,
                healthy=device.id not in self._processors[device.processor].health.failures,
                custom_code=custom_code,
                last_seen=now(),
            )
            for device in self._own
            if processor in (None, device.processor)
        ]

    def _own_as_peers(self, _: Connection) -> list[DeviceStatus]:
        return self._statuses()

    def _presence(self, leaving: bool = False) -> Presence:
        return Presence(
            devices=self._own,
            custom_code=self._runs_custom_code(),
            unhealthy=[device.id for device in self._statuses() if not device.healthy],
            leaving=leaving,
        )

    def _announce(self, leaving: bool = False) -> None:
        presence = self._presence(leaving)
        devices.announce(self.db, presence, passing=self._one_shot)
        self._announced = presence

    def _keep(self) -> None:
        self._liveness.renew()
        for processor in self._processors.values():
            processor.store_results()
        # Noted before the query, so that a task which starts meanwhile is not taken for ended.
        busy = [(processor, processor.task) for processor in self._processors.values()]
        running = queue.running(self.db)
        for processor, task in busy:
            if task and (task.id, task.attempt, self._liveness.name) not in running:
                processor.interrupt(task)
        if self._one_shot:
            return
        if self._presence() != self._announced:
            self._announcer.wake()
        for task_id, attempt, holder in running:
            if self._liveness.is_dead(holder):
                tasks.release(self.db, task_id, attempt, holder, lost=True)
        for process in filter(self._liveness.is_dead, queue.processes(self.db)):
            queue.disown(self.db, process)
