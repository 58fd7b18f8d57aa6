"""What a case accepts, and the tensors that a user brings."""

import io

import ml_dtypes
import numpy as np
import pytest

from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.ops import parse_case
from opgauge.tensor.given import read_tensor
from opgauge.tensor.spec import TensorSpec
from opgauge.wire.job import JobSpec
from tests.support.cases import LayerNorm

NORM = {"op": "layernorm", "shape": [2, 3]}


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"op": "splitgelu", "shape": [2, 7]}, "shape", "7 is odd"),
        ({"op": "argmax", "shape": [2, 7], "axis": 2}, "axis", "axes -2 to 1"),
        ({"op": "argmax", "shape": [7], "layout": "nc4hw4"}, "layout", "two or more"),
        ({"op": "argmax", "shape": [2**31 + 1]}, "shape", "int32 cannot index"),
        (NORM | {"group": 2}, "group", "2 does not divide 3"),
        (NORM | {"axes": 3}, "axes", "more than the shape's 2"),
        (NORM | {"layout": "nc4hw4", "group": 3}, "group", "must be 1 with nc4hw4"),
        (NORM | {"shape": [2**20, 2**20]}, "shape", "the limit is"),
        (NORM | {"shape": [2, 0]}, "shape", "greater than or equal to 1"),
        (NORM | {"eps": -1}, "eps", "greater than or equal to 0"),
        (NORM | {"data": "swept"}, "data", "large_mean"),
        (NORM | {"dtypes": {"w": "f16"}}, "dtypes", "w is none of x, r, gamma"),
        (NORM | {"inputs": {"r": [1]}}, "inputs", "no input 'r'; it has x, gamma, beta"),
        (NORM | {"inputs": {"x": [1, 2]}}, "inputs.x", "got 2 elements"),
        (NORM | {"inputs": {"x": [[1, 2], [3, 4], [5, 6]]}}, "inputs.x", "shape [3, 2]"),
        (NORM | {"inputs": {"x": [[1, 2, 3], [4]]}}, "inputs.x", "ragged"),
        (NORM | {"inputs": {"x": [1, 2, 3, 4, 5, None]}}, "inputs.x", "element 5 is None"),
        (NORM | {"inputs": {"x": "x.npy"}}, "inputs.x", "opens no paths"),
        (NORM | {"dtype": "f16", "inputs": {"beta": [1, 2, 7e4]}}, "inputs.beta", "cannot hold"),
        ({"op": "argmax", "shape": [1, 2], "expected": {"y": [0.5]}}, "expected.y", "cannot hold"),
    ],
)
def test_a_bad_case_names_its_field_and_cause(fields, field, cause):
    with pytest.raises(BadInput) as caught:
        validate(JobSpec, {"cases": [fields]})
    assert f"cases.0.{field}" in str(caught.value)
    assert cause in str(caught.value)


def test_a_case_survives_json():
    case = LayerNorm(shape=(1, 3), inputs={"x": [[np.nan, "-Infinity", 2]]}, rms=True)
    assert case.brief()["inputs"] == {"x": [["nan", "-inf", 2]]}
    assert LayerNorm.model_validate_json(case.model_dump_json()) == case


def test_keys_ignore_spelling_and_work_keys_ignore_data():
    plain = parse_case(NORM | {"dtype": "f16"})
    spelt_out = parse_case(NORM | {"dtype": "Float16", "eps": 1e-5, "rms": False})
    reseeded = parse_case(NORM | {"dtype": "f16", "seed": 3, "data": "ramp"})
    assert plain.key() == spelt_out.key() != reseeded.key()
    assert plain.work_key() == reseeded.work_key() != parse_case(NORM).work_key()


def saved(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


VALUES = np.arange(6.0).reshape(2, 3)
BRAIN = VALUES.astype(ml_dtypes.bfloat16)
SPEC = TensorSpec((2, 3), "bf16", "input")


@pytest.mark.parametrize(
    "blob",
    [
        BRAIN.tobytes(),
        saved(BRAIN),
        saved(VALUES.astype(">f4")),
        saved(np.asfortranarray(VALUES)),
        saved(VALUES.astype(int).ravel()),
    ],
    ids=["raw", "bfloat16", "big-endian", "column-major", "flat integers"],
)
def test_a_blob_gives_the_same_tensor_however_it_was_saved(blob):
    values = read_tensor(blob, SPEC, "inputs.x")
    assert values.dtype == BRAIN.dtype
    assert (values == BRAIN).all()


@pytest.mark.parametrize(
    ("blob", "cause"),
    [
        (b"", "has 0 bytes"),
        (VALUES.tobytes(), "6 raw bf16 values take 12"),
        (saved(VALUES)[:-1], "cannot be read"),
        (saved(VALUES.astype(object)), "cannot be read"),
        (saved(VALUES.astype(complex)), "not real numbers"),
        (saved(VALUES.T), "shape [3, 2]"),
    ],
    ids=["empty", "raw of another type", "cut short", "pickled", "complex", "transposed"],
)
def test_a_blob_that_does_not_fit_is_refused(blob, cause):
    with pytest.raises(BadInput) as caught:
        read_tensor(blob, SPEC, "inputs.x")
    assert caught.value.field == "inputs.x"
    assert cause in caught.value.message
