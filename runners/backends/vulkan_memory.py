"""Device memory for Vulkan's buffers and images."""

from typing import Any

import vulkan as vk

OUT_OF_MEMORY = (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory)


def allocate(handle: Any, physical: Any, needs: Any, *preferences: int) -> Any:
    """Of the first kind that has all the property flags of a preference."""
    offered = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    kind = next(
        index
        for flags in preferences
        for index in range(offered.memoryTypeCount)
        if needs.memoryTypeBits >> index & 1
        and offered.memoryTypes[index].propertyFlags & flags == flags
    )
    request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
    return vk.vkAllocateMemory(handle, request, None)
