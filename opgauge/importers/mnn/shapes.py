"""Follows shapes through MNN's ops, as far as that needs no convolution or reshape."""

from contextlib import suppress
from dataclasses import dataclass, replace

from opgauge.base.validation import validate
from opgauge.formula.graph import broadcast
from opgauge.importers.draft import Fields, Skip
from opgauge.importers.mnn import schema

_DTYPES = {"DT_FLOAT": "f32", "DT_HALF": "f16", "DT_BFLOAT16": "bf16", "DT_INT32": "i32"}
_KEEP_THEIR_SHAPE = frozenset(
    {"UnaryOp", "ReLU", "ReLU6", "PReLU", "ELU", "Selu", "Sigmoid", "TanH", "Softmax", "Scale"}
    | {"BatchNorm", "InstanceNorm", "GroupNorm", "LayerNorm", "Eltwise", "Identity", "Dropout"}
)


@dataclass(frozen=True)
class MnnTensor:
    dims: list[int] | None = None
    data_type: str = "DT_FLOAT"
    data_format: str = "NCHW"
    integers: tuple[int, ...] = ()
    """The values of an integer constant."""

    @property
    def shape(self) -> list[int]:
        """Empty where the dump does not tell."""
        return [] if self.dims is None or min(self.dims, default=1) < 1 else self.dims or [1]

    @property
    def dtype(self) -> str:
        if self.data_type not in _DTYPES:
            raise Skip(f"it has a tensor of {self.data_type}")
        return _DTYPES[self.data_type]

    @property
    def layout(self) -> Fields:
        return {"layout": "nc4hw4"} if self.data_format == "NC4HW4" else {}


def described(blob: schema.Description) -> MnnTensor:
    return MnnTensor(blob.dims, blob.data_type, blob.data_format)


def outputs_of(op: schema.Op, inputs: list[MnnTensor]) -> list[MnnTensor]:
    if op.type == "Input":
        declared = validate(schema.Input, op.main)
        return [MnnTensor(declared.dims, declared.dtype, declared.dformat)]
    if op.type in ("Const", "TrainableParam"):
        blob = validate(schema.Constant, op.main)
        return [replace(described(blob), dims=blob.dims or [], integers=tuple(blob.int32s[:1]))]
    if op.type == "Extra":
        return inputs
    if not inputs or not inputs[0].shape:
        return []
    first = inputs[0]
    if op.type == "LayerNorm" and op.data_format == "NC4HW4":
        first = replace(first, data_format=op.data_format)
    if op.type == "ConvertTensor":
        wanted = validate(schema.Conversion, op.main).dest
        return (
            [replace(first, data_format=wanted)]
            if "NHWC" not in (wanted, first.data_format)
            else []
        )
    if op.type in _KEEP_THEIR_SHAPE:
        return [first] * len(op.outputs)
    if op.type == "SplitGeLU":
        return [replace(first, dims=[*first.shape[:-1], first.shape[-1] // 2])]
    if op.type == "BinaryOp" and all(tensor.shape for tensor in inputs):
        with suppress(ValueError):
            return [replace(first, dims=list(broadcast(*(tuple(x.shape) for x in inputs))))]
    return []
