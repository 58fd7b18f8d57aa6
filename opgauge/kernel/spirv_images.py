"""What SPIR-V's image types say of a binding. The numbers are those of its specification."""

from opgauge.kernel.image import ImageKind, ImageParameter
from opgauge.kernel.shader import SlotKind
from opgauge.kernel.spirv_constants import NumberType

_KINDS: dict[int, ImageKind] = {0: "1D", 1: "2D", 2: "3D", 5: "buffer"}
_FORMATS = {
    1: "rgba32f",
    2: "rgba16f",
    3: "r32f",
    6: "rg32f",
    7: "rg16f",
    9: "r16f",
    21: "rgba32i",
    23: "rgba8i",
    24: "r32i",
    25: "rg32i",
    27: "rg8i",
    29: "r8i",
    30: "rgba32ui",
    32: "rgba8ui",
    33: "r32ui",
    35: "rg32ui",
    37: "rg8ui",
    39: "r8ui",
}
_WITHOUT_SAMPLER = 2


def image_slot(
    operands: tuple[int, ...], number: NumberType, *, has_sampler: bool, is_readonly: bool
) -> tuple[SlotKind, ImageParameter] | None:
    """`operands` are those of OpTypeImage. None for an array of layers, a cube and the like."""
    _, dimension, _, is_arrayed, is_multisampled, access, declared = operands[:7]
    if is_arrayed or is_multisampled or dimension not in _KINDS:
        return None
    is_sampled = access != _WITHOUT_SAMPLER
    parameter = ImageParameter(
        _KINDS[dimension],
        is_written=not (is_sampled or is_readonly),
        is_sampled=is_sampled,
        number=number.kind,
        format=_FORMATS.get(declared, "of a format that no tensor has") if declared else None,
    )
    if parameter.kind == "buffer":
        return "uniform texel buffer" if is_sampled else "storage texel buffer", parameter
    if has_sampler:
        return "combined image sampler", parameter
    return "sampled image" if is_sampled else "storage image", parameter
