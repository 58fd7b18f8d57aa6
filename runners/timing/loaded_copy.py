"""The built-in copy, set up on a device: the ceiling, the canary and the cache sweeper."""

import numpy as np

from opgauge.check.memory import Memory
from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Planner
from opgauge.kernels import Copy, builtin_kernel
from opgauge.runners.executor.handle import Executor, Workspace
from opgauge.runners.session.loaded_case import planner_for
from opgauge.wire.device import Device

# An odd number of vectors, so that a copy from the wrong place shows.
_PERIOD_BYTES = 16 * 4099


class LoadedCopy:
    """Moves `traffic` bytes, half read and half written, or as near as the device allows."""

    def __init__(self, executor: Executor, device: Device, name: str, traffic: int) -> None:
        self._size = max(min(traffic // 2, device.limits.max_buffer) // 16 * 16, 16)
        self._noise = np.random.default_rng(0).integers(256, size=_PERIOD_BYTES, dtype=np.uint8)
        case = Copy(shape=(self._size // 4,))
        kernel = builtin_kernel(case, device.backend)
        self.planner: Planner = planner_for(executor, kernel, case, device)
        sizes = {"x": self._size, "y": self._size}
        self.workspace = Workspace(executor, name, sizes, self._load, guard=0)

    def default_plan(self) -> Plan:
        return self.planner.plan(self.planner.default())

    def copies_rightly(self, plan: Plan) -> bool:
        """Both ends and the middle: a copy that left out work would be a false ceiling."""
        self.workspace.ensure()
        self.workspace.fill("y", 0)
        self.workspace.executor.call("launch", self.workspace.name, plan)
        found = np.empty(min(_PERIOD_BYTES, self._size), np.uint8)
        for offset in (0, (self._size - found.size) // 8 * 4, self._size - found.size):
            self.workspace.read("y", offset, found)
            if not np.array_equal(found, np.roll(self._noise, -offset)[: found.size]):
                return False
        return True

    def _load(self, memory: Memory) -> None:
        # Some devices move constant data faster than real data.
        memory.write("x", 0, self._noise[: self._size])
        self.workspace.executor.call("repeat", self.workspace.name, "x", _PERIOD_BYTES)
        memory.fill("y", 0)
