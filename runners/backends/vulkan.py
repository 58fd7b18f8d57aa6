"""Vulkan compute, through the `vulkan` package: device-local buffers and timestamp queries."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import vulkan as vk

from opgauge.base.errors import Unsupported
from opgauge.kernel.plan import Extent, Program
from opgauge.runners.backends import base, images, nvidia_clocks, vulkan_images, vulkan_memory
from opgauge.runners.backends.vulkan_blocks import Block, Blocks
from opgauge.runners.backends.vulkan_descriptors import Descriptors
from opgauge.runners.backends.vulkan_device import Physical, physical_devices
from opgauge.runners.backends.vulkan_pipeline import Pipeline

_STAGING_BYTES = 16 << 20
_ALL_STAGES = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | vk.VK_PIPELINE_STAGE_HOST_BIT
_ANY_ACCESS = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT


def adapters() -> list[base.Adapter]:
    return [base.Adapter(each.device, partial(Vulkan, each)) for each in physical_devices()]


@dataclass(frozen=True)
class _Buffer:
    handle: Any
    block: Block


@dataclass
class _Batch(base.Batch):
    context: "Vulkan"
    descriptors: Descriptors
    dispatches: Sequence[base.Dispatch]
    """Keeps the pipelines alive."""
    commands: Any = None

    def release(self) -> None:
        if self.commands is not None:
            self.context.free_commands(self.commands)
        self.descriptors.release()

    def ready_for_timing(self) -> None:
        if (device := self.context.device).vendor == "nvidia":
            nvidia_clocks.hold(device.processor)


class Vulkan(base.Context):
    compiles_local_size = True

    def __init__(self, physical: Physical, cache_dir: Path) -> None:
        self.device = physical.device
        self._physical = physical
        self._limits = physical.limits
        self._cache_dir = cache_dir
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=physical.family, pQueuePriorities=[1.0])
        create = vk.VkDeviceCreateInfo(
            pNext=physical.features.enabled,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=physical.features.extensions,
        )
        self.handle = vk.vkCreateDevice(physical.handle, create, None)
        self._queue = vk.vkGetDeviceQueue(self.handle, physical.family, 0)
        self._pool = vk.vkCreateCommandPool(
            self.handle, vk.VkCommandPoolCreateInfo(queueFamilyIndex=physical.family), None
        )
        self.alignment = max(
            self._limits.minStorageBufferOffsetAlignment,
            self._limits.minUniformBufferOffsetAlignment,
            self._limits.minTexelBufferOffsetAlignment,
        )
        self._images = vulkan_images.Images(self.handle, physical)
        self._blocks = Blocks(self.handle, physical)
        self._staging = self._allocate(_STAGING_BYTES, self._host_block)
        memory = self._staging.buffer.block.memory
        mapped = vk.vkMapMemory(self.handle, memory, 0, _STAGING_BYTES, 0)
        self._staged = np.frombuffer(mapped, np.uint8)
        self._staging_used = 0
        self._pinned: tuple[int, base.Region] | None = None
        """The window's address, and the device's view of it."""
        self._waiting: Any = None
        """The command buffer of the transfers that have not been submitted."""
        self._marks = cache(self._new_marks)
        self._anything = vk.VkMemoryBarrier(srcAccessMask=_ANY_ACCESS, dstAccessMask=_ANY_ACCESS)
        self._shader_writes = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
        )

    def allocate(self, nbytes: int) -> base.Region:
        return self._allocate(nbytes, self._blocks.take)

    def release(self, region: base.Region) -> None:
        self._finish()
        vk.vkDestroyBuffer(self.handle, region.buffer.handle, None)
        self._blocks.give_back(region.buffer.block)

    def free_spares(self) -> None:
        self._blocks.free_spares()

    def pin(self, window: base.Bytes) -> None:
        if found := vulkan_memory.buffer_over(self.handle, self._physical, window):
            buffer = _Buffer(found[0], Block(found[1]))
            self._pinned = window.ctypes.data, base.Region(buffer, 0, window.nbytes)

    def write(self, region: base.Region, data: base.Bytes) -> None:
        if source := self._in_window(data):
            self.copy(source, region)
            self._finish()
            return
        for start in range(0, data.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            staging = self._staging_for(piece.size)
            self._staged[staging.offset :][: piece.size] = piece
            self.copy(staging, region.part(start, piece.size))

    def read(self, region: base.Region, out: base.Bytes) -> None:
        for start in range(0, out.size, _STAGING_BYTES):
            self.read_all([region.part(start, min(out.size - start, _STAGING_BYTES))], out[start:])

    def read_all(self, regions: Sequence[base.Region], out: base.Bytes) -> None:
        out, start = out[: sum(region.nbytes for region in regions)], 0
        if not (direct := self._in_window(out)) and out.size > _STAGING_BYTES:
            super().read_all(regions, out)
            return
        target = direct or self._staging_for(out.size)
        for region in regions:
            self.copy(region, target.part(start, region.nbytes))
            start += region.nbytes
        self._finish()
        if not direct:
            out[:] = self._staged[target.offset :][: out.size]

    def fill(self, region: base.Region, word: int) -> None:
        with self._queued(region.nbytes) as commands:
            vk.vkCmdFillBuffer(commands, region.buffer.handle, region.offset, region.nbytes, word)

    def copy(self, source: base.Region, target: base.Region) -> None:
        span = vk.ffi.new("VkBufferCopy*", (source.offset, target.offset, source.nbytes))
        with self._queued(source.nbytes) as commands:
            vk.vkCmdCopyBuffer(commands, source.buffer.handle, target.buffer.handle, 1, span)

    def compile(self, folder: Path, program: Program, local: Extent | None) -> base.Kernel:
        return Pipeline(self.handle, self._physical, self._cache_dir, folder, program, local)

    def record(self, dispatches: Sequence[base.Dispatch]) -> base.Batch:
        # Images have memory of their own, for which spare blocks must leave room.
        if any(argument.image for dispatch in dispatches for argument in dispatch.arguments):
            self.free_spares()
        batch = _Batch(self, Descriptors(self.handle, self._physical, self._images), dispatches)
        try:
            batch.descriptors.bind(dispatches)
            batch.commands = self._begin(vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
            for dispatch in dispatches:
                self._dispatch(batch.commands, dispatch, *batch.descriptors.bound[id(dispatch)])
            vk.vkEndCommandBuffer(batch.commands)
        except BaseException:
            batch.release()
            raise
        return batch

    def run(self, batches: Sequence[_Batch]) -> list[float]:
        if own := images.in_use(batch.descriptors.images for batch in batches):
            with self._queued() as commands:
                for image in own:
                    image.load(commands)
        self._finish()
        seconds = self._timed(batches)
        if written := [image for image in own if image.shape.is_written]:
            with self._queued() as commands:
                for image in written:
                    image.store(commands)
        return seconds

    def free_commands(self, *commands: Any) -> None:
        vk.vkFreeCommandBuffers(self.handle, self._pool, len(commands), commands)

    def _timed(self, batches: Sequence[_Batch]) -> list[float]:
        if not self._physical.timestamp_bits:
            return [self._run_by_host_clock(batch) for batch in batches]
        count = len(batches) + 1
        queries, marks = self._marks(count)
        pairs = zip(batches, marks[1:], strict=True)
        self._submit(
            [marks[0], *(each for batch, mark in pairs for each in (batch.commands, mark))]
        )
        ticks = np.zeros(count, np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        target = vk.ffi.from_buffer(ticks)
        vk.vkGetQueryPoolResults(self.handle, queries, 0, count, ticks.nbytes, target, 8, flags)
        spans = np.diff(ticks) & np.uint64((1 << self._physical.timestamp_bits) - 1)
        return [float(span) * self._limits.timestampPeriod * 1e-9 for span in spans]

    def _new_marks(self, count: int) -> tuple[Any, list[Any]]:
        """A pool of timestamps, and a command buffer that writes each."""
        create = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        queries = vk.vkCreateQueryPool(self.handle, create, None)
        marks = [self._begin() for _ in range(count)]
        vk.vkCmdResetQueryPool(marks[0], queries, 0, count)
        for index, mark in enumerate(marks):
            vk.vkCmdWriteTimestamp(mark, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries, index)
            vk.vkEndCommandBuffer(mark)
        return queries, marks

    def _run_by_host_clock(self, batch: _Batch) -> float:
        start = time.perf_counter()
        self._submit([batch.commands])
        return time.perf_counter() - start

    def _host_block(self, needs: Any) -> Block:
        # Reading uncached host memory is ten times slower.
        host = vulkan_memory.HOST_MEMORY
        kinds = host | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, host
        return Block(vulkan_memory.allocate(self.handle, self._physical.handle, needs, *kinds))

    def _allocate(self, nbytes: int, block_for: Callable[[Any], Block]) -> base.Region:
        usage = (
            vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        handle = None
        try:
            create = vk.VkBufferCreateInfo(size=nbytes, usage=usage)
            handle = vk.vkCreateBuffer(self.handle, create, None)
            block = block_for(vk.vkGetBufferMemoryRequirements(self.handle, handle))
        except vulkan_memory.OUT_OF_MEMORY as error:
            vk.vkDestroyBuffer(self.handle, handle, None)
            raise Unsupported(f"the device has no room for {nbytes} bytes") from error
        vk.vkBindBufferMemory(self.handle, handle, block.memory, 0)
        return base.Region(_Buffer(handle, block), 0, nbytes)

    def _dispatch(
        self, commands: Any, dispatch: base.Dispatch, descriptors: Any, pushed: bytes
    ) -> None:
        pipeline: Pipeline = dispatch.kernel
        compute, layout = vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout
        vk.vkCmdBindPipeline(commands, compute, pipeline.pipeline)
        vk.vkCmdBindDescriptorSets(commands, compute, layout, 0, 1, [descriptors], 0, None)
        if pushed:
            stages, data = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.ffi.from_buffer(pushed)
            vk.vkCmdPushConstants(commands, layout, stages, 0, len(pushed), data)
        vk.vkCmdDispatch(commands, *dispatch.grid.groups(pipeline.local))
        _barrier(commands, vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, self._shader_writes)

    def _begin(self, flags: int = 0) -> Any:
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        (commands,) = vk.vkAllocateCommandBuffers(self.handle, request)
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo(flags=flags))
        return commands

    @contextmanager
    def _queued(self, nbytes: int = _STAGING_BYTES) -> Iterator[Any]:
        """Commands that run between full barriers. Those that move few bytes wait for `_finish`,
        since a submission costs more than they do."""
        if self._waiting is None:
            self._waiting = self._begin()
            _barrier(self._waiting, _ALL_STAGES, self._anything)
        yield self._waiting
        _barrier(self._waiting, _ALL_STAGES, self._anything)
        if nbytes >= _STAGING_BYTES:
            self._finish()

    def _finish(self) -> None:
        commands, self._waiting, self._staging_used = self._waiting, None, 0
        if commands is not None:
            vk.vkEndCommandBuffer(commands)
            self._submit([commands])
            self.free_commands(commands)

    def _in_window(self, data: base.Bytes) -> base.Region | None:
        """Not for few bytes, which are better staged, to wait there for the next submission."""
        if self._pinned is None or data.size < base.LARGE_TRANSFER_BYTES:
            return None
        address, window = self._pinned
        start = data.ctypes.data - address
        return window.part(start, data.size) if 0 <= start < window.nbytes else None

    def _staging_for(self, nbytes: int) -> base.Region:
        if self._staging_used + nbytes > _STAGING_BYTES:
            self._finish()
        self._staging_used += nbytes
        return self._staging.part(self._staging_used - nbytes, nbytes)

    def _submit(self, commands: list[Any]) -> None:
        submission = vk.VkSubmitInfo(pCommandBuffers=commands)
        vk.vkQueueSubmit(self._queue, 1, [submission], None)
        vk.vkQueueWaitIdle(self._queue)


def _barrier(commands: Any, stages: int, barrier: Any) -> None:
    vk.vkCmdPipelineBarrier(
        commands, stages, stages, 0, 1, vk.ffi.addressof(barrier), 0, None, 0, None
    )
