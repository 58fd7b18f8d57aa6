"""Cases from an ONNX model, with shapes from ONNX's own inference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opgauge.base.errors import BadInput
from opgauge.importers.draft import Draft, Fields, Skip, require_known

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, TypeProto

Sizes = list[int | str]

_DTYPES = {1: "f32", 10: "f16", 16: "bf16"}
_NORMS = ("LayerNormalization", "RMSNormalization")
_SEARCHES = ("ArgMax", "ArgMin")
# Inference reads small constants, such as a Reshape's target, and copies all the others.
_LARGEST_CONSTANT_READ = 4096


def read_onnx(path: Path, draft: Draft) -> None:
    graph, symbols = _inferred(path, draft.choices.dims, draft.choices.shapes)
    types = _types(graph)
    for place, node in enumerate(graph.node):
        draft.skipped.update(f"{inner.op_type}: in a subgraph" for inner in _nested(node))
        if node.domain not in ("", "ai.onnx") or node.op_type not in (*_NORMS, *_SEARCHES):
            draft.skipped[str(node.op_type)] += 1
            continue
        try:
            case = _case(node, types, draft)
            draft.add(str(node.name) or f"node {place}", case, _missing(case, node, symbols))
        except Skip as reason:
            draft.skipped[f"{node.op_type}: {reason}"] += 1


def _inferred(
    path: Path, dims: Mapping[str, int], shapes: Mapping[str, list[int]]
) -> tuple[GraphProto, list[str]]:
    try:
        import onnx.inliner
        from google.protobuf.message import DecodeError
    except ImportError:
        raise BadInput("reading ONNX needs the extra: pip install 'opgauge[onnx]'") from None
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node:
            raise BadInput("is not an ONNX model: it has no nodes")
        _drop_weights(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        symbols = _set_sizes(model.graph, dims, shapes)
        return onnx.shape_inference.infer_shapes(model, data_prop=True).graph, symbols
    except (
        DecodeError,
        UnicodeDecodeError,
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise BadInput(f"is not a valid ONNX model: {error}") from None


def _drop_weights(model: ModelProto) -> None:
    for weight in model.graph.initializer:
        if weight.ByteSize() > _LARGEST_CONSTANT_READ:
            weight.ClearField("raw_data")
            weight.ClearField("float_data")
            weight.data_location = weight.EXTERNAL


def _set_sizes(
    graph: GraphProto, dims: Mapping[str, int], shapes: Mapping[str, list[int]]
) -> list[str]:
    """Gives the symbols of the model's inputs."""
    values = [*graph.input, *graph.value_info, *graph.output]
    symbolic = [d for value in values for d in value.type.tensor_type.shape.dim if d.dim_param]
    require_known(list(dims), sorted({str(size.dim_param) for size in symbolic}), "--dim")
    for size in symbolic:
        if size.dim_param in dims:
            size.dim_value = dims[size.dim_param]
    declared = [str(value.name) for value in values]
    produced = [str(name) for node in graph.node for name in node.output]
    require_known(list(shapes), list(dict.fromkeys(declared + produced)), "--shape")
    values += [graph.value_info.add(name=name) for name in shapes if name not in declared]
    for value in values:
        if value.name in shapes:
            shape = value.type.tensor_type.shape
            shape.ClearField("dim")
            for length in shapes[value.name]:
                shape.dim.add(dim_value=length)
    return [d.dim_param for value in graph.input for d in value.type.tensor_type.shape.dim]


def _types(graph: GraphProto) -> dict[str, tuple[int, Sizes]]:
    """Each tensor's element type, 0 if unknown, and its sizes."""
    values = (*graph.input, *graph.output, *graph.value_info)
    types = {v.name: (v.type.tensor_type.elem_type, _sizes(v.type)) for v in values}
    return types | {weight.name: (weight.data_type, [*weight.dims]) for weight in graph.initializer}


def _sizes(value_type: TypeProto) -> Sizes:
    sizes = value_type.tensor_type.shape.dim
    return [d.dim_value if d.dim_value > 0 else str(d.dim_param) or "?" for d in sizes]


def _nested(node: NodeProto) -> Iterator[NodeProto]:
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from _nested(inner)


def _case(node: NodeProto, types: Mapping[str, tuple[int, Sizes]], draft: Draft) -> Fields:
    if not node.input:
        raise Skip("it has no input")
    element_type, shape = types.get(node.input[0], (0, []))
    if not element_type:
        draft.note("where inference found no element type, f32 is assumed; --dtype sets it")
    elif element_type not in _DTYPES:
        raise Skip("its input is not float, float16 or bfloat16")
    given: dict[str, Any] = {a.name: a.f if a.name == "epsilon" else a.i for a in node.attribute}
    case = {"shape": shape, "dtype": _DTYPES.get(element_type, "f32")}
    if node.op_type in _SEARCHES:
        fields = {"axis": given.get("axis", 0), "mode": node.op_type[3:].lower()}
        if given.get("select_last_index"):
            draft.note('select_last_index became ties = "any", which accepts the last index too')
            fields["ties"] = "any"
        return {"op": "argmax"} | case | fields
    axis = given.get("axis", -1)
    if axis >= 0 and not shape:
        raise Skip(f"its axis needs the rank of {node.input[0]}; import with --shape")
    if len([name for name in node.input if name]) < 3:
        draft.note("layernorm's cases have a beta, also where the model has only a scale")
    # The shortest decimal that gives the same f32: 1e-05, not 9.999999747378752e-06.
    eps = float(str(np.float32(given.get("epsilon", 1e-5))))
    fields = {"axes": -axis if axis < 0 else len(shape) - axis, "eps": eps}
    if node.op_type == "RMSNormalization":
        fields["rms"] = True
    return {"op": "layernorm"} | case | fields


def _missing(case: Fields, node: NodeProto, symbols: list[str]) -> list[str]:
    unknown = dict.fromkeys(size for size in case["shape"] if isinstance(size, str))
    if case["shape"] and not unknown:
        return []
    if unknown and all(size in symbols for size in unknown):
        return [f"the size {size}: edit it, or import with --dim {size}=N" for size in unknown]
    return [f"the shape of {node.input[0]}: edit it, or import with --dim or --shape"]
