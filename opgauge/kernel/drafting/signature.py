"""What a kernel takes, read from its source or its SPIR-V, for drafting a manifest.

Sources are read as text and not compiled, since they may lack macros that only the finished
manifest will define."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from opgauge.kernel.drafting.preprocessor import constant_value
from opgauge.kernel.shader import Shader
from opgauge.kernel.spirv_constants import NumberType

SCALAR_TYPES = ("f32", "f16", "i32", "u32", "i64", "u64")

# The base type and the width of a vector, with each language's spellings.
_TYPES = {
    "f32": r"float(?:32_t)?(\d*)|(?:f32)?vec(\d)",
    "f16": r"_*half(\d*)|_Float16|float16_t|f16vec(\d)",
    "bf16": r"_*(?:nv_|hip_)?bfloat16(?:_t)?",
    "i32": r"int(?:32_t)?(\d*)|ivec(\d)",
    "u32": r"uint(?:32_t)?(\d*)|uvec(\d)|unsigned(?: int)?|bool",
    "i64": r"long(?: long)?(\d*)|int64_t|ptrdiff_t",
    "u64": r"ulong(\d*)|unsigned long(?: long)?|uint64_t|size_t",
}
_QUALIFIER = r"\b(_*(const|restrict|global|constant|local|private|volatile)_*|highp|mediump)\b"
_ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|__launch_bounds__\s*\([^()]*\)"
_C_KERNEL = re.compile(r"\b(?:_*kernel|__global__)\b[^;{}()]*?(\w+)\s*\(([^()]*)\)\s*\{")
_BLOCK = re.compile(r"layout\s*\(([^)]*)\)([\w\s]*)\{([^}]*)\}\s*(\w*)")
_GROUP = r"(get_group_id|gl_WorkGroupID|blockIdx)"
_GLOBAL_ID = r"get_global_id|gl_GlobalInvocationID|blockIdx\.x\s*\*|\*\s*blockIdx\.x"
_THREAD_OR_GROUP = rf"{_GROUP}|{_GLOBAL_ID}"
_SECOND_AXIS = rf"({_THREAD_OR_GROUP})\s*(\(\s*1|\.y)"
_GRID_SIZE = r"get_global_size|gl_NumWorkGroups|gridDim"
_TEAMWORK = r"barrier|__syncthreads|__shfl|sub_group_|subgroup[A-Z]|work_group_reduce"
_SPEC = re.compile(r"constant_id\s*=([^),]+)\)\s*const\s+(\w+)\s+(\w+)")


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["buffer", "value", "local", "spec", "block"]
    """A `block` is a buffer that holds the values in `members`."""
    type: str
    """As a manifest names it, such as `f32`, or else as the source does."""
    lanes: int = 1
    is_readonly: bool = False
    place: int | None = None
    """A binding, or the id of a specialization constant."""
    members: tuple["Parameter", ...] = ()


@dataclass(frozen=True)
class Signature:
    entry: str
    parameters: tuple[Parameter, ...]
    local_size: tuple[int, ...] | None
    """None where the kernel leaves it to its launch."""
    work: Literal["element", "row", "group"]
    """Whether a thread seems to own an element or a row, or a work group a row."""
    row_axis: int | None = None
    """The dimension of the grid that counts rows; None where the grid has only one."""
    checks_bounds: bool = True
    shared_length: int | None = None
    """Of its first array in shared memory, which mostly has an element for each thread."""
    code: str = ""
    """The preprocessed source, where there is one."""
    switches: tuple[str, ...] = ()
    """The macros that the source tests, and does not define."""


def _row_axis(code: str, row_text: str) -> int:
    """In a grid of two dimensions. `row_text` is what a variable named for the row is set to."""
    if row_text:
        return int(bool(re.search(_SECOND_AXIS, row_text)))
    # A row's number is multiplied by the row's length, and a column's is only added.
    multiplied = {
        bool(re.search(_SECOND_AXIS, value))
        for name, value in re.findall(r"(\w+)\s*=([^;,]*)", code)
        if re.search(_THREAD_OR_GROUP, value) and re.search(rf"\b{name}\s*\*", code)
    }
    return int(multiplied != {False})


def _from_source(
    entry: str, parameters: tuple[Parameter, ...], local: tuple[int, ...] | None, code: str
) -> Signature:
    """`code` has the kernel's body, and no other kernel's."""
    row = re.search(r"\b(?:row\w*|r)\s*=([^;,]*)", code)
    row_text = row[1] if row and re.search(_THREAD_OR_GROUP, row[1]) else ""
    has_second = bool(re.search(_SECOND_AXIS, code))
    work: Literal["element", "row", "group"] = "element"
    by_group = re.search(_GROUP, row_text) and not re.search(_GLOBAL_ID, code)
    if by_group or re.search(_TEAMWORK, code):
        work = "group"
    elif not has_second and re.search(r"\b(for|while)\b", code):
        work = "row" if row_text or not re.search(_GRID_SIZE, code) else "element"
    row_axis = _row_axis(code, row_text) if has_second else None
    shared = re.search(r"\b_*(?:local|shared)_*\s[^;()]*?\[([^]]+)\]", code)
    length = shared and constant_value(shared[1])
    is_checked = bool(re.search(r"\bif\s*\([^;]*[<>]", code))
    return Signature(entry, parameters, local, work, row_axis, is_checked, length, code)


def c_signatures(code: str) -> list[Signature]:
    """Of each kernel in OpenCL C or HIP."""
    signatures = []
    plain = re.sub(_ATTRIBUTE, lambda attribute: " " * len(attribute[0]), code)
    kernels = list(_C_KERNEL.finditer(plain))
    ends = [*(kernel.start() for kernel in kernels[1:]), len(code)]
    for kernel, end in zip(kernels, ends, strict=False):
        start = max(plain.rfind(mark, 0, kernel.start()) for mark in ";}") + 1
        required = re.search(r"reqd_work_group_size\s*\(([^()]*)\)", code[start : kernel.end()])
        sizes = [constant_value(size) or 0 for size in required[1].split(",")] if required else [0]
        declarations = (text for text in kernel[2].split(",") if text.strip() not in ("", "void"))
        parameters = tuple(map(_c_parameter, declarations))
        own = plain[: kernels[0].start()] + plain[kernel.start() : end]
        if re.search(r"\bextern\s+__shared__", own):
            parameters += (Parameter("the dynamic shared memory", "local", ""),)
        local = tuple(sizes) if all(sizes) else None
        signatures.append(_from_source(kernel[1], parameters, local, own))
    return signatures


def _c_parameter(declaration: str) -> Parameter:
    parameter = _declared(declaration)
    if "*" not in declaration and "[" not in declaration:
        return parameter
    if re.search(r"\b_*local\b", declaration):
        return replace(parameter, kind="local")
    is_readonly = bool(re.search(r"\b(const|_*constant)\b", declaration.partition("*")[0]))
    return replace(parameter, kind="buffer", is_readonly=is_readonly)


def _declared(declaration: str) -> Parameter:
    *words, name = re.findall(r"\w+", re.sub(rf"{_QUALIFIER}|\[.*", " ", declaration)) or [""]
    type_name = " ".join(words)
    for ours, spellings in _TYPES.items():
        if match := re.fullmatch(spellings, type_name):
            return Parameter(name, "value", ours, int(next(filter(None, match.groups()), 1)))
    return Parameter(name, "value", type_name)


def glsl_signature(code: str, entry: str) -> Signature:
    buffers: dict[int, Parameter] = {}
    pushed: list[Parameter] = []
    for layout, qualifiers, body, instance in _BLOCK.findall(code):
        members = tuple(_members(body))
        if "push_constant" in layout:
            pushed += members
        elif members and (binding := _layout_value(layout, "binding")) is not None:
            is_uniform = "uniform" in qualifiers.split()
            first = replace(members[0], place=binding)
            if re.search(r"\[\s*\]", body):
                name = instance if instance and first.name in ("data", "v", "d") else first.name
                is_readonly = is_uniform or "readonly" in qualifiers
                found = replace(first, name=name, kind="buffer", is_readonly=is_readonly)
            else:
                found = Parameter(instance, "block", "", 1, is_uniform, binding, members)
            buffers.setdefault(binding, found)
    local = " , ".join(re.findall(r"layout\s*\(([^;]*local_size[^;]*)\)\s*in\b", code))
    size_ids = [_layout_value(local, f"local_size_{axis}_id") for axis in "xyz"]
    constants = [
        replace(_declared(f"{type_name} {name}"), kind="spec", place=key)
        for number, type_name, name in _SPEC.findall(code)
        if (key := constant_value(number)) is not None and key not in size_ids
    ]
    sizes = [_layout_value(local, f"local_size_{axis}") for axis in "xyz"]
    is_open = size_ids[0] is not None or ("local_size_x" in local and sizes[0] is None)
    parameters = (*(buffers[binding] for binding in sorted(buffers)), *pushed, *constants)
    return _from_source(entry, parameters, None if is_open else tuple(s or 1 for s in sizes), code)


def _layout_value(layout: str, name: str) -> int | None:
    found = re.search(rf"\b{name}\s*=([^,]+)", layout)
    return constant_value(found[1]) if found else None


def _members(body: str) -> Iterator[Parameter]:
    for statement in filter(str.strip, re.sub(r"layout\s*\([^)]*\)", "", body).split(";")):
        first, *others = statement.split(",")
        member = _declared(first)
        for text in (first, *others):
            name = _declared(text).name
            length = re.search(r"\[(.+)\]", text)
            lanes = member.lanes * ((length and constant_value(length[1])) or 1)
            yield replace(member, name=name, lanes=lanes)


def spirv_signature(shader: Shader, entry: str) -> Signature:
    buffers = (
        Parameter(slot.name, "buffer", _type_name(slot.element), 1, slot.is_readonly, binding)
        for binding, slot in sorted(shader.slots.items())
    )
    pushed = (Parameter(each.name, "value", _type_name(each.type)) for each in shader.pushed)
    constants = (
        Parameter(each.name, "spec", _type_name(each.type), place=key)
        for key, each in shader.constants.items()
        if key not in shader.local_size_ids
    )
    local_size = shader.local_size if shader.local_size_ids[0] is None else None
    parameters = (*buffers, *pushed, *constants)
    if shader.shared_bytes or shader.uses_subgroups:
        return Signature(entry, parameters, local_size, "group")
    return Signature(entry, parameters, local_size, "row" if shader.has_loops else "element")


def _type_name(number: NumberType | None) -> str:
    return f"{number.kind[0].replace('b', 'u')}{8 * number.nbytes}" if number else ""
