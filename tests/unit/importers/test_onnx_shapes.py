"""`opgauge import` on ONNX models: their shapes, the flags, and files that are wrong."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from opgauge.files import load_job
from tests.support.commands import opgauge
from tests.support.onnx_models import matches_of, model_of, values_of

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
        {"op": "matmul", "shape": [14, 96, 64]},
        {"op": "layernorm", "shape": [2, 7, 96], "eps": 1e-12},
        {"op": "layernorm", "shape": [14, 96], "rms": True, "beta": False},
        {"op": "argmax", "shape": [14, 96]},
    ]
    assert "skipped: 1 x Reshape" in ran.out
    assert "is taken as" not in ran.out


def test_a_size_that_is_left_gets_a_default_that_is_reported():
    ran = imported(model(ENCODER), "--dim", "batch=2")
    assert "the size tokens (axis 1 of x) is taken as 128; --dim tokens=N sets it" in ran.out
    assert cases()[1]["shape"] == [2, 128, 96]


def with_open_length(text, **tensors):
    proto = model_of(text, **tensors)[0]
    proto.graph.input[0].type.tensor_type.shape.dim[-1].dim_param = "length"
    return proto


def test_the_default_length_fits_a_model_with_few_positions():
    text = (
        "n = Shape<start=1>(x) places = Slice(Table, Zero, n) both = Add(x, places) y = Relu(both)"
    )
    proto = with_open_length(text, x=(1, 5), Table=(77,), Zero=[0])
    assert "is taken as 64; --dim length=N" in imported(proto).out
    assert cases()[0]["shape"] == [1, 64]
    assert "shapes end at both, which is given 1x99, 77: Incompatible dimensions" in (
        imported(proto, "--dim", "length=99").out
    )


def test_the_default_length_fills_the_windows_of_a_model_for_sound():
    text = "frames = Conv<strides=[320], pads=[100, 100]>(x, Window) y = Relu(frames)"
    proto = with_open_length(text, x=(1, 1, 400), Window=(2, 1, 400))
    assert "is taken as 16000; --dim length=N" in imported(proto).out
    assert cases()[0]["shape"] == [1, 2, 50]
    assert "smaller than its window" in imported(proto, "--dim", "length=199").out
    assert imported(proto, "--dim", "length=200").status == 0


@pytest.mark.parametrize(
    "options",
    [
        "group=1",
        "pads=[0, 1, 2, 4], strides=[2, 3], dilations=[2, 1]",
        'auto_pad="SAME_UPPER", strides=[2, 3]',
        'auto_pad="VALID", strides=[3, 1]',
    ],
)
def test_shapes_follow_each_kind_of_convolution(options):
    def shape_after(op, x, window):
        proto, feeds = model_of(f"c = {op}<{options}>(x, W) y = Relu(c)", x=x, W=window)
        return proto, feeds, tuple(matches_of(proto)[0][0].case["shape"])

    proto, feeds, found = shape_after("Conv", (2, 4, 11, 13), (6, 4, 3, 2))
    batch, channels, *area = values_of(proto, feeds)["y"].shape
    assert found == (batch, channels, *area)
    assert shape_after("com.microsoft.FusedConv", (2, 4, 11, 13), (6, 4, 3, 2))[2] == found
    last = shape_after("com.microsoft.NhwcConv", (2, 11, 13, 4), (6, 3, 2, 4))[2]
    assert last == (batch, *area, channels)


def test_nodes_may_stand_in_any_order():
    imported(model(ENCODER))
    in_order = cases()
    imported(model([*ENCODER[2:4], *ENCODER[1::-1], ENCODER[4]]))
    assert cases() == in_order
    ran = imported(model([node("Relu", ["b"], ["a"]), node("Relu", ["a"], ["b"])]))
    assert (ran.status, "cycle" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("new", "total"),
    [
        ("sequence_length", "total_sequence_length"),
        ("decoder_sequence_length", "past_decoder_sequence_length + 1"),
    ],
)
def test_a_model_with_a_cache_gets_one_step_of_decoding(new, total):
    proto = model([node("Relu", ["x"], ["y"]), node("Tanh", ["mask"], ["z"])])
    del proto.graph.input[:]
    sizes = {"x": new, "mask": total, "past": f"past_{new}"}
    for name, size in sizes.items():
        proto.graph.input.append(helper.make_tensor_value_info(name, 1, [None, size]))
    imported(proto, "--dim", f"past_{new}=30")
    assert [case["shape"] for case in cases()] == [[1, 1], [1, 31]]
    imported(proto, "--dim", f"past_{new}=0", "--dim", f"{new}=9")
    assert [case["shape"] for case in cases()] == [[1, 9], [1, 9]]


@pytest.mark.parametrize(("element", "dtype"), [(10, "f16"), (16, "bf16")])
def test_a_case_has_its_input_type(element, dtype):
    imported(model([node("ArgMax", ["x"], ["y"], axis=-1)], (3, 4), element))
    assert cases() == [{"op": "argmax", "shape": [3, 4], "dtype": dtype}]


@pytest.mark.parametrize("opset", [12, 17])
def test_a_shape_that_is_computed_from_other_shapes(opset):
    unsqueeze = "Unsqueeze<axes=[0]>(n)" if opset < 13 else "Unsqueeze(n, Axes)"
    text = (
        "big = GreaterOrEqual(x, x) s = Shape(big) last = Gather(s, One) n = Div(last, Two) "
        f"u = {unsqueeze} t = Concat<axis=0>(Rest, u) r = Reshape(x, t) y = Relu(r)"
    )
    imported(model_of(text, opset, x=(3, 10), One=1, Two=2, Axes=[0], Rest=[-1])[0])
    assert cases()[0]["shape"] == [6, 5]


@pytest.mark.parametrize(("flags", "frames"), [([], 256), (["--dim", "data1=40"], 40)])
def test_sizes_from_the_data_share_one_default(flags, frames):
    text = (
        "total = ReduceSum<keepdims=0>(x) n = Cast<to=7>(total) twice = Mul(n, Two) "
        "a = Range(Zero, n, One) b = Range(Zero, twice, One) "
        "both = Concat<axis=0>(a, b) f = Cast<to=1>(both) y = Tanh(f)"
    )
    ran = imported(model_of(text, x=(9,), Zero=0, One=1, Two=2)[0], *flags)
    assert cases()[0]["shape"] == [3 * frames]
    assert ("total comes from the data" in ran.out) == (not flags)


@pytest.mark.parametrize(("flags", "count"), [([], 12), (["--dim", "nonzero=5"], 5)])
def test_a_selection_by_the_data(flags, count):
    text = "i = NonZero(x) t = Transpose(i) g = GatherND(x, t) y = Softmax(g)"
    ran = imported(model_of(text, x=(3, 4))[0], *flags)
    assert cases() == [{"op": "softmax", "shape": [count]}]
    assert ("select every element" in ran.out) == (not flags)


def test_an_unresolved_node_does_not_spoil_the_job():
    odd = node("Odd", ["x"], ["odd"], domain="custom")
    proto = model([odd, node("ArgMax", ["odd"], ["y"]), node("Softmax", ["x"], ["z"])], (3, 4))
    words = "1 x ArgMax: shapes end at the unknown op custom.Odd; --shape can give that of odd"
    assert words in imported(proto).out
    assert cases() == [{"op": "softmax", "shape": [3, 4]}]
    imported(proto, "--shape", "odd=5x6", "--dtype", "f16")
    assert cases()[0] == {"op": "argmax", "shape": [5, 6], "dtype": "f16", "axis": 0}


def test_the_branch_that_the_shapes_choose_is_followed():
    text = (
        "n = Size(x) many = Greater(n, Ten) "
        "z = If(many) <then_branch = a () => (p) { p = Relu(x) }, "
        "else_branch = b () => (q) { q = Flatten<axis=0>(x) }> y = Softmax(z)"
    )
    ran = imported(model_of(text, x=(2, 3), Ten=10)[0])
    assert cases() == [{"op": "softmax", "shape": [1, 6]}]
    assert "1 x Relu: in a branch that is not taken" in ran.out


def test_branches_may_use_the_names_of_each_other_and_of_their_if():
    branch = "() => (y) { s = Sigmoid(x) y = Mul(x, s) }"
    text = f"y = If(cached) <then_branch = a {branch}, else_branch = b {branch}>"
    imported(model_of(text, x=(2, 3), cached=True)[0])
    assert [case["reference"] for case in cases()] == [{"y": "silu(x)"}]


def test_a_reshape_to_the_traced_length_ends_the_shapes():
    proto = with_open_length("r = Reshape(x, Traced) y = Relu(r)", x=(1, 12), Traced=[3, 4])
    assert "given 1x128, 2: that cannot become 3x4" in imported(proto).out
    assert imported(proto, "--dim", "length=12").status == 0


def test_ops_inside_functions_are_found():
    body = [node("ArgMax", ["a"], ["b"], axis=-1)]
    function = helper.make_function("custom", "Best", ["a"], ["b"], body, OPSETS[:1])
    imported(model([node("Best", ["x"], ["y"], domain="custom")], (3, 4), functions=[function]))
    assert cases() == [{"op": "argmax", "shape": [3, 4]}]


def test_weights_in_another_file_are_not_needed():
    onnx.save(model(ENCODER, (2, 7, 64)), "net.onnx", save_as_external_data=True, location="data")
    Path("data").unlink()
    assert opgauge("import", "net.onnx").status == 0
    assert len(cases()) == 4


def test_what_has_no_case_is_listed():
    ran = imported(model([node("ArgMax", ["x"], ["y"])], (3, 4), TensorProto.INT64))
    assert ran.status == 2
    assert "1 x ArgMax: its input is not float" in ran.out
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


def test_a_model_that_is_not_there_is_named_as_such():
    assert "there is no such file" in opgauge("import", "meta-llama/Llama-3.1-8B").err
