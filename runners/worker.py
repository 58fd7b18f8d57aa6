"""A host's devices, ready to run tasks. Embedded and lab dispatch both drive this."""

import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from opgauge.base.errors import HostFault
from opgauge.base.models import Backend
from opgauge.check.shared import SharedFor, SliceCases, shared_if_small
from opgauge.runners.executor.assistants import Assistants
from opgauge.runners.executor.handle import Executor, Interrupted
from opgauge.runners.executor.process import Wrapping
from opgauge.runners.executor.sandbox import why_unavailable
from opgauge.runners.launch.evidence import FAULTS
from opgauge.runners.session import locks
from opgauge.runners.session.ahead import Calculator, WorkAhead
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.session.discovery import REMEDIES, discover
from opgauge.runners.session.readiness import problem_with
from opgauge.runners.session.sanitizers import VALIDATION
from opgauge.runners.session.task_run import TaskRun
from opgauge.runners.settings import RunnerSettings
from opgauge.tensor import recycling
from opgauge.wire.device import NO_SANDBOX, BackendStatus, Device
from opgauge.wire.task import Task, TaskLink

log = logging.getLogger(__name__)


class Worker:
    """The `TaskRunner` for real devices. `backends` limits which of them are looked for.
    One that `serves_others` runs their code in a sandbox, unless its settings turn that off."""

    def __init__(
        self,
        tags: Iterable[str] = (),
        settings: RunnerSettings | None = None,
        backends: Iterable[Backend] = tuple(REMEDIES),
        serves_others: bool = False,
    ) -> None:
        self._tags = list(tags)
        self._settings = settings or RunnerSettings()
        self._wanted = list(backends)
        self._sessions: dict[str, DeviceSession] = {}
        self._calculators = Assistants(Calculator)
        self._slices: dict[str, SliceCases] = {}
        """By processor."""
        self._statuses: list[BackendStatus] | None = None
        self._discovering = threading.Lock()
        self._sandbox = "on" if serves_others and self._settings.sandbox else "off"
        if self._sandbox == "on" and (cause := why_unavailable()):
            self._sandbox = "unavailable"
            log.warning("%s. The cause: %s", NO_SANDBOX, cause)

    def backends(self) -> list[BackendStatus]:
        with self._discovering:
            if self._statuses is None:
                with ThreadPoolExecutor() as pool:
                    self._statuses = list(pool.map(self._discover, self._wanted))
            return self._statuses

    def devices(self) -> list[Device]:
        return [device for status in self.backends() for device in status.devices]

    def run(self, task: Task, link: TaskLink) -> None:
        with (
            suppress(Interrupted),
            _blaming_the_host(),
            self._using(task.device_id, link) as own,
            self._for_task(own, task) as session,
        ):
            strayed, ahead = False, WorkAhead(self._calculators)
            peers = self._peers_of(own.device) if task.has_other_devices else []
            kept = self._kept_for(task, own.device, peers)
            outcomes = TaskRun(session, task, link.blob, ahead, kept, peers).outcomes()
            try:
                for index, outcome in outcomes:
                    strayed |= any(each.kind == "out_of_bounds" for each in outcome.problems)
                    if session.executor.interrupted.is_set() or not link.report(index, outcome):
                        break
            finally:
                outcomes.close()
                ahead.stop()
                # A write that reached the guard bands may have gone past them too.
                if strayed:
                    session.executor.close()

    def is_healthy(self, device_id: str) -> bool:
        self.backends()
        return problem_with(self, self._sessions[device_id].device) is None

    def interrupt(self, device_id: str) -> None:
        self._sessions[device_id].interrupt()

    def close(self) -> None:
        with self._discovering:
            for session in self._sessions.values():
                session.close()
        self._calculators.close()

    @contextmanager
    def _using(self, device_id: str, link: TaskLink) -> Iterator[DeviceSession]:
        self.backends()
        session = self._sessions[device_id]
        executor = session.executor
        executor.revive()
        device = session.device

        def on_wait(is_waiting: bool) -> None:
            cause = f"the processor of {device.name} on {device.host} is held by another run"
            link.waiting(cause if is_waiting else None)

        with locks.holding(
            self._settings.lock_dir, device.processor, executor.interrupted, on_wait
        ):
            try:
                yield session
            finally:
                # An idle worker holds no device memory.
                session.sanitizing.close()
                with suppress(HostFault, *FAULTS):
                    executor.release_workspaces()
                recycling.free_unused()

    def _for_task(self, own: DeviceSession, task: Task) -> AbstractContextManager[DeviceSession]:
        is_confined = self._sandbox != "off" and task.has_custom_code
        return own.sandboxed(task.job_id) if is_confined else nullcontext(own)

    def _peers_of(self, device: Device) -> list[Device]:
        return [x for x in self.devices() if x.processor == device.processor and x.id != device.id]

    def _kept_for(self, task: Task, device: Device, peers: list[Device]) -> SharedFor:
        name = task.job_id, [item.index for item in task.cases]
        kept = self._slices.pop(device.processor, None)
        kept = kept if kept and kept.name == name else None
        if peers:
            self._slices[device.processor] = kept = kept or SliceCases(name)
        return kept.shared_for if kept else shared_if_small

    def _discover(self, backend: Backend) -> BackendStatus:
        # The child that lists the devices stays on, to serve the first of them.
        first = self._executor(backend)
        status = discover(backend, first)
        settled = {"tags": self._tags, "sandbox": self._sandbox}
        devices = [device.model_copy(update=settled) for device in status.devices]
        for device in devices:
            executor = first if device is devices[0] else self._executor(backend)
            self._sessions[device.id] = DeviceSession(device, executor)
        if not devices:
            first.close()
        return status.model_copy(update={"devices": devices})

    def _executor(self, backend: Backend) -> Executor:
        validates = backend == "vulkan" and self._settings.vulkan_validation
        return Executor(
            backend, self._settings, Wrapping(environment=VALIDATION if validates else {})
        )


@contextmanager
def _blaming_the_host() -> Iterator[None]:
    """No kernel runs in the worker's own process."""
    try:
        yield
    except OSError as error:
        raise HostFault(f"the worker's host refused it: {error}") from error
    except MemoryError as error:
        raise HostFault("the worker's host has too little memory for this case") from error
