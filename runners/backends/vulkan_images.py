"""Vulkan's images, texel buffers and samplers."""

from collections.abc import Sequence
from typing import Any

import vulkan as vk

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.image import Image, ImageKind, ImageParameter, Sampler
from opgauge.runners.backends import images, vulkan_memory
from opgauge.runners.backends.base import Region
from opgauge.runners.backends.vulkan_device import Physical

LAYOUT = vk.VK_IMAGE_LAYOUT_GENERAL

_COLOR = vk.VK_IMAGE_ASPECT_COLOR_BIT
_WHOLE = {"aspectMask": _COLOR, "levelCount": 1, "layerCount": 1}
_NUMBERS = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}
_ADDRESS_MODES = {
    "clamp_to_edge": vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
    "clamp": vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER,
    "repeat": vk.VK_SAMPLER_ADDRESS_MODE_REPEAT,
    "mirrored_repeat": vk.VK_SAMPLER_ADDRESS_MODE_MIRRORED_REPEAT,
}


class OwnImage(images.StandIn):
    def __init__(self, handle: Any, physical: Any, region: Region, shape: images.Shape) -> None:
        super().__init__(region, shape)
        self._handle = handle
        self.image = self.view = self._memory = None
        usage = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
        usage |= vk.VK_IMAGE_USAGE_SAMPLED_BIT if shape.is_sampled else 0
        usage |= vk.VK_IMAGE_USAGE_STORAGE_BIT if shape.is_storage else 0
        create = vk.VkImageCreateInfo(
            imageType=getattr(vk, f"VK_IMAGE_TYPE_{shape.kind}"),
            format=_format(shape.image),
            extent=_in_three(shape.size, 1),
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            tiling=vk.VK_IMAGE_TILING_OPTIMAL,
            usage=usage,
        )
        self.image = vk.vkCreateImage(handle, create, None)
        needs = vk.vkGetImageMemoryRequirements(handle, self.image)
        on_device = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        self._memory = vulkan_memory.allocate(handle, physical, needs, on_device, 0)
        vk.vkBindImageMemory(handle, self.image, self._memory, 0)
        view = vk.VkImageViewCreateInfo(
            image=self.image,
            viewType=getattr(vk, f"VK_IMAGE_VIEW_TYPE_{shape.kind}"),
            format=create.format,
            subresourceRange=_WHOLE,
        )
        self.view = vk.vkCreateImageView(handle, view, None)
        self._copies = [
            vk.VkBufferImageCopy(
                bufferOffset=region.offset + offset,
                imageSubresource={"aspectMask": _COLOR, "layerCount": 1},
                imageOffset=_in_three(origin, 0),
                imageExtent=_in_three(size, 1),
            )
            for origin, size, offset in shape.pieces
        ]
        # What the image held is replaced, so its old layout does not matter.
        self._to_layout = vk.VkImageMemoryBarrier(
            dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            oldLayout=vk.VK_IMAGE_LAYOUT_UNDEFINED,
            newLayout=LAYOUT,
            srcQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            dstQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            image=self.image,
            subresourceRange=_WHOLE,
        )

    def __del__(self) -> None:
        vk.vkDestroyImageView(self._handle, self.view, None)
        vk.vkDestroyImage(self._handle, self.image, None)
        vk.vkFreeMemory(self._handle, self._memory, None)

    def load(self, commands: Any) -> None:
        stages = (vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT)
        vk.vkCmdPipelineBarrier(commands, *stages, 0, 0, None, 0, None, 1, [self._to_layout])
        buffer, copies = self.region.buffer.handle, self._copies
        vk.vkCmdCopyBufferToImage(commands, buffer, self.image, LAYOUT, len(copies), copies)

    def store(self, commands: Any) -> None:
        buffer, copies = self.region.buffer.handle, self._copies
        vk.vkCmdCopyImageToBuffer(commands, self.image, LAYOUT, buffer, len(copies), copies)


class Images(images.StandIns[OwnImage]):
    def __init__(self, handle: Any, physical: Physical) -> None:
        super().__init__()
        self._handle = handle
        self._physical = physical
        self._samplers: dict[tuple[Sampler, bool], Any] = {}

    def largest(self, kind: ImageKind) -> images.Size:
        limits = self._physical.limits
        if kind == "buffer":
            return (limits.maxTexelBufferElements,)
        return (getattr(limits, f"maxImageDimension{kind}"),) * int(kind[0])

    def make(self, region: Region, shape: images.Shape) -> OwnImage:
        needed = ["SAMPLED_IMAGE"] * shape.is_sampled + ["STORAGE_IMAGE"] * shape.is_storage
        self._require(shape.image, "optimalTilingFeatures", needed)
        try:
            return OwnImage(self._handle, self._physical.handle, region, shape)
        except vulkan_memory.OUT_OF_MEMORY as error:
            raise Unsupported(f"the device has no room for an image of {shape.image}") from error

    def texel_buffer(self, use: images.Use, parameter: ImageParameter) -> Any:
        """A view for the caller to destroy. Like a buffer's range, it takes in the guard band."""
        image, region = use.argument.image, use.region
        assert image is not None
        needed = "UNIFORM_TEXEL_BUFFER" if parameter.is_sampled else "STORAGE_TEXEL_BUFFER"
        self._require(image, "bufferFeatures", [needed])
        (most,) = self.largest("buffer")
        (texels,) = image.extent("buffer", (most,), use.argument.name)
        if use.is_guarded:
            texels = min(texels + region.slack // image.texel_bytes, most)
        create = vk.VkBufferViewCreateInfo(
            buffer=region.buffer.handle,
            format=_format(image),
            offset=region.offset,
            range=texels * image.texel_bytes,
        )
        return vk.vkCreateBufferView(self._handle, create, None)

    def sampler(self, given: Sampler | None, image: Image | None) -> Any:
        """`image` is None for a sampler that has a binding of its own."""
        given = given or Sampler()
        is_whole = image is not None and not image.dtype.startswith("f")
        if image and given.filter == "linear":
            if is_whole:
                raise InterfaceMismatch(f"a linear sampler cannot filter {image.format} texels")
            self._require(image, "optimalTilingFeatures", ["SAMPLED_IMAGE_FILTER_LINEAR"])
        if (given, is_whole) not in self._samplers:
            filtering = getattr(vk, f"VK_FILTER_{given.filter.upper()}")
            border = f"VK_BORDER_COLOR_{'INT' if is_whole else 'FLOAT'}_TRANSPARENT_BLACK"
            create = vk.VkSamplerCreateInfo(
                magFilter=filtering,
                minFilter=filtering,
                borderColor=getattr(vk, border),
                unnormalizedCoordinates=given.coordinates == "unnormalized",
                **{f"addressMode{axis}": _ADDRESS_MODES[given.address] for axis in "UVW"},
            )
            self._samplers[given, is_whole] = vk.vkCreateSampler(self._handle, create, None)
        return self._samplers[given, is_whole]

    def _require(self, image: Image, place: str, features: Sequence[str]) -> None:
        offered = vk.vkGetPhysicalDeviceFormatProperties(self._physical.handle, _format(image))
        for feature in features:
            if not getattr(offered, place) & getattr(vk, f"VK_FORMAT_FEATURE_{feature}_BIT"):
                what = feature.lower().replace("_", " ")
                raise Unsupported(f"the device has no {what} for the format {image.format}")


def _format(image: Image) -> int:
    channels = "".join(f"{channel}{image.dtype[1:]}" for channel in "RGBA"[: image.channels])
    return int(getattr(vk, f"VK_FORMAT_{channels}_{_NUMBERS[image.dtype[0]]}"))


def _in_three(sizes: images.Size, missing: int) -> list[int]:
    return [*sizes, missing, missing][:3]
