"""The cases of MNN's own ops. A case that gives no shape or type has those of the first input."""

import math
from collections.abc import Callable

from opgauge.base.validation import validate
from opgauge.importers import forms
from opgauge.importers.draft import Fields, JobDraft, Skip
from opgauge.importers.mnn import schema
from opgauge.importers.mnn.shapes import MnnTensor

_UNARY = {"GELU": "gelu_tanh", "GELU_STANDARD": "gelu"} | {
    name.upper(): name for name in ("silu", "sigmoid", "tanh", "hardswish", "erf")
}


def _plain(tensor: MnnTensor) -> list[int]:
    if tensor.layout:
        raise Skip("its input is NC4HW4, and the op here has no such layout")
    return tensor.shape


def _layernorm(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    """As GeometryLayernorm.cpp and the back ends read the op."""
    norm, shape = validate(schema.LayerNorm, op.main), inputs[0].shape
    draft.note(schema.ROUNDING)
    case: Fields = {"op": "layernorm", "eps": norm.epsilon, "rms": norm.rms}
    if op.data_format == "NC4HW4" or (inputs[0].layout and not norm.axis):
        case |= {"layout": "nc4hw4", "residual": len(inputs) == 2}
        row = math.prod(shape[1:2])
    elif len(inputs) > 1:
        raise Skip("it has a second input, which MNN adds only in NC4HW4")
    else:
        if inputs[0].layout:
            draft.note("a LayerNorm that does not itself ask for NC4HW4 gets the plain layout")
        fields, row = _rows(norm, shape, draft)
        case |= fields
    if norm.weights not in (0, row):
        raise Skip(f"its gamma has {norm.weights} values, and a row has {row}")
    return case | {"affine": bool(norm.weights)}


def _rows(norm: schema.LayerNorm, shape: list[int], draft: JobDraft) -> tuple[Fields, int]:
    """The fields that say what a row is, and its length."""
    axes = [forms.axis_of(shape, axis) for axis in norm.axis]
    are_last = not axes or axes[-1] == len(shape) - 1
    if norm.group > 1 and are_last:
        return {"group": norm.group}, math.prod(shape[1:]) // norm.group
    if not axes or axes != list(range(axes[0], axes[-1] + 1)):
        raise Skip("it has no axes, or they are not neighbours")
    if not are_last:
        draft.note("a LayerNorm's axes are moved to the end of its shape, as MNN moves them")
    row = [shape[axis] for axis in axes]
    others = [size for axis, size in enumerate(shape) if axis not in axes]
    return {"shape": others + row, "axes": len(axes)}, math.prod(row)


def _groupnorm(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    norm, shape = validate(schema.GroupNorm, op.main), _plain(inputs[0])
    draft.note(schema.ROUNDING)
    if len(inputs) > 1:
        raise Skip("it adds a second input, which groupnorm lacks")
    if norm.weights not in (0, *shape[1:2]):
        raise Skip("its gamma is not one for each channel")
    case = {"op": "groupnorm", "groups": norm.group, "eps": norm.epsilon}
    return case | {"affine": bool(norm.weights), "silu": bool(norm.swish)}


def _argmax(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    search = validate(schema.ArgMax, op.main)
    if search.top_k > 1 or search.with_values:
        raise Skip("it gives more than one index")
    if inputs[0].layout and search.axis in (0, 10_000):
        raise Skip("it is Caffe's form, without an axis")
    return {"op": "argmax", "axis": search.axis, "mode": op.type[3:].lower()} | inputs[0].layout


def _topk(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    if len(inputs) < 2 or not all(tensor.integers for tensor in inputs[1:]):
        raise Skip("its k or its axis is not a constant")
    k, axis, *_ = *(tensor.integers[0] for tensor in inputs[1:]), -1
    case = {"op": "topk", "shape": forms.rows_along(_plain(inputs[0]), axis), "k": k}
    return case | {"largest": validate(schema.Options, op.main).largest}


def _softmax(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    axis = validate(schema.Options, op.main).axis
    return {"op": "softmax", "shape": forms.rows_along(_plain(inputs[0]), axis)}


def _matmul(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    if len(inputs) < 2:
        raise Skip("it has one input")
    turns = validate(schema.Options, op.main)
    case = forms.matmul(_plain(inputs[0]), _plain(inputs[1]), turns.transpose_a, turns.transpose_b)
    if len(inputs) > 2 and math.prod(inputs[2].shape) != case["shape"][1]:
        raise Skip("its bias is not one row long")
    return case | {"bias": len(inputs) > 2}


def _activation(op: schema.Op, inputs: list[MnnTensor], draft: JobDraft) -> Fields:
    given = validate(schema.Options, op.main)
    if op.type == "UnaryOp" and given.function not in _UNARY:
        raise Skip(f"{given.function} is not an activation")
    formulas = {
        "UnaryOp": f"{_UNARY.get(given.function)}(x)",
        "ReLU": f"leaky_relu(x, {given.slope})" if given.slope else "relu(x)",
        "ReLU6": f"clip(x, {given.low}, {given.high})",
    }
    return forms.elementwise(_plain(inputs[0]), formulas.get(op.type, f"{op.type.lower()}(x)"))


CASES: dict[str, Callable[[schema.Op, list[MnnTensor], JobDraft], Fields]] = {
    "LayerNorm": _layernorm,
    "GroupNorm": _groupnorm,
    "SplitGeLU": lambda op, inputs, draft: {"op": "splitgelu", "bias": len(inputs) > 1},
    "Softmax": _softmax,
    "TopKV2": _topk,
    **dict.fromkeys(("ArgMax", "ArgMin"), _argmax),
    **dict.fromkeys(("MatMul", "BatchMatMul"), _matmul),
    **dict.fromkeys(("UnaryOp", "ReLU", "ReLU6", "Sigmoid", "TanH"), _activation),
}
