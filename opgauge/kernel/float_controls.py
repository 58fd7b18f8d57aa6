"""What a SPIR-V module asks of a driver's floating-point arithmetic."""

import struct

from opgauge.kernel.spirv import instructions

_EXTENSION, _ENTRY_POINT, _EXECUTION_MODE, _CAPABILITY, _DECORATE = 10, 15, 16, 17, 71
_TYPE_FLOAT, _TYPE_VECTOR = 22, 23
_RELAXED_PRECISION = 0
_EXT_INST_IMPORT, _EXT_INST, _POW = 11, 12, 26
_GLSL = struct.unpack("<4I", b"GLSL.std.450\0\0\0\0")
_PRESERVE_CAPABILITY, _PRESERVE_MODE = 4466, 4461
_EXTENSION_NAME = struct.unpack("<6I", b"SPV_KHR_float_controls\0\0")
_HEADER_BYTES = 20


def is_relaxed(code: bytes) -> bool:
    """Whether some float value has RelaxedPrecision, which GLSL's `mediump` gives it."""
    floats: set[int] = set()
    relaxed: set[int] = set()
    for opcode, operands in instructions(code):
        if opcode == _DECORATE and operands[1] == _RELAXED_PRECISION:
            relaxed.add(operands[0])
        elif opcode == _TYPE_FLOAT or (opcode == _TYPE_VECTOR and operands[1] in floats):
            floats.add(operands[0])
        # An instruction that gives a value begins with its type and its id.
        elif len(operands) > 2 and operands[0] in floats and operands[1] in relaxed:
            return True
    return False


def calls_pow(code: bytes) -> bool:
    """Vulkan's promise about NaNs does not reach it, and lavapipe's gives 0 for one."""
    found = list(instructions(code))
    glsl = {x[0] for opcode, x in found if opcode == _EXT_INST_IMPORT and x[1:] == _GLSL}
    return any(opcode == _EXT_INST and x[2] in glsl and x[3] == _POW for opcode, x in found)


def preserving_nonfinite(code: bytes, widths: list[int]) -> bytes:
    """The module with SignedZeroInfNanPreserve for floats of these widths, without which a driver
    may assume that no value is a NaN or an infinity. GLSL has no plain way to ask for it."""
    old = [(opcode, *operands) for opcode, operands in instructions(code)]
    used = {each[2] for each in old if each[0] == _TYPE_FLOAT}.intersection(widths)
    if not used:
        return code
    entries = dict.fromkeys(each[2] for each in old if each[0] == _ENTRY_POINT)
    modes = [(_EXECUTION_MODE, entry, _PRESERVE_MODE, bits) for entry in entries for bits in used]
    needs = [(_CAPABILITY, _PRESERVE_CAPABILITY), (_EXTENSION, *_EXTENSION_NAME)]
    new = list(old)
    for after, added in ((_ENTRY_POINT, modes), (_CAPABILITY, needs)):
        place = 1 + max(index for index, each in enumerate(old) if each[0] == after)
        new[place:place] = [each for each in added if each not in old]
    words = [word for opcode, *rest in new for word in (opcode | (len(rest) + 1) << 16, *rest)]
    return code[:_HEADER_BYTES] + struct.pack(f"<{len(words)}I", *words)
