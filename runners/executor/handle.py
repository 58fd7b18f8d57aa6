"""A device behind a child process, which is replaced whenever it dies."""

import threading
from typing import Any

from opgauge.base.errors import HostFault
from opgauge.check.memory import Bytes
from opgauge.runners.backends.base import Unavailable
from opgauge.runners.executor.assistants import Assistants
from opgauge.runners.executor.process import Crash, Process, Timeout, Wrapping
from opgauge.runners.executor.protocol import WINDOW_BYTES, Call
from opgauge.runners.executor.sandbox import Sandbox, SandboxSettings
from opgauge.runners.settings import RunnerSettings
from opgauge.tensor.bulk import copy_into
from opgauge.wire.device import Device

# For all but compilers and kernels: a start, an allocation, a transfer.
_PATIENCE_SECONDS = 120.0


class Interrupted(Exception):
    """Another thread asked the task to stop."""


class DeviceLost(HostFault):
    """A fresh child cannot open the device."""


class Executor:
    """For one thread, but for `interrupt`."""

    def __init__(
        self, backend: str, settings: RunnerSettings, wrapping: Wrapping | None = None
    ) -> None:
        self.settings = settings
        self.device_id: str | None = None
        """The device that the child opens. None takes the first."""
        self.interrupted = threading.Event()
        self.workspaces: dict[str, object] = {}
        """Those that the present child holds."""
        self.trusted = self
        """One on the same device that has run no submitted code, for what later jobs will use."""
        self.calls = 0
        """While this stays the same, so does the device's memory."""
        self.assistants = Assistants(self._twin)
        self._backend = backend
        self._wrapping = wrapping or Wrapping()
        self._process: Process | None = None
        self._is_open = self._is_for_timing = self._is_steady = False
        self._posted: list[Call] = []
        self._window_used = 0

    def within(self, sandbox: Sandbox) -> "Executor":
        other = Executor(self._backend, sandbox.settings, self._wrapping)
        other.trusted, other.interrupted = self, self.interrupted
        return other

    def _twin(self) -> "Executor":
        """Another process on the same device, under the same confinement."""
        other = Executor(self._backend, self.settings, self._wrapping)
        other.device_id = self.device_id
        return other

    def devices(self) -> list[Device]:
        try:
            return [Device.model_validate(fields) for fields in self._request("devices", ())]
        except HostFault as error:
            raise Unavailable(str(error)) from error

    def use_for_timing(self) -> None:
        """From now on. A child that is unfit for that is replaced."""
        self._is_for_timing = True
        if self._is_open and not self._is_steady:
            self.close()

    def call(self, method: str, *arguments: object, timeout_s: float = _PATIENCE_SECONDS) -> Any:
        self._open()
        self.calls += 1
        return self._request(method, arguments, timeout_s)

    def post(self, method: str, *arguments: object) -> None:
        """For a quick call that has no value. It goes with the next `call`, since a round trip
        costs more than it does."""
        self._open()
        self.calls += 1
        self._posted.append((method, arguments))

    def stage(self, data: Bytes) -> slice:
        """Puts bytes in the window, for a call that is posted next."""
        self._open()
        if self._window_used + data.size > WINDOW_BYTES:
            self.flush()
        place = slice(self._window_used, self._window_used + data.size)
        copy_into(self.window[place], data)
        self._window_used = place.stop
        return place

    def flush(self) -> None:
        if self._posted:
            method, arguments = self._posted.pop()
            self.call(method, *arguments)

    @property
    def window(self) -> Bytes:
        return self._running().window

    def take_output(self, settle_s: float = 0.0) -> str:
        return self._process.take_output(settle_s) if self._process else ""

    def release_workspaces(self, prefix: str = "") -> None:
        if names := [name for name in self.workspaces if name.startswith(prefix)]:
            self.call("release", names)
            self.workspaces = {k: v for k, v in self.workspaces.items() if k not in names}

    def interrupt(self) -> None:
        self.interrupted.set()
        if (process := self._process) is not None:
            process.kill()

    def revive(self) -> None:
        """Before a task: a child that was killed while idle is no fault of the next case."""
        if self.interrupted.is_set() or (self._process and self._process.has_ended()):
            self.close()
        self.interrupted.clear()

    def close(self) -> None:
        """The next call starts another child."""
        if self._process is not None:
            self._process.close()
        self.assistants.close()
        self._is_open = False
        self._posted, self._window_used = [], 0
        self.workspaces.clear()

    def _running(self) -> Process:
        if self._process is None or not self._process.is_alive:
            self._process = Process(self._backend, self.settings, self._wrapping)
        return self._process

    def _open(self) -> None:
        if self._is_open:
            return
        try:
            self._is_steady = self._request("open", (self.device_id, self._is_for_timing))
        except (Unavailable, Crash, Timeout) as error:
            self.close()
            where = " in the sandbox" if isinstance(self.settings, SandboxSettings) else ""
            raise DeviceLost(f"the device does not open{where}: {error}") from error
        self._is_open = True

    def _request(
        self, method: str, arguments: tuple[object, ...], timeout_s: float = _PATIENCE_SECONDS
    ) -> Any:
        process = self._running()
        calls, self._posted, self._window_used = [*self._posted, (method, arguments)], [], 0
        try:
            if not self.interrupted.is_set():
                return process.call(calls, timeout_s)
        except (Crash, HostFault):
            if not self.interrupted.is_set():
                raise
        finally:
            if not process.is_alive:
                self.close()
        raise Interrupted
