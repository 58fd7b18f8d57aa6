"""opgauge's timer, without the float64 reference that makes a job on a large case take seconds.

Inputs are noise that is repeated on the device. In place of a check, stretches of each kernel's
outputs must agree with those of the first kernel that ran the case.
"""

from functools import cache

import numpy as np

from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.session.discovery import discover
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.timing.timer import Timer
from opgauge.tensor.quantized import BLOCK
from opgauge.wire.verdict import Problem

TIMEOUT_SECONDS = 30
# An odd number of blocks, so that rows differ.
_PERIOD = BLOCK * 65_537
_LARGEST_POSITION = 131_072
_STRETCHES, _STRETCH = 5, 8192


def find_device(backend, kind):
    """The first of that kind, or None."""
    executor = Executor(backend, RunnerSettings())
    try:
        return next((x for x in discover(backend, executor).devices if x.kind == kind), None)
    finally:
        executor.close()


def executor_for(device):
    executor = Executor(device.backend, RunnerSettings())
    executor.device_id = device.id
    return executor


def timer_for(device):
    return Timer(executor_for(device), device, "cold", TIMEOUT_SECONDS)


class Noise:
    """A case's tensors on a device, as the timer takes them."""

    def __init__(self, executor, case):
        self._specs = specs = case.tensor_specs()
        self._outputs = {name: spec for name, spec in specs.items() if spec.role == "output"}
        sizes = {name: spec.nbytes for name, spec in specs.items()}
        poison = {name: spec.value_type.unwritten for name, spec in self._outputs.items()}
        self.workspace = Workspace(executor, "case", sizes, poison, self._load)
        self.agreed = None
        """The stretches that the first kernel wrote."""
        self.not_compared = set()

    def tensors_for(self, plan):
        return self

    def spot_check(self, run):
        return []

    def inspect(self, run):
        found = {name: _stretches(run, name, spec) for name, spec in self._outputs.items()}
        self.agreed = self.agreed or found
        return [
            Problem(kind="mismatch", message=f"{name}: {wrong} sampled values differ", tensor=name)
            for name, spec in self._outputs.items()
            if name not in self.not_compared
            if (wrong := _differing(found[name], self.agreed[name], spec))
        ]

    def _load(self, memory):
        for seed, (name, spec) in enumerate(self._specs.items()):
            if spec.role == "input":
                period = _noise(seed, spec.dtype, spec.block_type, spec.numpy_type)[: spec.nbytes]
                memory.write(name, 0, period)
                self.workspace.executor.call("repeat", "case", name, period.size)


@cache
def _noise(seed, dtype, block_type, numpy_type):
    rng = np.random.default_rng(seed)
    if dtype == "i32":
        return rng.integers(_LARGEST_POSITION, size=_PERIOD, dtype=np.int32).view(np.uint8)
    values = rng.standard_normal((_PERIOD // BLOCK, BLOCK), np.float32)
    stored = block_type.encode(values) if block_type else values.astype(numpy_type)
    return stored.reshape(-1).view(np.uint8)


def _stretches(run, name, spec):
    """Evenly spaced, from the first element to the last."""
    size = spec.nbytes // spec.numpy_type.itemsize
    found = np.empty((_STRETCHES, min(size, _STRETCH)), spec.numpy_type)
    for stretch, start in zip(
        found, np.linspace(0, size - found.shape[1], _STRETCHES), strict=True
    ):
        run.read(name, int(start) * found.itemsize, stretch.view(np.uint8))
    return found.astype(np.float64)


def _differing(found, agreed, spec):
    """Loosely: it finds work that is left out, and no lost precision. A NaN always differs."""
    if not spec.is_float:
        return np.count_nonzero(found != agreed)
    share = max(8 * spec.value_type.epsilon, 0.03)
    room = share * (np.abs(agreed) + np.abs(agreed).mean()) + 2 * spec.value_type.spacing(agreed)
    return np.count_nonzero(~(np.abs(found - agreed) <= room))
