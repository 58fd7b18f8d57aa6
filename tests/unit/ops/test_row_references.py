"""The references of softmax, glu, groupnorm, rope and topk against ONNX's reference evaluator."""

import numpy as np
import pytest

from opgauge.ops import parse_case
from tests.support.fused import worked_out
from tests.unit.ops.test_references import evaluate, onnx, titled


def cases(op, *forms):
    return titled(*(parse_case({"op": op, "shape": shape, **fields}) for shape, fields in forms))


def assert_close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@cases(
    "softmax",
    ([37], {}),
    ([5, 37], {"dtype": "f16", "scale": 0.3, "log": True}),
    ([2, 3, 5, 9], {"scale": 0.125, "mask": True}),
    ([2, 4, 9], {"causal": True}),
    ([2, 9, 4], {"causal": True, "log": True}),
)
def test_softmax(case):
    inputs, outputs = evaluate(case)
    scores = inputs["x"] * case.scale + inputs.get("mask", 0)
    if case.causal:
        queries, keys = case.shape[-2:]
        seen = onnx("Trilu", np.ones((queries, keys)), np.array(max(keys - queries, 0)), upper=0)
        scores = np.where(seen, scores, -np.inf)
    with np.errstate(divide="ignore"):
        assert_close(outputs["y"], onnx("LogSoftmax" if case.log else "Softmax", scores))


def test_a_row_that_is_hidden_whole_may_hold_anything():
    case = parse_case({"op": "softmax", "shape": [2, 2]})
    _, bound = worked_out(case, {"x": [[-np.inf, -np.inf], [-np.inf, 0]]})["y"]
    assert np.isinf(bound).tolist() == [[True, True], [False, False]]


ACTIVATIONS = {
    "silu": lambda x: x * onnx("Sigmoid", x),
    "gelu": lambda x: onnx("Gelu", x),
    "gelu_tanh": lambda x: onnx("Gelu", x, approximate="tanh"),
    "quick_gelu": lambda x: x * onnx("Sigmoid", 1.702 * x),
    "relu": lambda x: onnx("Relu", x),
}


@cases(
    "glu",
    *(([2, 3, 10], {"activation": name}) for name in ACTIVATIONS),
    *(([3, 14], {"split": split}) for split in ("swapped", "interleaved", "separate")),
)
def test_glu(case):
    inputs, outputs = evaluate(case)
    x = inputs["x"]
    halves = onnx("Split", x, outputs=2, axis=-1, num_outputs=2)
    gate, up = {
        "halves": halves,
        "swapped": halves[::-1],
        "interleaved": (x[..., ::2], x[..., 1::2]),
        "separate": (x, inputs.get("up")),
    }[case.split]
    # ONNX works erf out in f32.
    assert_close(outputs["y"], ACTIVATIONS[case.activation](gate) * up, 1e-6)


@pytest.mark.parametrize(
    ("split", "gates"),
    [("halves", slice(32)), ("swapped", slice(32, 64)), ("interleaved", slice(0, 64, 2))],
)
def test_a_gates_pattern_goes_to_the_gates(split, gates):
    case = parse_case({"op": "glu", "shape": [9, 64], "split": split, "data": "far_from_zero"})
    assert (np.abs(evaluate(case)[0]["x"][:, gates]) >= 4).all()


@cases(
    "groupnorm",
    ([2, 64, 3, 5], {}),
    ([3, 6, 7], {"groups": 2, "eps": 0.25, "silu": True, "dtype": "f16"}),
    ([2, 6, 2, 3, 2], {"groups": 6, "affine": False, "layout": "nhwc"}),
)
def test_groupnorm(case):
    inputs, outputs = evaluate(case)
    x, channels = inputs["x"], case.shape[1]
    # GroupNormalization is InstanceNormalization of each group as one channel.
    grouped = x.reshape(len(x), case.groups, -1)
    ones = np.ones(case.groups)
    y = onnx("InstanceNormalization", grouped, ones, 0 * ones, epsilon=case.eps).reshape(x.shape)
    if case.affine:
        along = (channels, *[1] * (x.ndim - 2))
        y = y * inputs["gamma"].reshape(along) + inputs["beta"].reshape(along)
    assert_close(outputs["y"], ACTIVATIONS["silu"](y) if case.silu else y)


@cases(
    "rope",
    ([9, 3, 16], {}),
    ([9, 3, 16], {"interleaved": True, "theta": 500000.0}),
    ([2, 4, 3, 20], {"rotary_dim": 8, "dtype": "bf16"}),
    ([9, 1, 20], {"rotary_dim": 6, "interleaved": True, "tables": True}),
)
def test_rope(case):
    inputs, outputs = evaluate(case)
    x, turned = inputs["x"].reshape(1, -1, *case.shape[-2:]), case.rotary_dim or case.shape[-1]
    if not case.tables:
        frequencies = 1 / case.theta ** (np.arange(0, turned, 2) / turned)
        angles = np.outer(inputs["positions"], frequencies)
        inputs |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    form = {"interleaved": int(case.interleaved), "rotary_embedding_dim": case.rotary_dim}
    y = onnx("RotaryEmbedding", x.swapaxes(1, 2), inputs["cos"][None], inputs["sin"][None], **form)
    assert_close(outputs["y"], y.swapaxes(1, 2).reshape(case.shape))


def test_positions_span_their_range():
    positions = evaluate(parse_case({"op": "rope", "shape": [200, 1, 2]}))[0]["positions"]
    assert (positions.min(), positions.max()) == (0, 131072)
    assert min((positions < 1000).mean(), (positions > 10_000).mean()) > 0.25


def test_the_error_of_a_turn_grows_with_its_angle():
    case = parse_case({"op": "rope", "shape": [3, 1, 128]})
    x = np.broadcast_to(np.arange(128) < 64, case.shape)
    _, bound = worked_out(case, {"x": x, "positions": [0, 1000, 131072]})["y"]
    fastest, slowest = bound[:, 0, 0], bound[:, 0, 63]
    assert (fastest < [5e-4, 3e-3, 0.3]).all()
    assert (slowest < [5e-4, 6e-4, 2e-3]).all()
    assert (np.diff(fastest) > 0).all()


@cases(
    "topk",
    ([5, 37], {}),
    ([2, 3, 20], {"k": 20, "largest": False, "dtype": "f16"}),
    ([9, 50], {"k": 3, "data": "integers"}),
    ([9, 50], {"k": 3, "data": "integers", "largest": False}),
)
def test_topk(case):
    inputs, outputs = evaluate(case)
    values, indices = onnx(
        "TopK", inputs["x"], np.array([case.k]), outputs=2, largest=int(case.largest)
    )
    assert (outputs["values"] == values).all()
    assert (outputs["indices"] == indices).all()
