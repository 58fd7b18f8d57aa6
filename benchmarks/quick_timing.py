"""opgauge's timer, without the float64 reference that makes a job on a large case take seconds.

Inputs are noise that is repeated on the device. In place of a check, stretches of each kernel's
outputs must agree with those of the first kernel that ran the case.
"""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import shapes
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.session import locks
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
_LENIENCE = 0.02


def add_choices(parser):
    parser.add_argument("cases", nargs="*", type=shapes.from_title, help="'glu 64x8192 f16'")
    parser.add_argument("--seed", type=int, action="append", default=[], help="add its cases")
    parser.add_argument("--family", default="", help="a pattern for those cases' family or title")
    parser.add_argument("--backend", action="append", help="all three, if none is named")
    parser.add_argument("--kind", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--out", type=Path, default=os.devnull, help="gets every time, as JSON")


def chosen(options):
    """The cases and the devices."""
    drawn = (each for seed in options.seed for each in shapes.draw(seed))
    cases = options.cases + [
        case for case, family in drawn if re.search(options.family, f"{family} {case.title()}")
    ]
    if not cases:
        raise SystemExit("there is no case; name some, or give a --seed")
    backends = options.backend or ["hip", "opencl", "vulkan"]
    with ThreadPoolExecutor() as pool:
        devices = list(filter(None, pool.map(lambda x: find_device(x, options.kind), backends)))
    if not devices:
        raise SystemExit(f"there is no {options.kind} device")
    return list({case.key(): case for case in cases}.values()), devices


def append(path, row):
    with path.open("a") as file:
        print(json.dumps(row), file=file)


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
    (executor := executor_for(device)).use_for_timing()
    return Timer(executor, device, "cold", TIMEOUT_SECONDS)


def alone_on(device):
    """Keeps workers and other benchmarks off its processor."""
    return locks.holding(RunnerSettings().lock_dir, device.processor, threading.Event())


class Noise:
    """A case's tensors on a device, as the timer takes them. `is_lenient` is for another library's
    kernels, which may round at other places and order ties differently."""

    def __init__(self, executor, case, is_lenient=False):
        self._specs = specs = case.tensor_specs()
        self._outputs = {name: spec for name, spec in specs.items() if spec.role == "output"}
        sizes = {name: spec.nbytes for name, spec in specs.items()}
        poison = {name: spec.value_type.unwritten for name, spec in self._outputs.items()}
        self.workspace = Workspace(executor, "case", sizes, poison, self._load)
        self.agreed = None
        """The stretches that the first kernel wrote."""
        self._lenience = _LENIENCE * is_lenient
        if is_lenient and case.op == "topk":
            del self._outputs["indices"]

    def tensors_for(self, plan):
        return self

    def spots(self, count):
        return []

    def inspect(self, run):
        found = {name: _stretches(run, name, spec) for name, spec in self._outputs.items()}
        self.agreed = self.agreed or found
        return [
            Problem(kind="mismatch", message=f"{name}: {wrong} sampled values differ", tensor=name)
            for name, spec in self._outputs.items()
            if (wrong := _differing(found[name], self.agreed[name], spec))
            > self._lenience * found[name].size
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
        stretch[:] = run.read(name, int(start) * found.itemsize, stretch.nbytes).view(found.dtype)
    return found.astype(np.float64)


def _differing(found, agreed, spec):
    """Loosely: it finds work that is left out, and no lost precision. A NaN always differs."""
    if not spec.is_float:
        return np.count_nonzero(found != agreed)
    share = max(8 * spec.value_type.epsilon, 0.03)
    room = share * (np.abs(agreed) + np.abs(agreed).mean()) + 2 * spec.value_type.spacing(agreed)
    return np.count_nonzero(~(np.abs(found - agreed) <= room))
