"""The built-in copy, set up on a device: the ceiling, the canary and the cache sweeper."""

import random

import numpy as np

from opgauge.check.memory import Bytes, Memory, Spot
from opgauge.kernel.plan import Plan
from opgauge.kernel.planner import Planner
from opgauge.kernels import Copy, builtin_kernel
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import GUARD_BYTES, Workspace
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of
from opgauge.runners.launch.sources import planner_for
from opgauge.wire.device import Device
from opgauge.wire.verdict import Problem

# An odd number of vectors, so that a copy from the wrong place shows.
_PERIOD_BYTES = 16 * 4099
_NOISE = np.tile(np.random.default_rng(0).integers(256, size=_PERIOD_BYTES, dtype=np.uint8), 2)
_POISON = 0x7FDA5A5A
_TIMEOUT_SECONDS = 120.0


class LoadedCopy:
    """Moves `traffic` bytes, half read and half written, or as near as the device allows."""

    def __init__(self, executor: Executor, device: Device, name: str, traffic: int) -> None:
        most = device.limits.max_buffer - 2 * GUARD_BYTES
        self._size = max(min(traffic // 2, most) // 16 * 16, 16)
        self.shortfall = max(traffic / (2 * most), 1.0)
        """How many times more it would have moved in a buffer of any size."""
        case = Copy(shape=(self._size // 4,))
        kernel = builtin_kernel(case, device.backend)
        self.planner: Planner = planner_for(executor, kernel, case, device)
        sizes = {"x": self._size, "y": self._size}
        self.workspace = Workspace(executor, name, sizes, {"y": _POISON}, self._load)

    def default_plan(self) -> Plan:
        return self.planner.plan(self.planner.default())

    def tensors_for(self, plan: Plan) -> "LoadedCopy":
        return self

    def check(self, plan: Plan) -> Evidence:
        """A copy that left out work would be a false ceiling."""
        workspace = self.workspace
        try:
            workspace.ensure()
            workspace.fill("y", _POISON)
            workspace.launch(plan, _TIMEOUT_SECONDS)
            return Evidence(problems=tuple(self.inspect(workspace)))
        except FAULTS as fault:
            return evidence_of(fault, workspace.executor)

    def spots(self, count: int) -> list[Spot]:
        return [self._spot(random.random()) for _ in range(count)]

    def inspect(self, run: Memory) -> list[Problem]:
        for tensor, offset, nbytes, check in map(self._spot, (0, 0.5, 1)):
            if problems := check(run.read(tensor, offset, nbytes), run):
                return problems
        return []

    def _spot(self, place: float) -> Spot:
        """From 0 at the start of the output to 1 at its end."""
        size = min(_PERIOD_BYTES, self._size)
        offset = int(place * (self._size - size)) // 4 * 4

        def check(found: Bytes, _: Memory) -> list[Problem]:
            if np.array_equal(found, _NOISE[offset % _PERIOD_BYTES :][:size]):
                return []
            return [Problem(kind="mismatch", message="y: the copy differs from x", tensor="y")]

        return Spot("y", offset, size, check)

    def _load(self, memory: Memory) -> None:
        # Some devices move constant data faster than real data.
        memory.write("x", 0, _NOISE[: min(self._size, _PERIOD_BYTES)])
        self.workspace.executor.call("repeat", self.workspace.name, "x", _PERIOD_BYTES)
        memory.fill("y", _POISON)
