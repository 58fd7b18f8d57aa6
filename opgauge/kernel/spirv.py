"""Reads a SPIR-V module's interface, and holds a launch's arguments against it."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from opgauge.base.errors import InterfaceMismatch
from opgauge.kernel.plan import Argument, Extent, FixedSize

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_COMPUTE_MODEL = 5
_LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_WORKGROUP_SIZE_BUILTIN = 25
_MOST_PUSHED_VALUES = 1024


class _Op(IntEnum):
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_ARRAY = 28
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    FUNCTION = 54
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    COPY_OBJECT = 83
    EXECUTION_MODE_ID = 331


class _Decoration(IntEnum):
    SPEC_ID = 1
    BUFFER_BLOCK = 3
    ARRAY_STRIDE = 6
    BUILTIN = 11
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class _Storage(IntEnum):
    UNIFORM = 2
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12


# The operands through which a function can reach a variable, or another function.
_REACHING = {
    _Op.FUNCTION_CALL: slice(2, None),
    _Op.LOAD: slice(2, 3),
    _Op.STORE: slice(0, 1),
    _Op.COPY_MEMORY: slice(0, 2),
    _Op.ACCESS_CHAIN: slice(2, 3),
    _Op.IN_BOUNDS_ACCESS_CHAIN: slice(2, 3),
    _Op.ARRAY_LENGTH: slice(2, 3),
    _Op.COPY_OBJECT: slice(2, 3),
}

Words = tuple[int, ...]


@dataclass(frozen=True)
class Slot:
    """A binding that the shader declares."""

    uniform: bool
    used: bool


@dataclass(frozen=True)
class PushedValue:
    offset: int
    nbytes: int
    is_float: bool


@dataclass(frozen=True)
class Interface:
    """The arguments as the shader takes them: each binding's argument index, and push constants."""

    bindings: dict[int, int]
    push_constants: bytes


@dataclass(frozen=True)
class Shader:
    """One compute entry point."""

    capabilities: frozenset[int]
    slots: dict[int, Slot]
    pushed: tuple[PushedValue, ...]
    local_size: Extent
    local_size_ids: tuple[int | None, ...]
    """The specialization constant that sets each dimension; None where it is fixed."""
    reads_length: bool
    """Whether it asks a buffer for its length, and so must be bound to the exact range."""

    @property
    def pushed_bytes(self) -> int:
        end = max((member.offset + member.nbytes for member in self.pushed), default=0)
        return end + -end % 4

    @property
    def fixed_size(self) -> FixedSize:
        sizes = zip(self.local_size, self.local_size_ids, strict=True)
        return tuple(size if spec_id is None else None for size, spec_id in sizes)

    def check_interface(self, arguments: Sequence[Argument]) -> Interface:
        bindings: dict[int, int] = {}
        following = 0
        for index, argument in enumerate(arguments):
            if argument.kind == "local":
                raise InterfaceMismatch("a Vulkan shader takes no local memory argument")
            if argument.kind == "scalar":
                continue
            binding = following if argument.binding is None else argument.binding
            following = binding + 1
            if binding in bindings:
                raise InterfaceMismatch(f"binding {binding} is given twice")
            self._check_slot(binding, argument)
            bindings[binding] = index
        for binding, slot in sorted(self.slots.items()):
            if slot.used and binding not in bindings:
                raise InterfaceMismatch(f"binding {binding} is missing: the shader uses it")
        scalars = [argument for argument in arguments if argument.kind == "scalar"]
        declared = {binding: index for binding, index in bindings.items() if binding in self.slots}
        return Interface(declared, self._push_constants(scalars))

    def _check_slot(self, binding: int, argument: Argument) -> None:
        slot = self.slots.get(binding)
        # An optimiser drops unused bindings, so one that is given by number may be absent.
        if slot is None and argument.binding is None:
            raise InterfaceMismatch(f"the shader has no binding {binding} for {argument}")
        if slot is not None and argument.uniform not in (None, slot.uniform):
            declared, given = ("uniform", "storage") if slot.uniform else ("storage", "uniform")
            raise InterfaceMismatch(
                f"binding {binding} is a {declared} buffer in the shader, but is given as {given}"
            )

    def _push_constants(self, scalars: Sequence[Argument]) -> bytes:
        values = [
            (scalar.type, scalar.data[start : start + width])
            for scalar in scalars
            for width in [int(scalar.type[1:]) // 8]
            for start in range(0, len(scalar.data), width)
        ]
        if len(values) != len(self.pushed):
            raise InterfaceMismatch(
                f"the shader has {len(self.pushed)} push constant values, but args give "
                f"{len(values)}"
            )
        if self.pushed_bytes > 4 * _MOST_PUSHED_VALUES:
            raise InterfaceMismatch(f"the shader's push constants span {self.pushed_bytes} bytes")
        block = bytearray(self.pushed_bytes)
        for index, (member, (type_name, data)) in enumerate(zip(self.pushed, values, strict=True)):
            if (member.is_float, member.nbytes) != (type_name.startswith("f"), len(data)):
                kind = "float" if member.is_float else "integer"
                raise InterfaceMismatch(
                    f"push constant {index} is a {8 * member.nbytes}-bit {kind}, but is given "
                    f"as {type_name}"
                )
            block[member.offset : member.offset + member.nbytes] = data
        return bytes(block)


def reflect(code: bytes, entry: str = "main") -> Shader:
    """Raises InterfaceMismatch for a module that is not whole or lacks the entry point."""
    try:
        return _Module(code).shader(entry)
    except InterfaceMismatch:
        raise
    except (LookupError, ValueError, RecursionError) as error:
        raise InterfaceMismatch(
            "the SPIR-V module is malformed: an instruction lacks an operand or a definition"
        ) from error


def _instructions(code: bytes) -> Iterator[tuple[int, Words]]:
    if code[:4] != struct.pack("<I", _MAGIC):
        raise InterfaceMismatch("this is not a SPIR-V module: its magic number is wrong")
    if len(code) % 4 or len(code) < 4 * _HEADER_WORDS:
        raise InterfaceMismatch(f"the SPIR-V module is truncated at {len(code)} bytes")
    words = struct.unpack(f"<{len(code) // 4}I", code)
    at, opcode = _HEADER_WORDS, 0
    while at < len(words):
        count, opcode = divmod(words[at], 1 << 16)
        if count == 0 or at + count > len(words):
            raise InterfaceMismatch(f"the SPIR-V module is truncated or damaged at word {at}")
        yield opcode, words[at + 1 : at + count]
        at += count
    if opcode != _Op.FUNCTION_END:
        raise InterfaceMismatch("the SPIR-V module is truncated: it does not end with a function")


class _Module:
    def __init__(self, code: bytes) -> None:
        self._all: dict[int, list[Words]] = defaultdict(list)
        self._reaches: dict[int, set[int]] = defaultdict(set)
        function = 0
        for opcode, operands in _instructions(code):
            self._all[opcode].append(operands)
            if opcode == _Op.FUNCTION:
                function = operands[1]
                self._reaches[function] = set()
            elif opcode in _REACHING:
                self._reaches[function].update(operands[_REACHING[_Op(opcode)]])
        if any(call[2] not in self._reaches for call in self._all[_Op.FUNCTION_CALL]):
            raise InterfaceMismatch("the SPIR-V module is truncated: it calls a missing function")
        self._decorations = {(o[0], o[1]): o[2:] for o in self._all[_Op.DECORATE]}
        self._offsets = {
            (o[0], o[1]): o[3] for o in self._all[_Op.MEMBER_DECORATE] if o[2] == _Decoration.OFFSET
        }
        self._types = {
            o[0]: (op, o[1:]) for op in _Op if op.name.startswith("TYPE_") for o in self._all[op]
        }
        numbers = self._all[_Op.CONSTANT] + self._all[_Op.SPEC_CONSTANT]
        self._numbers = {o[1]: o[2] for o in numbers}

    def shader(self, entry: str) -> Shader:
        function = self._entry_function(entry)
        reached = self._reached_from(function)
        slots: dict[int, Slot] = {}
        pushed: list[PushedValue] = []
        for pointer, variable, storage, *_ in self._all[_Op.VARIABLE]:
            block, used = self._types[pointer][1][1], variable in reached
            if storage == _Storage.PUSH_CONSTANT and (used or not pushed):
                pushed = self._values_of(block, 0)
            elif (variable, _Decoration.BINDING) in self._decorations:
                self._add_slot(slots, variable, storage, block, used)
        sizes, ids = self._local_size(function)
        return Shader(
            capabilities=frozenset(operands[0] for operands in self._all[_Op.CAPABILITY]),
            slots=slots,
            pushed=tuple(pushed),
            local_size=(sizes[0], sizes[1], sizes[2]),
            local_size_ids=ids,
            reads_length=bool(self._all[_Op.ARRAY_LENGTH]),
        )

    def _entry_function(self, entry: str) -> int:
        functions = {
            struct.pack(f"<{len(name)}I", *name).partition(b"\0")[0].decode(): function
            for model, function, *name in self._all[_Op.ENTRY_POINT]
            if model == _COMPUTE_MODEL
        }
        if entry not in functions:
            known = ", ".join(functions) or "none"
            raise InterfaceMismatch(f"there is no compute entry point {entry!r}; it has: {known}")
        if functions[entry] not in self._reaches:
            raise InterfaceMismatch(f"the SPIR-V module is truncated: {entry} has no body")
        return functions[entry]

    def _reached_from(self, function: int) -> set[int]:
        reached, pending = {function}, [function]
        while pending:
            new = self._reaches.get(pending.pop(), set()) - reached
            reached |= new
            pending.extend(new)
        return reached

    def _add_slot(
        self, slots: dict[int, Slot], variable: int, storage: int, block: int, used: bool
    ) -> None:
        (binding,) = self._decorations[variable, _Decoration.BINDING]
        (group,) = self._decorations.get((variable, _Decoration.DESCRIPTOR_SET), (0,))
        is_block = block in self._types and self._types[block][0] == _Op.TYPE_STRUCT
        if group != 0 or not is_block:
            if used:
                raise InterfaceMismatch(
                    f"binding {binding} of set {group} cannot be bound: only single buffers in "
                    "set 0 can"
                )
            return
        old_style_storage = (block, _Decoration.BUFFER_BLOCK) in self._decorations
        uniform = storage == _Storage.UNIFORM and not old_style_storage
        alias = slots.get(binding, Slot(uniform, used))
        if alias.uniform != uniform:
            raise InterfaceMismatch(f"the shader has binding {binding} as uniform and as storage")
        slots[binding] = Slot(uniform, used or alias.used)

    def _values_of(self, type_id: int, offset: int) -> list[PushedValue]:
        if type_id not in self._types or self._types[type_id][0] == _Op.TYPE_POINTER:
            raise InterfaceMismatch("push constants may hold numbers, vectors, arrays and structs")
        op, operands = self._types[type_id]
        if op in (_Op.TYPE_INT, _Op.TYPE_FLOAT):
            return [PushedValue(offset, operands[0] // 8, op == _Op.TYPE_FLOAT)]
        parts: Iterator[tuple[int, int]]
        if op == _Op.TYPE_STRUCT:
            parts = ((part, self._offsets[type_id, index]) for index, part in enumerate(operands))
        elif op == _Op.TYPE_VECTOR:
            width = self._types[operands[0]][1][0] // 8
            parts = ((operands[0], lane * width) for lane in range(operands[1]))
        else:
            (stride,) = self._decorations[type_id, _Decoration.ARRAY_STRIDE]
            parts = ((operands[0], index * stride) for index in range(self._numbers[operands[1]]))
        values: list[PushedValue] = []
        for part, start in parts:
            inner = self._values_of(part, offset + start)
            values += inner
            if not inner or len(values) > _MOST_PUSHED_VALUES:
                raise InterfaceMismatch(
                    "the push constant block is too large, or has an empty part"
                )
        return values

    def _local_size(self, function: int) -> tuple[Words, tuple[int | None, ...]]:
        composites = self._all[_Op.SPEC_CONSTANT_COMPOSITE] + self._all[_Op.CONSTANT_COMPOSITE]
        modes = self._all[_Op.EXECUTION_MODE] + self._all[_Op.EXECUTION_MODE_ID]
        by_mode = {operands[1]: operands[2:] for operands in modes if operands[0] == function}
        # The WorkgroupSize built-in overrides both execution modes.
        constants = next(
            (
                operands[2:]
                for operands in composites
                if self._decorations.get((operands[1], _Decoration.BUILTIN))
                == (_WORKGROUP_SIZE_BUILTIN,)
            ),
            by_mode.get(_LOCAL_SIZE_ID),
        )
        if constants is None:
            return by_mode[_LOCAL_SIZE], (None, None, None)
        ids = (self._decorations.get((c, _Decoration.SPEC_ID), (None,))[0] for c in constants)
        return tuple(self._numbers[constant] for constant in constants), tuple(ids)
