"""Device memory for Vulkan's buffers and images."""

from contextlib import suppress
from typing import Any

import vulkan as vk

from opgauge.runners.backends.base import Bytes
from opgauge.runners.backends.vulkan_device import Physical
from opgauge.runners.backends.vulkan_features import chain

OUT_OF_MEMORY = (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory)
HOST_MEMORY = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_HOST_ALLOCATION = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT


def allocate(handle: Any, physical: Any, needs: Any, *preferences: int) -> Any:
    """Of the first kind that has all the property flags of a preference."""
    kind = _kinds(physical, needs.memoryTypeBits, *preferences)[0]
    request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
    return vk.vkAllocateMemory(handle, request, None)


def buffer_over(handle: Any, physical: Physical, host: Bytes) -> tuple[Any, Any] | None:
    """A buffer for transfers, with its memory, which is the host's own. None if the driver
    cannot do that."""
    if not (allowed := _kinds_over(handle, physical, host)):
        return None
    external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=_HOST_ALLOCATION)
    usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    create = vk.VkBufferCreateInfo(pNext=external, size=host.nbytes, usage=usage)
    buffer = vk.vkCreateBuffer(handle, create, None)
    needs = vk.vkGetBufferMemoryRequirements(handle, buffer)
    imported = vk.VkImportMemoryHostPointerInfoEXT(
        handleType=_HOST_ALLOCATION, pHostPointer=vk.ffi.from_buffer(host)
    )
    for kind in _kinds(physical.handle, allowed & needs.memoryTypeBits, HOST_MEMORY):
        request = vk.VkMemoryAllocateInfo(
            pNext=imported, allocationSize=host.nbytes, memoryTypeIndex=kind
        )
        with suppress(vk.VkError):
            memory = vk.vkAllocateMemory(handle, request, None)
            vk.vkBindBufferMemory(handle, buffer, memory, 0)
            return buffer, memory
    vk.vkDestroyBuffer(handle, buffer, None)
    return None


def _kinds_over(handle: Any, physical: Physical, host: Bytes) -> int:
    """A bit for each kind of memory as which the device takes the host's."""
    if "VK_EXT_external_memory_host" not in physical.features.extensions:
        return 0
    properties = chain(["ExternalMemoryHostPropertiesEXT", "Properties2"])
    vk.vkGetPhysicalDeviceProperties2(physical.handle, properties["Properties2"])
    step = properties["ExternalMemoryHostPropertiesEXT"].minImportedHostPointerAlignment
    if host.ctypes.data % step or host.nbytes % step:
        return 0
    found = vk.VkMemoryHostPointerPropertiesEXT()
    with suppress(vk.VkError):
        ask = vk.vkGetDeviceProcAddr(handle, "vkGetMemoryHostPointerPropertiesEXT")
        ask(handle, _HOST_ALLOCATION, vk.ffi.from_buffer(host), found)
    return int(found.memoryTypeBits)


def _kinds(physical: Any, allowed: int, *preferences: int) -> list[int]:
    offered = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    return [
        index
        for flags in preferences
        for index in range(offered.memoryTypeCount)
        if allowed >> index & 1 and offered.memoryTypes[index].propertyFlags & flags == flags
    ]
