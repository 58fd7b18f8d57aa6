"""One executor process, as its worker sees it."""

import fcntl
import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from pydantic_core import from_json

from opgauge.base import limits
from opgauge.base.errors import HostFault
from opgauge.runners.backends.base import NotCapturable
from opgauge.runners.executor import cache, memory_file
from opgauge.runners.executor.protocol import REFUSALS, REPLY_BYTES, WINDOW_BYTES, Call, map_window
from opgauge.runners.executor.sandbox import SandboxSettings
from opgauge.runners.settings import RunnerSettings

# What loaders, drivers and compilers read. Credentials have other names, and stay behind.
_PASSED_NAMES = {"PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME"}
_PASSED_PREFIXES = (
    *("XDG_CACHE_", "XDG_CONFIG_", "XDG_DATA_", "OCL_", "OPENCL_", "POCL_", "RUSTICL_"),
    *("VK_", "MESA_", "LP_", "GALLIVM_", "RADV_", "ANV_", "CUDA_", "NVIDIA_", "__GL_", "CUPY_"),
    *("HIP_", "ROCM_", "ROCR_", "HSA_", "AMD_", "GPU_", "ZE_", "OPGAUGE_HOST_NAME"),
    *("CL_CONFIG_", "INTEL_", "PAN_", "MALI_", "TU_", "HIPRTC_"),
    # Not all of Triton's and PyTorch's: those of their remote caches hold passwords.
    *("PYOPENCL_", "TRITON_CACHE_DIR", "TRITON_PTXAS_", "TRITON_LIBCUDA_", "PYTORCH_CUDA_"),
    *("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCH_CUDA_ARCH_LIST"),
)
_LAST_WORDS_SECONDS = 2.0
_HALF_A_MESSAGE_TIMEOUT = struct.pack("ll", 120, 0)
# A service manager, a terminal, an admin or a host short of memory sends these. No kernel does.
_OUTSIDE_SIGNALS = {
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGKILL, signal.SIGXCPU, signal.SIGXFSZ),
}


class Crash(Exception):
    """The child died, or its driver failed. Either way it is gone."""


class Timeout(Exception):
    """The child did not answer in time, and was killed."""


@dataclass(frozen=True)
class Wrapping:
    """How a sanitizer changes the child."""

    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


class Process:
    def __init__(self, backend: str, settings: RunnerSettings, wrapping: Wrapping) -> None:
        ours, theirs = socket.socketpair()
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, _HALF_A_MESSAGE_TIMEOUT)
        self._printed, printing = os.pipe()
        # A child that shortened it would crash the worker.
        window = memory_file.create("opgauge-window", sealed_size=WINDOW_BYTES)
        passed = (theirs.detach(), window)
        self.window = map_window(window)
        self._connection = Connection(ours.detach())
        self._output = bytearray()
        self.is_alive = True
        command = [sys.executable, "-P", "-m", "opgauge.runners.executor.child", backend]
        command += map(str, (settings.cache_dir.absolute(), *passed, settings.executor_memory_mb))
        environment = _clean_environment() | dict(wrapping.environment)
        self._copies = cache.copies_folder(settings.cache_dir)
        if isinstance(settings, SandboxSettings):
            command.append(json.dumps(settings.access))
        else:
            environment[cache.COPIES] = str(self._copies)
        try:
            self._child = subprocess.Popen(
                [*wrapping.command, *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=printing,
                stderr=printing,
                pass_fds=passed,
                start_new_session=True,
            )
        finally:
            for descriptor in (*passed, printing):
                os.close(descriptor)
        self._lifeline = _lifeline_to(self._child.pid)

    def call(self, calls: Sequence[Call], timeout_s: float) -> Any:
        try:
            self._connection.send(calls)
            if not self._listen(timeout_s, self._connection.fileno()):
                self.close()
                raise Timeout(f"no end after {timeout_s:.3g} s")
            reply = from_json(self._connection.recv_bytes(REPLY_BYTES))
            if "error" not in reply:
                return reply["value"]
            refusal, message = REFUSALS.get(reply["error"]), str(reply["message"])
        except (EOFError, OSError, ValueError, LookupError, TypeError):
            raise self._cause_of_death() from None
        if refusal in (None, NotCapturable):
            self.close()
        if refusal is not None:
            raise refusal(message)
        if reply["error"] == HostFault.__name__:
            raise HostFault(message)
        raise Crash(f"the driver failed with {reply['error']}: {message}".rstrip(": "))

    def take_output(self, settle_s: float = 0.0) -> str:
        """What the child has printed since the last time."""
        if self.is_alive:
            self._listen(settle_s)
        text, self._output = self._output.decode(errors="replace"), bytearray()
        return text.strip()

    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def kill(self) -> None:
        """From any thread. A call that is waiting ends as a crash."""
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        self.kill()
        # A process that is stuck inside a kernel driver does not die until that lets go.
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(30)
        shutil.rmtree(self._copies, ignore_errors=True)
        self._connection.close()
        for descriptor in (*self._lifeline, self._printed):
            os.close(descriptor)

    def _cause_of_death(self) -> Exception:
        self._listen(_LAST_WORDS_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_LAST_WORDS_SECONDS)
        status = self._child.returncode
        self.close()
        if status is None:
            return Crash("the process stopped answering sensibly")
        if status >= 0:
            return Crash(f"the process ended with status {status}")
        if -status in _OUTSIDE_SIGNALS:
            return HostFault(f"the executor was ended by {signal.Signals(-status).name}")
        return Crash(f"the process died of signal {-status} ({signal.strsignal(-status)})")

    def _listen(self, seconds: float, awaited: int | None = None) -> bool:
        """Collect output until `awaited` can be read, or with none until the output ends."""
        deadline = time.monotonic() + seconds
        poll = select.poll()
        for descriptor in (self._printed, awaited):
            if descriptor is not None:
                poll.register(descriptor, select.POLLIN)
        while True:
            left = deadline - time.monotonic()
            ready = dict(poll.poll(max(left, 0) * 1000))
            if self._printed in ready:
                printed = os.read(self._printed, 1 << 20)
                self._output += printed[: max(limits.LOG_CHARS - len(self._output), 0)]
                if not printed and awaited is None:
                    return True
                if not printed:
                    poll.unregister(self._printed)
            if awaited in ready:
                return True
            if not ready or left < 0:
                return False


def _lifeline_to(group: int) -> tuple[int, int]:
    """A pipe that the child cannot reach. When the worker closes either end, or dies, Linux kills
    the child's process group, even inside a hung driver."""
    ends = os.pipe()
    for end in ends:
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends


def _clean_environment() -> dict[str, str]:
    passed = {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_NAMES or name.startswith(_PASSED_PREFIXES)
    }
    # NumPy's idle threads would spin beside a CPU device's own.
    return passed | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
