"""The sizes of a suite that follows from an op file."""

import pytest

from opgauge.base.errors import BadInput
from opgauge.ops.op_file import read_op
from opgauge.suite import suites


def shapes(settings=None, **changes):
    op = {"name": "mine", "axes": ["rows", "cols"], "tensors": {"x": {}}, "reference": {"y": "-x"}}
    cases = suites.expand("conformance", read_op(op | changes), {"dtype": "f32"} | (settings or {}))
    return {case.shape for case in cases}


@pytest.mark.parametrize("require", [[], ["cols < 1000000"], ["cols % 4 == 0"]])
def test_equal_sizes_do_not_hide_axes_that_are_mixed_up(require):
    tensors = {"x": {}, "bias": {"shape": ["rows"]}}
    with pytest.raises(BadInput, match="do not broadcast"):
        shapes(require=require, tensors=tensors, reference={"y": "x + bias"})


def test_sizes_are_equal_where_a_rule_demands_it():
    found = shapes(require=["rows == cols"], reference={"y": "x + x.T"})
    assert {rows - cols for rows, cols in found} == {0}
    assert len(found) > 25


def test_a_least_size_is_not_taken_for_a_multiple():
    widths = {cols for _, cols in shapes({"k": 50}, fields={"k": 1}, require=["k <= cols"])}
    assert min(widths) == 50
    assert widths >= {63, 64, 65, 1023}


def test_a_multiple_that_only_a_formula_needs_is_found():
    found = shapes(reference={"y": "sum(reshape(x, (rows, -1, 32)), -1)"})
    assert {cols % 32 for _, cols in found} == {0}
    assert {cols for _, cols in found} >= {32, 96, 768, 4096}


def test_an_op_that_needs_three_dimensions_gets_them():
    sizes = {"rows": "shape[0]", "cols": "prod(shape[1:])"}
    assert {len(shape) for shape in shapes(sizes=sizes, require=["len(shape) > 2"])} == {3}


def test_a_suite_with_no_case_is_an_error():
    with pytest.raises(BadInput, match=r"takes none of the sizes.* suites\.conformance"):
        shapes(require=["rows >= 5000 and cols >= 5000"])
