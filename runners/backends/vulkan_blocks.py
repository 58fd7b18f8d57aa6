"""The memory of buffers, of which large blocks serve again.

NVIDIA's driver takes 50 ms to allocate and free a gigabyte, and each timing needs several.
"""

from typing import Any, NamedTuple

import vulkan as vk

from opgauge.base.limits import MIB
from opgauge.runners.backends import vulkan_memory
from opgauge.runners.backends.vulkan_device import Physical

_LEAST_BYTES = 16 * MIB
# As parts of the device's memory.
_LARGEST_BLOCK, _ALL_SPARES = 32, 8


class Block(NamedTuple):
    memory: Any
    nbytes: int = 0
    """0 if it is not one to keep."""


class Blocks:
    """Of device-local memory. All buffers have one usage, so any block suits any of them."""

    def __init__(self, handle: Any, physical: Physical) -> None:
        self._handle = handle
        self._physical = physical
        self._room = physical.device.limits.memory
        self._spares: list[Block] = []
        """The oldest comes first."""

    def take(self, needs: Any) -> Block:
        nbytes = 1 << (needs.size - 1).bit_length()
        is_kept = _LEAST_BYTES <= nbytes <= self._room // _LARGEST_BLOCK
        for place, block in enumerate(self._spares):
            if block.nbytes == nbytes:
                return self._spares.pop(place)
        try:
            return Block(self._new(needs, nbytes if is_kept else needs.size), nbytes * is_kept)
        except vulkan_memory.OUT_OF_MEMORY:
            self.free_spares()
            return Block(self._new(needs, needs.size))

    def give_back(self, block: Block) -> None:
        if block.nbytes:
            self._spares.append(block)
            self.free_spares(self._room // _ALL_SPARES)
        else:
            vk.vkFreeMemory(self._handle, block.memory, None)

    def free_spares(self, bytes_left: int = 0) -> None:
        while sum(block.nbytes for block in self._spares) > bytes_left:
            vk.vkFreeMemory(self._handle, self._spares.pop(0).memory, None)

    def _new(self, needs: Any, nbytes: int) -> Any:
        local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        needs = vk.VkMemoryRequirements(nbytes, needs.alignment, needs.memoryTypeBits)
        return vulkan_memory.allocate(self._handle, self._physical.handle, needs, local)
