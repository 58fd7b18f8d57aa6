"""OpenCL's images and samplers."""

import re
from pathlib import Path
from typing import Any

import pyopencl as cl

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.image import INTEL_EXTRA, Image, ImageKind, ImageParameter, Sampler
from opgauge.kernel.plan import Argument
from opgauge.runners.backends import images, opencl_calls
from opgauge.runners.backends.base import Parameter, Region

_KINDS: dict[str, ImageKind] = {
    "image1d_t": "1D",
    "image2d_t": "2D",
    "image3d_t": "3D",
    "image1d_buffer_t": "buffer",
}
_ORDERS = {1: cl.channel_order.R, 2: cl.channel_order.RG, 4: cl.channel_order.RGBA}
_CHANNEL_TYPES = {
    "f32": cl.channel_type.FLOAT,
    "f16": cl.channel_type.HALF_FLOAT,
    "i32": cl.channel_type.SIGNED_INT32,
    "u32": cl.channel_type.UNSIGNED_INT32,
    "i8": cl.channel_type.SIGNED_INT8,
    "u8": cl.channel_type.UNSIGNED_INT8,
}
_NOT_OVER_BUFFERS = f"the device does not lay images over parts of buffers; {INTEL_EXTRA}"
_SIZE_QUERY = re.compile(rb"get_image_(width|height|depth|dim)")


def parameter(kernel: Any, index: int, type_name: str) -> ImageParameter | None:
    if not (found := re.search(r"\bimage[123]d\w*_t$", type_name)):
        return None
    if (kind := _KINDS.get(found[0])) is None:
        raise Unsupported(f"argument {index} is an {type_name}; opgauge binds {', '.join(_KINDS)}")
    access = kernel.get_arg_info(index, cl.kernel_arg_info.ACCESS_QUALIFIER)
    is_read_only = access == cl.kernel_arg_access_qualifier.READ_ONLY
    return ImageParameter(kind, is_written=not is_read_only, is_sampled=is_read_only)


def use(argument: Argument, region: Region, declared: Parameter, knows_sizes: bool) -> images.Use:
    """Only a read through a sampler may go past an image's edge, and a buffer image has none."""
    image, may_write = declared.image, not declared.is_readonly
    if image is None or image.kind == "buffer" or argument.as_image("").over_buffer:
        return images.Use(argument, region, None, may_write, not knows_sizes)
    return images.Use(argument, region, image, may_write, may_write and not knows_sizes)


def asks_for_sizes(folder: Path) -> bool:
    """Whether any of a kernel's sources might see that an image has a margin."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return any(_SIZE_QUERY.search(path.read_bytes()) for path in files)


class _Image(cl.Image):
    lies_over: Any
    """OpenCL does not promise that an image keeps its buffer alive."""


class OwnImage(images.StandIn):
    native: Any


class Images(images.StandIns[OwnImage]):
    def __init__(self, device: Any, context: Any, queue: Any) -> None:
        super().__init__()
        self._device = device
        self._context = context
        self._queue = queue

    def largest(self, kind: ImageKind) -> images.Size:
        device = self._device
        sizes = {
            "1D": (device.image2d_max_width,),
            "2D": (device.image2d_max_width, device.image2d_max_height),
            "3D": (device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth),
            "buffer": (device.image_max_buffer_size,),
        }
        return sizes[kind]

    def make(self, region: Region, shape: images.Shape) -> OwnImage:
        is_narrow_half = shape.image.dtype == "f16" and shape.image.channels < 4
        if is_narrow_half and " PoCL 3." in self._device.platform.version:
            # It makes such an image, and then drops every write.
            raise Unsupported(f"PoCL 3 does not write {shape.image.format} texels; {INTEL_EXTRA}")
        made = OwnImage(region, shape)
        made.native = self._create(shape.image, shape.kind, shape.size)
        return made

    def over_buffer(self, use: images.Use, kind: ImageKind) -> Any:
        """One row of texels takes in the guard band, so that a stray access meets it."""
        name, image, region = use.argument.name, use.argument.image, use.region
        assert image is not None
        most = self.largest(kind)
        size, nbytes = image.extent(kind, most, name), region.nbytes
        if kind == "buffer" and use.is_guarded:
            size = (min(size[0] + region.slack // image.texel_bytes, most[0]),)
            nbytes = size[0] * image.texel_bytes
        elif kind == "2D":
            self._require_2d_over_buffer(name, image, region)
        elif kind != "buffer":
            raise InterfaceMismatch(f"{name} is a {kind} image, which cannot lie over a buffer")
        buffer = region.buffer.get_sub_region(region.offset, nbytes)
        return self._create(image, kind, size, buffer)

    def sampler(self, given: Sampler | None) -> Any:
        given = given or Sampler()
        is_normalized = given.coordinates == "normalized" or given.wraps
        address = getattr(cl.addressing_mode, given.address.upper())
        filtering = getattr(cl.filter_mode, given.filter.upper())
        return cl.Sampler(self._context, is_normalized, address, filtering)

    def load(self, made: list[OwnImage]) -> None:
        try:
            for each in made:
                self._copy(each, each.native, each.region.buffer)
        except cl.MemoryError as error:
            # Drivers allocate at first use.
            raise Unsupported(f"the device has no room for the images ({error})") from error
        if made:
            self._queue.finish()

    def store(self, made: list[OwnImage]) -> None:
        for each in made:
            if each.shape.is_written:
                self._copy(each, each.region.buffer, each.native)
        if made:
            self._queue.finish()

    def _copy(self, made: OwnImage, target: Any, source: Any) -> None:
        for origin, size, offset in made.shape.pieces:
            start = made.region.offset + offset
            # `cl.enqueue_copy` does not know 1D images.
            copy: Any = cl._cl._enqueue_copy_image_to_buffer
            if target is made.native:
                copy = cl._cl._enqueue_copy_buffer_to_image
            copy(self._queue, source, target, offset=start, origin=origin, region=size)

    def _require_2d_over_buffer(self, name: str, image: Image, region: Region) -> None:
        pitch, start = opencl_calls.image_alignments(self._device)
        if not pitch:
            raise Unsupported(f"the device does not lay 2D images over buffers; {INTEL_EXTRA}")
        if image.size[0] % pitch:
            raise Unsupported(
                f"{name} has {image}; over a buffer, the device's rows take multiples of {pitch}"
            )
        if region.offset % (max(start, 1) * image.texel_bytes):
            raise Unsupported(f"the device starts an image over a buffer every {start} texels")

    def _create(self, image: Image, kind: ImageKind, size: images.Size, buffer: Any = None) -> Any:
        description: Any = cl.ImageDescriptor()
        suffix = "1D_BUFFER" if kind == "buffer" else kind
        description.image_type = getattr(cl.mem_object_type, f"IMAGE{suffix}")
        description.shape = size
        description.pitches = (size[0] * image.texel_bytes if buffer and kind == "2D" else 0, 0)
        description.buffer = buffer
        texel = cl.ImageFormat(_ORDERS[image.channels], _CHANNEL_TYPES[image.dtype])
        try:
            made = _Image(self._context, cl.mem_flags.READ_WRITE, texel, desc=description)
        except cl.Error as error:
            if buffer and error.code == cl.status_code.INVALID_MEM_OBJECT:
                raise Unsupported(_NOT_OVER_BUFFERS) from error
            raise Unsupported(f"the device makes no {kind} image of {image} ({error})") from error
        made.lies_over = buffer
        return made
