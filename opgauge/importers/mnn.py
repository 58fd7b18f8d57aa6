"""Cases from MNN's JSON dump of a model."""

import base64
import json
import keyword
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.formula.graph import broadcast
from opgauge.importers import mnn_schema as schema
from opgauge.importers.draft import Draft, Fields, Skip, require_known

_DTYPES = {"DT_FLOAT": "f32", "DT_HALF": "f16", "DT_BFLOAT16": "bf16", "DT_INT32": "i32"}
_KEEP_THEIR_SHAPE = frozenset(
    {"UnaryOp", "ReLU", "ReLU6", "PReLU", "ELU", "Selu", "Sigmoid", "TanH", "Softmax", "Scale"}
    | {"BatchNorm", "InstanceNorm", "GroupNorm", "LayerNorm", "Eltwise", "Identity", "Dropout"}
)
_ROUNDING = "the dump rounds floats to six decimals: compare f32 constants and eps with the model's"


@dataclass(frozen=True)
class _Tensor:
    dims: list[int] | None = None
    data_type: str = "DT_FLOAT"
    data_format: str = "NCHW"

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


def read_mnn(path: Path, draft: Draft) -> None:
    if draft.choices.dims:
        raise BadInput("an MNN dump has no symbolic sizes; use --shape", "--dim")
    try:
        dump = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"is not JSON: {error}") from None
    if not isinstance(dump, dict) or "oplists" not in dump:
        raise BadInput("is not MNN's dump of a model: it has no oplists")
    net = validate(schema.Net, dump)
    require_known(list(draft.choices.shapes), net.names, "--shape")
    model = _Model(net, draft)
    for place, op in enumerate(net.oplists):
        try:
            model.read(op, op.name or f"op {place}")
        except Skip as reason:
            draft.skipped[f"{op.type}: {reason}"] += 1
        except BadInput as error:
            raise BadInput(str(error), f"op {op.name or place}") from None
    draft.skipped.update(f"{op.type}: in a subgraph" for g in net.subgraphs for op in g.nodes)


class _Model:
    """Follows shapes through the ops, as far as that needs no convolution or reshape."""

    def __init__(self, net: schema.Net, draft: Draft) -> None:
        shapes = draft.choices.shapes
        self._names = dict(enumerate(net.names))
        self._draft = draft
        self._given = {index: shapes[name] for index, name in self._names.items() if name in shapes}
        self._tensors = {item.index: _described(item.blob) for item in net.described}

    def read(self, op: schema.Op, name: str) -> None:
        inputs = [self._tensor(index) for index in op.inputs]
        for index, tensor in zip(op.outputs, _outputs_of(op, inputs), strict=False):
            if not self._tensors.get(index, _Tensor()).shape:
                self._tensors[index] = tensor
        if op.type in ("Input", "Const"):
            return
        if op.type not in ("Extra", "LayerNorm", "SplitGeLU", "ArgMax", "ArgMin"):
            self._draft.skipped[op.type] += 1
            return
        if not inputs:
            raise Skip("it has no input")
        shaped = op.inputs if op.type == "Extra" else op.inputs[:1]
        to_supply = [
            f"the shape of {self._name(index)}: edit it, or import with --shape"
            for index in dict.fromkeys(shaped)
            if not self._tensor(index).shape
        ]
        if to_supply:
            self._draft.note("a model converted with --saveStaticModel has every shape in its dump")
        case: Fields
        if op.type == "Extra":
            case = self._extra(op, inputs)
            to_supply += [
                f"the reference of {output}: edit it, or import with --reference {output}=FORMULA"
                for output, text in case["reference"].items()
                if not text
            ]
        else:
            kind, fields = self._fixed_op(op, inputs)
            case = {"op": kind, "shape": inputs[0].shape, "dtype": inputs[0].dtype} | fields
            if case.get("eps") == 0:
                to_supply.append("eps: the dump shows 0 for anything below 5e-7, such as 1e-12")
        self._draft.add(name, case, to_supply)

    def _tensor(self, index: int) -> _Tensor:
        known = self._tensors.get(index, _Tensor())
        return replace(known, dims=self._given.get(index, known.dims))

    def _name(self, index: int) -> str:
        return self._names.get(index, f"tensor{index}")

    def _fixed_op(self, op: schema.Op, inputs: list[_Tensor]) -> tuple[str, Fields]:
        if op.type == "SplitGeLU":
            return "splitgelu", {"bias": len(inputs) > 1}
        if op.type == "LayerNorm":
            self._draft.note(_ROUNDING)
            return "layernorm", _layernorm(validate(schema.LayerNorm, op.main), inputs)
        search = validate(schema.ArgMax, op.main)
        if search.top_k > 1 or search.with_values:
            raise Skip("it gives more than one index")
        if inputs[0].layout and search.axis in (0, 10_000):
            raise Skip("it is Caffe's form, without an axis")
        return "argmax", {"axis": search.axis, "mode": op.type[3:].lower()} | inputs[0].layout

    def _extra(self, op: schema.Op, inputs: list[_Tensor]) -> Fields:
        names = _identifiers({index: self._name(index) for index in (*op.inputs, *op.outputs)})
        sides = [[names[index] for index in side] for side in (op.inputs, op.outputs)]
        program = _program(validate(schema.Extra, op.main).attr, sides)
        if any("f32" in binding for binding in program["bindings"]):
            self._draft.note(_ROUNDING)
        if any(tensor.layout for tensor in inputs):
            self._draft.note("an Extra op has NC4HW4 tensors: declare the shapes that it indexes")
        if self._draft.choices.dtype:
            self._draft.note("--dtype does not change a shader: it must be built for that type")
        first = inputs[0]
        dtype = next((tensor.dtype for tensor in inputs if tensor.dtype != "i32"), "f32")
        tensors = {}
        for index, name in names.items():
            tensor = self._tensor(index)
            own: Fields = {"shape": tensor.shape} if tensor.shape != first.shape else {}
            if tensor.dtype != dtype:
                own["dtype"] = tensor.dtype
            if own or index in op.inputs:
                tensors[name] = own
        case = {"op": "extra-fuse", "shape": first.shape, "dtype": dtype, "tensors": tensors}
        references = {name: self._draft.choices.references.get(name, "") for name in sides[1]}
        return case | {"reference": references, "program": program}


def _described(blob: schema.Description) -> _Tensor:
    return _Tensor(blob.dims, blob.data_type, blob.data_format)


def _outputs_of(op: schema.Op, inputs: list[_Tensor]) -> list[_Tensor]:
    if op.type == "Input":
        declared = validate(schema.Input, op.main)
        return [_Tensor(declared.dims, declared.dtype, declared.dformat)]
    if op.type in ("Const", "TrainableParam"):
        blob = validate(schema.Description, op.main)
        return [replace(_described(blob), dims=blob.dims or [])]
    if op.type == "Extra":
        return inputs
    if not inputs or not inputs[0].shape:
        return []
    first = inputs[0]
    if op.type in _KEEP_THEIR_SHAPE:
        return [first] * len(op.outputs)
    if op.type == "SplitGeLU":
        return [replace(first, dims=[*first.shape[:-1], first.shape[-1] // 2])]
    if op.type == "BinaryOp" and all(tensor.shape for tensor in inputs):
        with suppress(ValueError):
            return [replace(first, dims=list(broadcast(*(tuple(x.shape) for x in inputs))))]
    return []


def _layernorm(norm: schema.LayerNorm, inputs: list[_Tensor]) -> Fields:
    fields: Fields = {"eps": norm.epsilon, "affine": bool(norm.gamma or any(norm.external[1:2]))}
    if norm.group > 1:
        fields["group"] = norm.group
    else:
        fields |= inputs[0].layout or {"axes": max(len(norm.axis), 1)}
    flags = {"rms": norm.rms, "residual": len(inputs) == 2}
    return fields | {name: True for name, is_set in flags.items() if is_set}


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
