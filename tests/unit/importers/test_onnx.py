"""`opgauge import` on ONNX models."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from opgauge.base.errors import BadInput
from opgauge.files import load_job
from tests.support.commands import opgauge

node = helper.make_node
WEIGHTS = {"w": np.ones((64, 96), np.float32), "g": np.ones(96, np.float32), "flat": [-1, 96]}
OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid("custom", 1)]
ENCODER = [
    node("MatMul", ["x", "w"], ["hidden"]),
    node("LayerNormalization", ["hidden", "g", "g"], ["normal"], epsilon=1e-12),
    node("Reshape", ["normal", "flat"], ["rows"]),
    node("RMSNormalization", ["rows", "g"], ["rms"]),
    node("ArgMax", ["rms"], ["best"], axis=-1),
]


def model(nodes, shape=("batch", "tokens", 64), element=TensorProto.FLOAT, functions=()):
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in WEIGHTS.items()]
    inputs = [helper.make_tensor_value_info("x", element, shape)]
    outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "net", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def imported(proto, *flags):
    onnx.save(proto, "net.onnx")
    return opgauge("import", "net.onnx", "--force", *flags)


def cases():
    return [case.brief() for case in load_job("net.job.json").cases]


@pytest.mark.parametrize(
    "flags", [["--dim", "batch=2", "--dim", "tokens=7"], ["--shape", "x=2x7x64"]]
)
def test_shapes_are_inferred_through_the_model(flags):
    ran = imported(model(ENCODER), *flags)
    assert cases() == [
        {"op": "layernorm", "shape": [2, 7, 96], "eps": 1e-12},
        {"op": "layernorm", "shape": [14, 96], "rms": True},
        {"op": "argmax", "shape": [14, 96]},
    ]
    assert "skipped: 1 x MatMul" in ran.out
    assert "yours to supply" not in ran.out


def test_a_symbol_that_is_left_is_asked_for():
    ran = imported(model(ENCODER), "--dim", "batch=2")
    assert "layernorm 2xtokensx96 f32" in ran.out
    assert "import with --dim tokens=N" in ran.out
    with pytest.raises(BadInput, match=r"cases\.0\.shape\.1: .*'tokens'"):
        cases()


@pytest.mark.parametrize(
    ("one", "fields"),
    [
        (node("LayerNormalization", ["x", "x"], ["y"], axis=1), {"op": "layernorm", "axes": 2}),
        (
            node("RMSNormalization", ["x", "x"], ["y"], axis=-3),
            {"op": "layernorm", "axes": 3, "rms": True},
        ),
        (node("ArgMin", ["x"], ["y"]), {"op": "argmax", "axis": 0, "mode": "min"}),
        (
            node("ArgMax", ["x"], ["y"], axis=1, select_last_index=1),
            {"op": "argmax", "axis": 1, "ties": "any"},
        ),
    ],
)
@pytest.mark.parametrize(("element", "dtype"), [(10, "f16"), (16, "bf16")])
def test_attributes_and_their_defaults(one, fields, element, dtype):
    imported(model([one], (2, 3, 4), element))
    assert cases() == [fields | {"shape": [2, 3, 4], "dtype": dtype}]


def test_a_shape_behind_an_unknown_op_comes_from_the_flag():
    proto = model([node("Odd", ["x"], ["odd"], domain="custom"), node("ArgMax", ["odd"], ["y"])])
    assert "yours to supply: the shape of odd" in imported(proto).out
    imported(proto, "--shape", "odd=5x6", "--dtype", "f16")
    assert cases() == [{"op": "argmax", "shape": [5, 6], "dtype": "f16", "axis": 0}]


def test_ops_inside_functions_are_found():
    body = [node("ArgMax", ["a"], ["b"], axis=-1)]
    function = helper.make_function("custom", "Best", ["a"], ["b"], body, OPSETS[:1])
    imported(model([node("Best", ["x"], ["y"], domain="custom")], (3, 4), functions=[function]))
    assert cases() == [{"op": "argmax", "shape": [3, 4]}]


def test_weights_in_another_file_are_not_needed():
    onnx.save(model(ENCODER, (2, 7, 64)), "net.onnx", save_as_external_data=True, location="data")
    Path("data").unlink()
    assert opgauge("import", "net.onnx").status == 0
    assert len(cases()) == 3


def test_what_has_no_case_is_listed():
    inner = helper.make_graph([node("ArgMin", ["x"], ["low"])], "branch", [], [])
    nodes = [
        node("ArgMax", ["x"], ["best"]),
        node("If", ["x"], ["y"], then_branch=inner, else_branch=inner),
    ]
    ran = imported(model(nodes, (3, 4), TensorProto.INT64))
    assert ran.status == 2
    assert "1 x ArgMax: its input is not float" in ran.out
    assert "2 x ArgMin: in a subgraph" in ran.out
    assert not Path("net.job.json").exists()


@pytest.mark.parametrize(
    ("flag", "words"),
    [("seq=3", "no 'seq'; it has batch, tokens"), ("batch=many", "--dim.batch"), ("4", "NAME=")],
)
def test_a_wrong_size_is_named(flag, words):
    ran = imported(model(ENCODER), "--dim", flag)
    assert (ran.status, words in ran.err) == (2, True)


@pytest.mark.parametrize("kept", [0, 40, 20_000])
def test_a_truncated_model_is_refused(kept):
    Path("net.onnx").write_bytes(model(ENCODER).SerializeToString()[:kept])
    ran = opgauge("import", "net.onnx")
    assert (ran.status, "ONNX model" in ran.err) == (2, True)
