"""The descriptor sets of one batch: what lies at each binding of each dispatch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import vulkan as vk

from opgauge.base.errors import Unsupported
from opgauge.kernel.shader import Slot
from opgauge.runners.backends import base, vulkan_images
from opgauge.runners.backends.images import Use
from opgauge.runners.backends.vulkan_device import Physical
from opgauge.runners.backends.vulkan_pipeline import Pipeline, descriptor_type


class Descriptors:
    def __init__(self, handle: Any, physical: Physical, maker: vulkan_images.Images) -> None:
        self._handle = handle
        self._physical = physical
        self._maker = maker
        self._pool = None
        self._texel_buffers: list[Any] = []
        self.images: dict[object, vulkan_images.OwnImage] = {}
        self.bound: dict[int, tuple[Any, bytes]] = {}
        """The set and the push constants of each dispatch, by its id."""

    def bind(self, dispatches: Sequence[base.Dispatch]) -> None:
        distinct = list({id(dispatch): dispatch for dispatch in dispatches}.values())
        steps = {each.step: each for each in distinct}
        for dispatch in steps.values():
            dispatch.grid.require_room(dispatch.kernel.local, self._physical.device.limits)
        interfaces = {key: x.kernel.shader.check_interface(x.arguments) for key, x in steps.items()}
        pairs = [(each, interfaces[each.step]) for each in distinct]
        if any(slot.image for each in distinct for slot in each.kernel.shader.slots.values()):
            self.images = self._maker.provide(
                _use(dispatch, binding, index)
                for dispatch, interface in pairs
                for binding, index in interface.bindings.items()
                if dispatch.regions[index]
            )
        for (dispatch, interface), descriptors in zip(pairs, self._sets(distinct), strict=True):
            self._write(descriptors, dispatch, interface.bindings)
            self.bound[id(dispatch)] = (descriptors, interface.push_constants)

    def release(self) -> None:
        vk.vkDestroyDescriptorPool(self._handle, self._pool, None)
        for view in self._texel_buffers:
            vk.vkDestroyBufferView(self._handle, view, None)
        self.images = {}

    def _sets(self, dispatches: Sequence[base.Dispatch]) -> list[Any]:
        slots = (slot for dispatch in dispatches for slot in dispatch.kernel.shader.slots.values())
        # A pool may not be empty.
        counts = Counter([vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, *map(descriptor_type, slots)])
        sizes = [
            vk.VkDescriptorPoolSize(type=kind, descriptorCount=n) for kind, n in counts.items()
        ]
        create = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes)
        self._pool = vk.vkCreateDescriptorPool(self._handle, create, None)
        layouts = [dispatch.kernel.set_layout for dispatch in dispatches]
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._pool, pSetLayouts=layouts)
        return list(vk.vkAllocateDescriptorSets(self._handle, request))

    def _write(self, descriptors: Any, dispatch: base.Dispatch, bindings: dict[int, int]) -> None:
        pipeline: Pipeline = dispatch.kernel
        # Filled in by field: the package's constructors take most of the time of a large batch.
        writes = vk.ffi.new("VkWriteDescriptorSet[]", len(bindings))
        contents = [self._content(dispatch, *pair) for pair in bindings.items()]
        for place, (binding, content) in enumerate(zip(bindings, contents, strict=True)):
            writes[place] = content | {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": descriptors,
                "dstBinding": binding,
                "descriptorCount": 1,
                "descriptorType": descriptor_type(pipeline.shader.slots[binding]),
            }
        vk.vkUpdateDescriptorSets(self._handle, len(writes), writes, 0, None)

    def _content(self, dispatch: base.Dispatch, binding: int, index: int) -> dict[str, Any]:
        slot: Slot = dispatch.kernel.shader.slots[binding]
        argument, region = dispatch.arguments[index], dispatch.regions[index]
        if slot.kind == "sampler":
            return _image_info(sampler=self._maker.sampler(argument.sampler, None))
        assert region is not None
        if slot.image is None:
            span = (region.buffer.handle, region.offset, self._reach(dispatch, binding, region))
            return {"pBufferInfo": vk.ffi.new("VkDescriptorBufferInfo*", span)}
        use = _use(dispatch, binding, index)
        if slot.image.kind == "buffer":
            self._texel_buffers.append(self._maker.texel_buffer(use, slot.image))
            return {"pTexelBufferView": vk.ffi.new("VkBufferView[]", self._texel_buffers[-1:])}
        fields = {"imageView": self.images[use.key].view, "imageLayout": vulkan_images.LAYOUT}
        if slot.kind == "combined image sampler":
            fields["sampler"] = self._maker.sampler(argument.sampler, argument.image)
        return _image_info(**fields)

    def _reach(self, dispatch: base.Dispatch, binding: int, region: base.Region) -> int:
        """Drivers drop a write past the bound range, so the range takes in the guard band,
        unless the shader counts on where it ends."""
        pipeline: Pipeline = dispatch.kernel
        limits = self._physical.limits
        uniform = pipeline.shader.slots[binding].kind == "uniform buffer"
        most = limits.maxUniformBufferRange if uniform else limits.maxStorageBufferRange
        if region.nbytes > most:
            raise Unsupported(
                f"binding {binding} holds {region.nbytes} bytes; the device allows {most}"
            )
        slack = 0 if pipeline.shader.reads_length or pipeline.robust else region.slack
        return int(min(region.nbytes + slack, most))


def _use(dispatch: base.Dispatch, binding: int, index: int) -> Use:
    pipeline: Pipeline = dispatch.kernel
    argument, region = dispatch.arguments[index], dispatch.regions[index]
    assert region is not None
    slot = pipeline.shader.slots[binding]
    parameter, may_write = slot.image, not slot.is_readonly
    is_guarded = not (pipeline.robust or pipeline.shader.reads_image_size)
    if parameter is None or parameter.kind == "buffer":
        return Use(argument, region, None, may_write, is_guarded)
    # Vulkan drops a write past an image's edge, and a sampler says what a read finds there.
    only_loads = not (parameter.is_written or parameter.is_sampled)
    return Use(argument, region, parameter, may_write, is_guarded and only_loads)


def _image_info(**fields: Any) -> dict[str, Any]:
    return {"pImageInfo": vk.ffi.new("VkDescriptorImageInfo*", fields)}
