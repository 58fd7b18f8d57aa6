"""Vulkan compute, through the `vulkan` package: device-local buffers and timestamp queries."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import vulkan as vk

from opgauge.base.errors import Unsupported
from opgauge.kernel.plan import Extent, Program
from opgauge.runners.backends import base
from opgauge.runners.backends.vulkan_device import Physical, physical_devices
from opgauge.runners.backends.vulkan_pipeline import Pipeline, descriptor_type

_STAGING_BYTES = 16 << 20
_ALL_STAGES = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | vk.VK_PIPELINE_STAGE_HOST_BIT
_ANY_ACCESS = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
_HOST_MEMORY = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


def adapters() -> list[base.Adapter]:
    return [base.Adapter(each.device, partial(Vulkan, each)) for each in physical_devices()]


@dataclass(frozen=True)
class _Buffer:
    handle: Any
    memory: Any


@dataclass
class _Batch(base.Batch):
    context: "Vulkan"
    descriptor_pool: Any
    dispatches: Sequence[base.Dispatch]
    """Keeps the pipelines alive."""
    commands: Any = None

    def release(self) -> None:
        if self.commands is not None:
            self.context.free_commands(self.commands)
        vk.vkDestroyDescriptorPool(self.context.handle, self.descriptor_pool, None)


class Vulkan(base.Context):
    compiles_local_size = True

    def __init__(self, physical: Physical, cache_dir: Path) -> None:
        self._physical = physical
        self._limits = physical.properties.limits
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
        )
        # Reading uncached host memory is ten times slower.
        cached = _HOST_MEMORY | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
        self._staging = self._allocate(_STAGING_BYTES, cached, _HOST_MEMORY)
        mapped = vk.vkMapMemory(self.handle, self._staging.buffer.memory, 0, _STAGING_BYTES, 0)
        self._staged = np.frombuffer(mapped, np.uint8)
        self._anything = vk.VkMemoryBarrier(srcAccessMask=_ANY_ACCESS, dstAccessMask=_ANY_ACCESS)
        self._shader_writes = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
        )

    def allocate(self, nbytes: int) -> base.Region:
        return self._allocate(nbytes, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

    def release(self, region: base.Region) -> None:
        vk.vkDestroyBuffer(self.handle, region.buffer.handle, None)
        vk.vkFreeMemory(self.handle, region.buffer.memory, None)

    def write(self, region: base.Region, data: base.Bytes) -> None:
        for start in range(0, data.size, _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            self._staged[: piece.size] = piece
            self.copy(self._staging.part(0, piece.size), region.part(start, piece.size))

    def read(self, region: base.Region, out: base.Bytes) -> None:
        for start in range(0, out.size, _STAGING_BYTES):
            piece = out[start : start + _STAGING_BYTES]
            self.copy(region.part(start, piece.size), self._staging)
            piece[:] = self._staged[: piece.size]

    def fill(self, region: base.Region, word: int) -> None:
        with self._at_once() as commands:
            vk.vkCmdFillBuffer(commands, region.buffer.handle, region.offset, region.nbytes, word)

    def copy(self, source: base.Region, target: base.Region) -> None:
        span = vk.VkBufferCopy(srcOffset=source.offset, dstOffset=target.offset, size=source.nbytes)
        with self._at_once() as commands:
            vk.vkCmdCopyBuffer(commands, source.buffer.handle, target.buffer.handle, 1, [span])

    def compile(self, folder: Path, program: Program, local: Extent | None) -> base.Kernel:
        return Pipeline(self.handle, self._physical, self._cache_dir, folder, program, local)

    def record(self, dispatches: Sequence[base.Dispatch]) -> base.Batch:
        batch = _Batch(self, self._descriptor_pool(dispatches), dispatches)
        try:
            batch.commands = self._begin(vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
            bound: dict[int, tuple[Any, bytes]] = {}
            for dispatch in dispatches:
                if id(dispatch) not in bound:
                    bound[id(dispatch)] = self._bind(dispatch, batch.descriptor_pool)
                self._dispatch(batch.commands, dispatch, *bound[id(dispatch)])
            vk.vkEndCommandBuffer(batch.commands)
        except BaseException:
            batch.release()
            raise
        return batch

    def run(self, batches: Sequence[_Batch]) -> list[float]:
        if not self._physical.timestamp_bits:
            return [self._run_by_host_clock(batch) for batch in batches]
        count = len(batches) + 1
        create = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        queries = vk.vkCreateQueryPool(self.handle, create, None)
        marks = [self._begin() for _ in range(count)]
        vk.vkCmdResetQueryPool(marks[0], queries, 0, count)
        for index, mark in enumerate(marks):
            vk.vkCmdWriteTimestamp(mark, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries, index)
            vk.vkEndCommandBuffer(mark)
        pairs = zip(batches, marks[1:], strict=True)
        self._submit(
            [marks[0], *(each for batch, mark in pairs for each in (batch.commands, mark))]
        )
        ticks = np.zeros(count, np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        target = vk.ffi.from_buffer(ticks)
        vk.vkGetQueryPoolResults(self.handle, queries, 0, count, ticks.nbytes, target, 8, flags)
        self.free_commands(*marks)
        vk.vkDestroyQueryPool(self.handle, queries, None)
        spans = np.diff(ticks) & np.uint64((1 << self._physical.timestamp_bits) - 1)
        return [float(span) * self._limits.timestampPeriod * 1e-9 for span in spans]

    def free_commands(self, *commands: Any) -> None:
        vk.vkFreeCommandBuffers(self.handle, self._pool, len(commands), commands)

    def _run_by_host_clock(self, batch: _Batch) -> float:
        start = time.perf_counter()
        self._submit([batch.commands])
        return time.perf_counter() - start

    def _allocate(self, nbytes: int, *preferences: int) -> base.Region:
        usage = (
            vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        handle = None
        try:
            create = vk.VkBufferCreateInfo(size=nbytes, usage=usage)
            handle = vk.vkCreateBuffer(self.handle, create, None)
            needs = vk.vkGetBufferMemoryRequirements(self.handle, handle)
            offered = vk.vkGetPhysicalDeviceMemoryProperties(self._physical.handle)
            kind = next(
                index
                for flags in preferences
                for index in range(offered.memoryTypeCount)
                if needs.memoryTypeBits >> index & 1
                and offered.memoryTypes[index].propertyFlags & flags == flags
            )
            request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
            memory = vk.vkAllocateMemory(self.handle, request, None)
        except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory) as error:
            vk.vkDestroyBuffer(self.handle, handle, None)
            raise Unsupported(f"the device has no room for {nbytes} bytes") from error
        vk.vkBindBufferMemory(self.handle, handle, memory, 0)
        return base.Region(_Buffer(handle, memory), 0, nbytes)

    def _descriptor_pool(self, dispatches: Sequence[base.Dispatch]) -> Any:
        count = 1 + sum(len(dispatch.kernel.shader.slots) for dispatch in dispatches)
        kinds = (vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER)
        sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind in kinds]
        create = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes)
        return vk.vkCreateDescriptorPool(self.handle, create, None)

    def _bind(self, dispatch: base.Dispatch, pool: Any) -> tuple[Any, bytes]:
        pipeline: Pipeline = dispatch.kernel
        dispatch.grid.require_room(pipeline.local, self._physical.device.limits)
        interface = pipeline.shader.check_interface(dispatch.arguments)
        request = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=pool, pSetLayouts=[pipeline.set_layout]
        )
        (descriptors,) = vk.vkAllocateDescriptorSets(self.handle, request)
        # Filled in by field: the package's constructors take most of the time of a large batch.
        ranges = vk.ffi.new("VkDescriptorBufferInfo[]", len(interface.bindings))
        writes = vk.ffi.new("VkWriteDescriptorSet[]", len(interface.bindings))
        for place, (binding, index) in enumerate(interface.bindings.items()):
            region = dispatch.regions[index]
            assert region is not None
            reach = self._reach(pipeline, binding, region)
            ranges[place] = (region.buffer.handle, region.offset, reach)
            writes[place] = {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": descriptors,
                "dstBinding": binding,
                "descriptorCount": 1,
                "descriptorType": descriptor_type(pipeline.shader.slots[binding]),
                "pBufferInfo": ranges + place,
            }
        vk.vkUpdateDescriptorSets(self.handle, len(writes), writes, 0, None)
        return descriptors, interface.push_constants

    def _reach(self, pipeline: Pipeline, binding: int, region: base.Region) -> int:
        """Drivers drop a write past the bound range, so the range takes in the guard band,
        unless the shader counts on where it ends."""
        uniform = pipeline.shader.slots[binding].uniform
        most = self._limits.maxUniformBufferRange if uniform else self._limits.maxStorageBufferRange
        if region.nbytes > most:
            raise Unsupported(
                f"binding {binding} holds {region.nbytes} bytes; the device allows {most}"
            )
        slack = 0 if pipeline.shader.reads_length or pipeline.robust else region.slack
        return int(min(region.nbytes + slack, most))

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
    def _at_once(self) -> Iterator[Any]:
        """Commands that run, between full barriers, when the block ends."""
        commands = self._begin()
        _barrier(commands, _ALL_STAGES, self._anything)
        yield commands
        _barrier(commands, _ALL_STAGES, self._anything)
        vk.vkEndCommandBuffer(commands)
        self._submit([commands])
        self.free_commands(commands)

    def _submit(self, commands: list[Any]) -> None:
        submission = vk.VkSubmitInfo(pCommandBuffers=commands)
        vk.vkQueueSubmit(self._queue, 1, [submission], None)
        vk.vkQueueWaitIdle(self._queue)


def _barrier(commands: Any, stages: int, barrier: Any) -> None:
    vk.vkCmdPipelineBarrier(commands, stages, stages, 0, 1, [barrier], 0, None, 0, None)
