"""The kernels that measure a device's arithmetic, set up on it."""

import numpy as np

from opgauge.check.memory import Memory, Spot
from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Planner
from opgauge.kernels import Peak, builtin_kernel
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch.sources import planner_for
from opgauge.wire.device import Device
from opgauge.wire.verdict import Problem

_THREADS = {"gpu": 1 << 21, "cpu": 1 << 11}
_POISON = 0x7FDA5A5A
_READ_AT_EACH_END = 64


class LoadedPeak:
    """Each thread's result is the number of its multiply-adds, so only work that was done
    counts."""

    def __init__(self, executor: Executor, device: Device, factors: str) -> None:
        self._threads = _THREADS[device.kind]
        case = Peak.model_validate({"shape": (self._threads,), "factors": factors})
        kernel = builtin_kernel(case, device.backend)
        self.planner: Planner = planner_for(executor, kernel, case, device)
        sizes = {"y": 4 * self._threads}
        self.workspace = Workspace(executor, "peak", sizes, {"y": _POISON}, lambda _: None)
        self.flops = 0.0
        """Of the run that was checked last."""

    def tensors_for(self, plan: Plan) -> "LoadedPeak":
        return self

    def inspect(self, run: Memory) -> list[Problem]:
        counts = np.empty((2, _READ_AT_EACH_END), np.float32)
        for offset, end in zip((0, self.workspace.nbytes - counts[0].nbytes), counts, strict=True):
            end[:] = run.read("y", offset, end.nbytes).view(np.float32)
        self.flops = 2.0 * self._threads * float(counts[0, 0])
        if (counts == counts[0, 0]).all():
            return []
        return [Problem(kind="mismatch", message="y: the threads' counts differ", tensor="y")]

    def spots(self, count: int) -> list[Spot]:
        """None, since each of its few samples is inspected."""
        return []
