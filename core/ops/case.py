"""What every op has in common. An op is one subclass of `Case`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field

from opgauge import limits
from opgauge.dtypes import FloatType
from opgauge.manifest import Manifest
from opgauge.models import Backend, Request, fingerprint
from opgauge.tensors import Array, TensorSpec

Shape = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=limits.RANK)
]

# These say which numbers a kernel meets, not which work it does.
DATA_FIELDS = frozenset({"data", "seed", "inputs", "expected", "tolerance"})


class BlobRef(Request):
    """An uploaded tensor: a .npy file, or raw little-endian values of the tensor's type."""

    blob: str = Field(pattern=r"^[0-9a-f]{64}$")
    """The SHA-256 of the bytes, as `POST /api/v1/blobs` answered."""


TensorValue = BlobRef | list[Any]


class Tolerance(Request):
    """Replaces the derived bound with `atol + rtol * abs(wanted)`."""

    atol: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    rtol: float = Field(default=0.0, ge=0, allow_inf_nan=False)


@dataclass(frozen=True)
class Expectation:
    """The float64 reference for the block `output[where]`, and how far an honest kernel may be."""

    output: str
    where: tuple[slice, ...]
    wanted: Array
    bound: Array | float
    """The error of f32 arithmetic. The checker adds the rounding of the storage type."""


class Case(Request):
    """One op at one shape, with its inputs."""

    op: str
    shape: Shape
    dtype: FloatType = "f32"
    """The storage type of every float tensor. Arithmetic is f32."""
    data: str = "normal"
    """The named pattern that fills the inputs."""
    seed: int = Field(default=0, ge=0, lt=1 << 63)
    inputs: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the pattern."""
    expected: dict[str, TensorValue] = Field(default_factory=dict)
    """Tensors in logical order that replace the reference values."""
    tolerance: Tolerance | None = None

    def tensor_specs(self) -> dict[str, TensorSpec]:
        """The tensors that this case has, inputs first."""
        raise NotImplementedError

    def variables(self) -> dict[str, int | bool]:
        """Sizes derived from the fields, for a manifest's expressions."""
        raise NotImplementedError

    def reference(self, inputs: Mapping[str, Array]) -> Iterator[Callable[[], list[Expectation]]]:
        """Independent pieces of work, small in memory, that together cover every output."""
        raise NotImplementedError

    def own_kernel(self, backend: Backend) -> Manifest | None:
        """The kernel that the case itself describes, if its op is of that kind."""
        return None

    def runs_on(self, backend: Backend) -> bool:
        """False when the case carries a program for another back end."""
        return True

    @property
    def has_custom_code(self) -> bool:
        """Whether the case carries a program that its user wrote."""
        return False

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        """This op's share of a named suite."""
        return iter(())

    def blobs(self) -> set[str]:
        given = [*self.inputs.values(), *self.expected.values()]
        return {value.blob for value in given if isinstance(value, BlobRef)}

    def key(self) -> str:
        """Names the case across jobs. Defaults are left out, so a new field changes no key."""
        return fingerprint(self.brief())

    def work_key(self) -> str:
        """Names the work without its data: what a tuning is stored under."""
        return fingerprint({k: v for k, v in self.brief().items() if k not in DATA_FIELDS})

    def brief(self) -> dict[str, Any]:
        """The case as a user would write it: the op, and what differs from the defaults."""
        return {"op": self.op} | self.model_dump(mode="json", exclude_defaults=True)

    def title(self) -> str:
        """One line for a table, such as `layernorm 8192x4096 f16 rms=true`."""
        words = [self.op, "x".join(map(str, self.shape)), self.dtype]
        for name, value in self.brief().items():
            if name in ("op", "shape", "dtype"):
                continue
            if isinstance(value, dict | list):
                words.append(f"{name}=#{fingerprint(value)[:6]}")
            else:
                words.append(f"{name}={str(value).lower() if isinstance(value, bool) else value}")
        return " ".join(words)
