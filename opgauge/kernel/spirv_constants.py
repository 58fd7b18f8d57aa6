"""The values of a SPIR-V module's constants, once it is specialized."""

import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from opgauge.base.errors import InterfaceMismatch, Unsupported

_FORMATS = {
    "bool": {4: "I"},
    "int": {1: "b", 2: "h", 4: "i", 8: "q"},
    "uint": {1: "B", 2: "H", 4: "I", 8: "Q"},
    "float": {2: "e", 4: "f", 8: "d"},
}

OPERATIONS: dict[int, Callable[..., Any]] = {
    113: int,
    114: int,
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    **dict.fromkeys((134, 135), operator.floordiv),
    **dict.fromkeys((137, 138, 139), operator.mod),
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, chosen, other: chosen if condition else other,
    170: operator.eq,
    171: operator.ne,
    **dict.fromkeys((172, 173), operator.gt),
    **dict.fromkeys((174, 175), operator.ge),
    **dict.fromkeys((176, 177), operator.lt),
    **dict.fromkeys((178, 179), operator.le),
    **dict.fromkeys((194, 195), operator.rshift),
    196: lambda value, places: value << places % 64,
    197: operator.or_,
    198: operator.xor,
    199: operator.and_,
}
"""What OpSpecConstantOp can do to sizes, by opcode."""


@dataclass(frozen=True)
class NumberType:
    kind: Literal["bool", "int", "uint", "float"]
    nbytes: int

    def __str__(self) -> str:
        return "bool" if self.kind == "bool" else f"{8 * self.nbytes}-bit {self.kind}"

    def wrapped(self, value: int) -> int:
        """As the type holds it, where it overflows."""
        span = 1 << 8 * self.nbytes
        lowest = -span // 2 if self.kind == "int" else 0
        return (value - lowest) % span + lowest

    def encode(self, value: float, what: str) -> bytes:
        is_whole = isinstance(value, int) or value.is_integer()
        fits = value in (0, 1) if self.kind == "bool" else is_whole or self.kind == "float"
        if not fits:
            raise InterfaceMismatch(f"{what} is a {self}, but is given {value}")
        try:
            number = value if self.kind == "float" else int(value)
            return struct.pack(f"<{_FORMATS[self.kind][self.nbytes]}", number)
        except (struct.error, OverflowError):
            raise Unsupported(f"{what}, a {self}, cannot hold {value}") from None
