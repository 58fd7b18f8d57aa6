"""The requests that the child answers: each public method is one, and returns JSON."""

import importlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from opgauge.base import limits
from opgauge.base.errors import Unsupported
from opgauge.kernel.plan import Argument, Plan
from opgauge.kernel.promises import promises_of
from opgauge.runners.backends.base import (
    LARGE_TRANSFER_BYTES,
    Adapter,
    Batch,
    Bytes,
    Dispatch,
    Kernel,
    Region,
    Unavailable,
)
from opgauge.runners.executor.buffers import Buffers
from opgauge.runners.executor.programs import Programs
from opgauge.runners.executor.protocol import Series, Stretch

_BATCHES_KEPT = 32
# By then, programs that are in the driver's cache have been loaded.
_CACHED_SECONDS = 0.05


class Requests:
    def __init__(self, backend: str, cache_dir: Path, window: Bytes) -> None:
        self._backend = backend
        self._cache_dir = cache_dir
        self._window = window
        self._is_pinned = False
        self._workspaces: dict[str, Buffers] = {}
        self._batches: dict[Series, Batch] = {}

    def devices(self) -> list[dict[str, Any]]:
        return [adapter.device.model_dump(mode="json") for adapter in self._adapters]

    def open(self, device_id: str | None, is_for_timing: bool) -> bool:
        """None takes the first device, which under a simulator is the only one. True if it is fit
        for timing."""
        for adapter in self._adapters:
            if device_id in (None, adapter.device.id):
                self._context = adapter.open(self._cache_dir)
                if is_for_timing:
                    self._context.steady()
                self._features = adapter.device.features
                self._programs = Programs(self._context, self._cache_dir)
                return self._context.is_steady
        raise Unavailable("the driver no longer lists this device")

    def create(
        self,
        workspace: str,
        sizes: Mapping[str, int],
        poison: Mapping[str, int],
        guard: int,
        in_place: Mapping[str, str],
    ) -> None:
        self._release([workspace])
        if not self._is_pinned and sum(sizes.values()) >= LARGE_TRANSFER_BYTES:
            self._context.pin(self._window)
            self._is_pinned = True
        self._workspaces[workspace] = Buffers(self._context, sizes, poison, guard, in_place)
        self._workspaces[workspace].allocate()

    def release(self, workspaces: Sequence[str]) -> None:
        self._release(workspaces)
        if not self._workspaces:
            self._context.free_spares()

    def write(self, workspace: str, tensor: str, offset: int, staged: slice) -> None:
        data = self._window[staged]
        self._context.write(self._workspaces[workspace].to_write(tensor, offset, data.size), data)

    def read(self, workspace: str, stretches: Sequence[Stretch]) -> None:
        """They follow each other in the window."""
        buffers = self._workspaces[workspace]
        regions = [buffers.tensor(x.tensor, x.copy).part(x.offset, x.nbytes) for x in stretches]
        self._context.read_all(regions, self._window)

    def fill(self, workspace: str, tensor: str, word: int) -> None:
        self._context.fill(self._workspaces[workspace].to_write(tensor), word)

    def copy(self, workspace: str, source: str, target: str) -> None:
        self._workspaces[workspace].copy(source, target)

    def repeat(self, workspace: str, tensor: str, period: int) -> None:
        self._context.repeat(self._workspaces[workspace].tensor(tensor, 0), period)

    def begin_compiling(self, plans: Sequence[Plan]) -> None:
        self._programs.begin(plans)

    def compile(self, plans: Sequence[Plan]) -> None:
        self._programs.compile(plans)

    def compile_or_leave(self, plans: Sequence[Plan]) -> tuple[int, list[int]]:
        """How many assistants could help, and the places of the plans that are left to them."""
        most = self._context.assistants
        return most, self._programs.compile_within(plans, _CACHED_SECONDS if most else None)

    def prepare(self, workspace: str, plan: Plan) -> dict[str, Any]:
        """All that comes before a launch, which has a time limit of its own."""
        kernels = self._programs.kernels(plan)
        self._batch(Series(workspace, plan))
        log = "\n".join(dict.fromkeys(kernel.log for kernel in kernels if kernel.log))
        is_relaxed = any(kernel.is_relaxed for kernel in kernels)
        return {
            "log": log[: limits.LOG_CHARS],
            "fixed_sizes": [kernel.fixed_size for kernel in kernels],
            "promises": asdict(promises_of(self._backend, self._features, plan, is_relaxed)),
        }

    def launch(
        self, workspace: str, plan: Plan, then_read: Sequence[Stretch]
    ) -> tuple[list[str], list[str]]:
        """Run once, on fresh scratch buffers. Names those whose guard bands were written, and the
        zeroed ones that were not left so."""
        buffers, series = self._workspaces[workspace], Series(workspace, plan)
        buffers.reset_scratch(series)
        self._context.run([self._batch(series)])
        self.read(workspace, then_read)
        overrun = [each.name for each in plan.scratch if buffers.scratch_is_overrun(each)]
        return overrun, [each.name for each in plan.scratch if buffers.scratch_is_left_dirty(each)]

    def time(self, series: Sequence[Series]) -> list[float]:
        """The seconds of each, run with no gap between them. What the last one writes is
        poisoned before the first begins."""
        last = series[-1]
        buffers = self._workspaces[last.workspace]
        if lacking := buffers.lacking(last):
            self._forget_batches(last.workspace)
            buffers.grow(lacking)
        batches = list(map(self._batch, series))
        for batch in batches:
            batch.ready_for_timing()
        buffers.reset(last)
        seconds = self._context.run(batches)
        if any(map(math.isnan, seconds)):
            raise Unsupported(
                "this driver's clock counts the time that the function spends in Python, so it "
                "cannot be timed; enqueue all its work on the given queue, and do not wait for it"
            )
        return seconds

    @cached_property
    def _adapters(self) -> list[Adapter]:
        try:
            module = importlib.import_module(f"opgauge.runners.backends.{self._backend}")
        except (ImportError, OSError) as error:
            raise Unavailable(f"its library does not load ({str(error).strip()})") from error
        adapters: list[Adapter] = module.adapters()
        return adapters

    def _release(self, workspaces: Sequence[str]) -> None:
        for workspace in self._workspaces.keys() & workspaces:
            self._forget_batches(workspace)
            self._workspaces.pop(workspace).release()

    def _batch(self, series: Series) -> Batch:
        batch = self._batches.pop(series, None)
        if batch is None:
            distinct = min(series.runs, math.lcm(series.inputs, len(series.outputs)))
            kernels = self._programs.kernels(series.plan)
            turns = [self._dispatches(series, kernels, run) for run in range(distinct)]
            runs = (turns[run % distinct] for run in range(series.runs))
            batch = self._context.record([dispatch for run in runs for dispatch in run])
        self._batches[series] = batch
        if len(self._batches) > _BATCHES_KEPT:
            self._batches.pop(next(iter(self._batches))).release()
        return batch

    def _forget_batches(self, workspace: str) -> None:
        for series in [series for series in self._batches if series.workspace == workspace]:
            self._batches.pop(series).release()

    def _dispatches(self, series: Series, kernels: list[Kernel], run: int) -> list[Dispatch]:
        buffers = self._workspaces[series.workspace]

        def region(argument: Argument) -> Region | None:
            if argument.kind == "constant":
                return buffers.constant(argument.data)
            if argument.kind != "buffer":
                return None
            whole, start = buffers.argument(argument.name, series, run), argument.start
            return whole.part(start, whole.nbytes - start, whole.slack) if start else whole

        return [
            Dispatch(kernel, step.grid, step.arguments, [region(a) for a in step.arguments])
            for step, kernel in zip(series.plan.steps, kernels, strict=True)
        ]
