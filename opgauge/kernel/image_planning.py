"""Works a manifest's `images` out for the arguments of one launch."""

from dataclasses import replace

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.device_limits import Limits
from opgauge.kernel.expressions import Scope
from opgauge.kernel.image import INTEL_EXTRA, TEXEL_TYPES, Image, Sampler
from opgauge.kernel.manifest_parts import Expression, ImageBinding
from opgauge.kernel.plan import Argument


def as_image(
    argument: Argument, given: ImageBinding, scope: Scope, nbytes: int, dtype: str, limits: Limits
) -> Argument:
    """`nbytes` and `dtype` are those of the buffer that the argument names."""
    name, path = argument.name, f"images.{argument.name}"
    if not any(limits.max_image_size):
        raise Unsupported(f"the device does not have images; {INTEL_EXTRA}")
    if (dtype := given.dtype or dtype) not in TEXEL_TYPES:
        raise Unsupported(f"{name} is {dtype}, and an image holds {', '.join(TEXEL_TYPES)}")
    height = _size(scope, given.height, f"{path}.height")
    depth = _size(scope, given.depth, f"{path}.depth")
    column = Image((1, height, depth), given.channels, dtype, given.buffer)
    if given.width is None:
        width = -(-nbytes // (column.texels * column.texel_bytes))
    else:
        width = _size(scope, given.width, f"{path}.width")
    image = replace(column, size=(width, height, depth))
    if (held := image.texels * image.texel_bytes) != nbytes:
        raise BadInput(
            f"{image} hold {held:,} bytes, but {name} has {nbytes:,}; mend the sizes, decline "
            f"this case in `when`, or give {name} a memory order that pads it",
            path,
        )
    sampler = None if given.sampler is None else scope.evaluate(given.sampler, f"{path}.sampler")
    if not isinstance(sampler, Sampler | None):
        raise BadInput(f"{given.sampler!r} must be a call of sampler()", f"{path}.sampler")
    return replace(argument, image=image, sampler=sampler)


def _size(scope: Scope, expression: Expression, path: str) -> int:
    value = scope.evaluate(expression, path)
    if not isinstance(value, int | float) or value < 1 or value % 1:
        raise BadInput(f"{expression!r} gives {value!r}, not a whole number from 1 up", path)
    return int(value)
