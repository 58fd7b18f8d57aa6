"""Reads a SPIR-V module: what its entry point takes, and what it needs of a device."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum

from opgauge.base.errors import InterfaceMismatch
from opgauge.kernel.shader import (
    MOST_PUSHED_VALUES,
    PushedValue,
    Shader,
    Slot,
    SlotKind,
    SpecConstant,
)
from opgauge.kernel.spirv_constants import OPERATIONS, NumberType
from opgauge.kernel.spirv_images import image_slot

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_COMPUTE_MODEL = 5
_LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_WORKGROUP_SIZE_BUILTIN = 25
_COMPOSITE_EXTRACT = 81
_FLOAT_CONTROLS = {
    4459: "DenormPreserve",
    4460: "DenormFlushToZero",
    4461: "SignedZeroInfNanPreserve",
    4462: "RoundingModeRTE",
    4463: "RoundingModeRTZ",
}


class _Op(IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_SAMPLED_IMAGE = 27
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    IMAGE_TEXEL_POINTER = 60
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    COPY_OBJECT = 83
    LOOP_MERGE = 246
    EXECUTION_MODE_ID = 331


class _Decoration(IntEnum):
    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ARRAY_STRIDE = 6
    BUILTIN = 11
    NON_WRITABLE = 24
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class _Storage(IntEnum):
    UNIFORM = 2
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12


# The operands through which a function can reach a variable, or another function.
_REACHING = {
    _Op.FUNCTION_CALL: slice(2, None),
    _Op.IMAGE_TEXEL_POINTER: slice(2, 3),
    _Op.LOAD: slice(2, 3),
    _Op.STORE: slice(0, 1),
    _Op.COPY_MEMORY: slice(0, 2),
    _Op.ACCESS_CHAIN: slice(2, 3),
    _Op.IN_BOUNDS_ACCESS_CHAIN: slice(2, 3),
    _Op.ARRAY_LENGTH: slice(2, 3),
    _Op.COPY_OBJECT: slice(2, 3),
}

Words = tuple[int, ...]


def reflect(code: bytes, entry: str = "main", values: Mapping[int, bytes] | None = None) -> Shader:
    """Its sizes follow the `values` of specialization constants, and their defaults otherwise.

    Raises InterfaceMismatch for a module that is not whole or lacks the entry point."""
    try:
        return _Module(code, values or {}).shader(entry)
    except InterfaceMismatch:
        raise
    except (LookupError, ValueError, RecursionError) as error:
        raise InterfaceMismatch(
            "the SPIR-V module is malformed: an instruction lacks an operand or a definition"
        ) from error


def instructions(code: bytes) -> Iterator[tuple[int, Words]]:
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


def _text(words: Words) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class _Module:
    def __init__(self, code: bytes, values: Mapping[int, bytes]) -> None:
        self._all: dict[int, list[Words]] = defaultdict(list)
        self._reaches: dict[int, set[int]] = defaultdict(set)
        function = 0
        for opcode, operands in instructions(code):
            self._all[opcode].append(operands)
            if opcode == _Op.FUNCTION:
                function = operands[1]
                self._reaches[function] = set()
            elif opcode in _REACHING:
                self._reaches[function].update(operands[_REACHING[_Op(opcode)]])
        if any(call[2] not in self._reaches for call in self._all[_Op.FUNCTION_CALL]):
            raise InterfaceMismatch("the SPIR-V module is truncated: it calls a missing function")
        self._decorations = {(o[0], o[1]): o[2:] for o in self._all[_Op.DECORATE]}
        self._members = {o[:3]: o[3:] for o in self._all[_Op.MEMBER_DECORATE]}
        self._names = {o[:1]: _text(o[1:]) for o in self._all[_Op.NAME]}
        self._names |= {o[:2]: _text(o[2:]) for o in self._all[_Op.MEMBER_NAME]}
        self._version = (code[6], code[5])
        self._types = {
            o[0]: (op, o[1:]) for op in _Op if op.name.startswith("TYPE_") for o in self._all[op]
        }
        self._composites = {
            o[1]: o[2:]
            for o in self._all[_Op.SPEC_CONSTANT_COMPOSITE] + self._all[_Op.CONSTANT_COMPOSITE]
        }
        self._numbers: dict[int, int] = {}
        self._constants: dict[int, SpecConstant] = {}
        self._read_constants(values)
        self._work_out_constants()

    def shader(self, entry: str) -> Shader:
        function = self._entry_function(entry)
        reached = self._reached_from(function)
        slots: dict[int, Slot] = {}
        pushed: list[PushedValue] = []
        shared: list[int] = []
        for pointer, variable, storage, *_ in self._all[_Op.VARIABLE]:
            block, used = self._types[pointer][1][1], variable in reached
            if storage == _Storage.PUSH_CONSTANT and (used or not pushed):
                pushed = self._values_of(block, 0, "")
            elif storage == _Storage.WORKGROUP and used:
                shared.append(block)
            elif (variable, _Decoration.BINDING) in self._decorations:
                self._add_slot(slots, variable, storage, block, used)
        modes = self._all[_Op.EXECUTION_MODE] + self._all[_Op.EXECUTION_MODE_ID]
        own_modes = [operands[1:] for operands in modes if operands[0] == function]
        (x, y, z), ids = self._local_size({mode[0]: mode[1:] for mode in own_modes})
        return Shader(
            version=self._version,
            capabilities=frozenset(operands[0] for operands in self._all[_Op.CAPABILITY]),
            extensions=frozenset(map(_text, self._all[_Op.EXTENSION])),
            float_controls=frozenset(
                f"{_FLOAT_CONTROLS[mode[0]]}Float{mode[1]}"
                for mode in own_modes
                if mode[0] in _FLOAT_CONTROLS
            ),
            slots=slots,
            pushed=tuple(pushed),
            constants=dict(sorted(self._constants.items())),
            shared_bytes=self._shared_bytes(shared),
            local_size=(x, y, z),
            local_size_ids=ids,
            reads_length=bool(self._all[_Op.ARRAY_LENGTH]),
            has_loops=bool(self._all[_Op.LOOP_MERGE]),
        )

    def _read_constants(self, values: Mapping[int, bytes]) -> None:
        literals = [
            *self._all[_Op.CONSTANT],
            *self._all[_Op.SPEC_CONSTANT],
            *((*o, 1) for o in self._all[_Op.CONSTANT_TRUE] + self._all[_Op.SPEC_CONSTANT_TRUE]),
            *((*o, 0) for o in self._all[_Op.CONSTANT_FALSE] + self._all[_Op.SPEC_CONSTANT_FALSE]),
        ]
        for type_id, constant, *words in literals:
            number_type = self._number_type(type_id)
            data = struct.pack(f"<{len(words)}I", *words)
            if (key := self._spec_id(constant)) is not None:
                name = self._names.get((constant,), "")
                if name or key not in self._constants:
                    self._constants[key] = SpecConstant(number_type, name)
                data = values.get(key, data)
            self._numbers[constant] = number_type.wrapped(int.from_bytes(data, "little"))

    def _work_out_constants(self) -> None:
        """One that is beyond us stays unknown. Few of those are sizes."""
        for type_id, constant, opcode, *operands in self._all[_Op.SPEC_CONSTANT_OP]:
            with suppress(LookupError, ArithmeticError, TypeError, ValueError):
                if opcode == _COMPOSITE_EXTRACT:
                    value = self._numbers[self._composites[operands[0]][operands[1]]]
                else:
                    value = OPERATIONS[opcode](*(self._numbers[each] for each in operands))
                self._numbers[constant] = self._number_type(type_id).wrapped(value)

    def _spec_id(self, constant: int) -> int | None:
        return self._decorations.get((constant, _Decoration.SPEC_ID), (None,))[0]

    def _number_type(self, type_id: int) -> NumberType:
        """Of a number, or of the first number in a composite."""
        op, operands = self._types[type_id]
        if op == _Op.TYPE_BOOL:
            return NumberType("bool", 4)
        if op not in (_Op.TYPE_INT, _Op.TYPE_FLOAT):
            return self._number_type(operands[0])
        if operands[0] not in (8, 16, 32, 64):
            raise ValueError("no such width")
        if op == _Op.TYPE_FLOAT:
            return NumberType("float", operands[0] // 8)
        return NumberType("int" if operands[1] else "uint", operands[0] // 8)

    def _shared_bytes(self, types: list[int]) -> int:
        sizes: dict[int, int] = {}

        def size(type_id: int) -> int:
            if type_id not in sizes:
                op, operands = self._types.get(type_id, (None, ()))
                if op == _Op.TYPE_STRUCT:
                    nbytes = sum(map(size, operands))
                elif op == _Op.TYPE_ARRAY:
                    nbytes = size(operands[0]) * self._numbers.get(operands[1], 1)
                elif op in (_Op.TYPE_VECTOR, _Op.TYPE_MATRIX):
                    nbytes = size(operands[0]) * operands[1]
                else:
                    is_number = op in (_Op.TYPE_BOOL, _Op.TYPE_INT, _Op.TYPE_FLOAT)
                    nbytes = self._number_type(type_id).nbytes if is_number else 0
                sizes[type_id] = nbytes
            return sizes[type_id]

        # Shared variables that are blocks lie over one another.
        overlap = any((each, _Decoration.BLOCK) in self._decorations for each in types)
        return max(map(size, types)) if overlap else sum(map(size, types))

    def _entry_function(self, entry: str) -> int:
        functions = {
            _text(tuple(name)): function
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
        slot = self._slot(variable, storage, block, used) if group == 0 else None
        if slot is None:
            if used:
                raise InterfaceMismatch(
                    f"binding {binding} of set {group} cannot be bound: only single buffers, "
                    "samplers and images without layers, in set 0, can"
                )
            return
        alias = slots.setdefault(binding, slot)
        if alias.kind == slot.kind and alias.image == slot.image:
            slots[binding] = replace(alias, used=used or alias.used)
        elif used and alias.used:
            raise InterfaceMismatch(
                f"the shader has binding {binding} as a {alias.kind} and as another {slot.kind}"
            )
        elif used:
            slots[binding] = slot

    def _slot(self, variable: int, storage: int, type_id: int, used: bool) -> Slot | None:
        op, operands = self._types.get(type_id, (None, ()))
        name = self._names.get((variable,)) or self._names.get((type_id, 0), "")
        if op == _Op.TYPE_SAMPLER:
            return Slot("sampler", used, name, None, is_readonly=True)
        if op in (_Op.TYPE_IMAGE, _Op.TYPE_SAMPLED_IMAGE):
            has_sampler = op == _Op.TYPE_SAMPLED_IMAGE
            operands = self._types[operands[0]][1] if has_sampler else operands
            number = self._number_type(operands[0])
            is_readonly = (variable, _Decoration.NON_WRITABLE) in self._decorations
            found = image_slot(operands, number, has_sampler=has_sampler, is_readonly=is_readonly)
            return found and Slot(found[0], used, name, number, not found[1].is_written, found[1])
        if op != _Op.TYPE_STRUCT:
            return None
        old_style_storage = (type_id, _Decoration.BUFFER_BLOCK) in self._decorations
        uniform = storage == _Storage.UNIFORM and not old_style_storage
        element = None
        with suppress(LookupError):
            element = self._number_type(type_id)
        is_readonly = uniform or (type_id, 0, _Decoration.NON_WRITABLE) in self._members
        kind: SlotKind = "uniform buffer" if uniform else "storage buffer"
        return Slot(kind, used, name, element, is_readonly)

    def _values_of(self, type_id: int, offset: int, name: str) -> list[PushedValue]:
        op, operands = self._types.get(type_id, (None, ()))
        if op in (_Op.TYPE_INT, _Op.TYPE_FLOAT):
            return [PushedValue(offset, self._number_type(type_id), name)]
        if op not in (_Op.TYPE_STRUCT, _Op.TYPE_VECTOR, _Op.TYPE_ARRAY):
            raise InterfaceMismatch("push constants may hold numbers, vectors, arrays and structs")
        parts: Iterator[tuple[int, int]]
        if op == _Op.TYPE_STRUCT:
            parts = (
                (part, self._members[type_id, index, _Decoration.OFFSET][0])
                for index, part in enumerate(operands)
            )
        elif op == _Op.TYPE_VECTOR:
            width = self._types[operands[0]][1][0] // 8
            parts = ((operands[0], lane * width) for lane in range(operands[1]))
        else:
            (stride,) = self._decorations[type_id, _Decoration.ARRAY_STRIDE]
            parts = ((operands[0], index * stride) for index in range(self._numbers[operands[1]]))
        values: list[PushedValue] = []
        for index, (part, start) in enumerate(parts):
            own_name = self._names.get((type_id, index)) or (name and f"{name}[{index}]")
            inner = self._values_of(part, offset + start, own_name)
            values += inner
            if not inner or len(values) > MOST_PUSHED_VALUES:
                raise InterfaceMismatch(
                    "the push constant block is too large, or has an empty part"
                )
        return values

    def _local_size(self, modes: dict[int, Words]) -> tuple[Words, tuple[int | None, ...]]:
        # The WorkgroupSize built-in overrides both execution modes.
        constants = next(
            (
                parts
                for constant, parts in self._composites.items()
                if self._decorations.get((constant, _Decoration.BUILTIN))
                == (_WORKGROUP_SIZE_BUILTIN,)
            ),
            modes.get(_LOCAL_SIZE_ID),
        )
        if constants is None:
            return modes[_LOCAL_SIZE], (None, None, None)
        return tuple(self._numbers[each] for each in constants), tuple(
            map(self._spec_id, constants)
        )
