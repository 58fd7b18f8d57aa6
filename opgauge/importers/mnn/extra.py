"""MNN's Extra op, which carries a Vulkan shader."""

import base64
import keyword
import re
from collections.abc import Mapping

from opgauge.base.validation import validate
from opgauge.importers.draft import Fields, JobDraft, Skip
from opgauge.importers.mnn import schema
from opgauge.importers.mnn.shapes import MnnTensor


def extra_case(
    op: schema.Op, tensors_of: Mapping[int, tuple[str, MnnTensor]], draft: JobDraft
) -> Fields:
    """`tensors_of` has the name and the tensor of each of the op's indices."""
    inputs = [tensors_of[index][1] for index in op.inputs]
    names = _identifiers({index: name for index, (name, _) in tensors_of.items()})
    sides = [[names[index] for index in side] for side in (op.inputs, op.outputs)]
    program = _program(validate(schema.Extra, op.main).attr, sides)
    if any("f32" in binding for binding in program["bindings"]):
        draft.note(schema.ROUNDING)
    if any(tensor.layout for tensor in inputs):
        draft.note("an Extra op has NC4HW4 tensors: declare the shapes that it indexes")
    if draft.choices.dtype:
        draft.note("--dtype does not change a shader: it must be built for that type")
    first = inputs[0]
    dtype = next((tensor.dtype for tensor in inputs if tensor.dtype != "i32"), "f32")
    tensors = {}
    for index, name in names.items():
        tensor = tensors_of[index][1]
        own: Fields = {"shape": tensor.shape} if tensor.shape != first.shape else {}
        if tensor.dtype != dtype:
            own["dtype"] = tensor.dtype
        if own or index in op.inputs:
            tensors[name] = own
    case = {"op": "extra-fuse", "shape": first.shape, "dtype": dtype, "tensors": tensors}
    references = {name: draft.choices.references.get(name, "") for name in sides[1]}
    return case | {"reference": references, "program": program}


def _program(attributes: list[schema.Attribute], sides: list[list[str]]) -> Fields:
    tensors = {attribute.key: attribute.tensor for attribute in attributes}
    if "spirv" not in tensors:
        raise Skip("it carries no SPIR-V")
    code = bytes(value & 0xFF for value in tensors["spirv"].int8s)
    program: Fields = {"spirv": base64.b64encode(code).decode()}
    # MNN's group_size is the number of groups.
    for key, name in (("global_size", "global_size"), ("group_size", "group_count")):
        if key in tensors:
            program[name] = tensors[key].int32s
    bindings = filter(None, (_binding(attribute, sides) for attribute in attributes))
    return program | {"bindings": sorted(bindings, key=lambda item: item["binding"])}


def _binding(attribute: schema.Attribute, sides: list[list[str]]) -> Fields | None:
    place = {"binding": attribute.i} | ({"uniform": True} if attribute.b else {})
    if attribute.key == "const":
        blob = attribute.tensor
        return place | ({"i32": blob.int32s} if blob.int32s else {"f32": blob.float32s})
    if attribute.key != "input":
        return None
    match attribute.numbers.i:
        case [_, index] if index < 0:
            return None
        case [0 | 1 as side, index] if index < len(sides[side]):
            return place | {"tensor": sides[side][index]}
    raise Skip(f"binding {attribute.i} names the tensor {attribute.numbers.i}, which it lacks")


def _identifiers(names: Mapping[int, str]) -> dict[int, str]:
    """Distinct names that a reference can use."""
    taken: dict[int, str] = {}
    for index, name in names.items():
        word = re.sub(r"[^A-Za-z0-9]+", "_", name)[-40:].strip("_")
        if not word[:1].isalpha() or keyword.iskeyword(word) or word == "device":
            word = f"t_{word}"
        while word in taken.values():
            word += f"_{index}"
        taken[index] = word
    return taken
