"""The views and shared buffers that a suite gives a kernel."""

import pytest

from opgauge import make_job
from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.planner import Planner
from opgauge.ops import parse_case
from opgauge.wire.coverage import coverage_of
from tests.support.reports import result
from tests.support.services import fake_device

DEVICE = fake_device()
RMS = "dtype == 'f32' and layout == 'plain' and rms and not affine"
EVERY_KIND = {"planes": True, "permuted": True, "columns": True}


def job_for(*variants, suite="conformance"):
    common = {"source": "{}", "when": RMS, "launch": [{"global": [8], "local": [8]}]}
    kernel = {"name": "k", "op": "layernorm", "backend": "opencl"}
    return make_job(
        {"kernel": kernel | {"variant": [common | v for v in variants]}, "suite": suite}
    )


def views_of(job):
    return [case.views["x"] for case in job.followed_suite(DEVICE).cases if case.views]


def kinds_among(views):
    return {kind for view in views for kind in view.kinds()}


def test_a_kernel_gets_only_the_kinds_of_view_that_it_names():
    usual = views_of(job_for({"views": ["x"]}))
    assert (kinds_among(usual), len(usual) >= 64) == ({"offset", "rows"}, True)
    assert kinds_among(views_of(job_for({"views": {"x": EVERY_KIND}}))) == {
        "offset", "rows", *EVERY_KIND
    }  # fmt: skip
    aligned = views_of(job_for({"views": {"x": {"align": 4}}}, suite="smoke"))
    assert {(view.offset % 4, view.row_gap % 4) for view in aligned} == {(0, 0)}


def test_a_variant_that_only_views_reach_is_met():
    fast = {"name": "fast", "views": ["x"], "when": f"{RMS} and x.offset % 4 == 0"}
    followed = job_for(fast, {"name": "any", "views": ["x"]}).followed_suite(DEVICE)
    assert followed.unmet_variants == []
    assert all(case.dtype == "f32" and case.rms for case in followed.cases)


def test_outputs_that_may_alias_are_tried_apart_together_and_not_at_all():
    job = job_for({"may_alias": {"y": "x", "sum": "r"}})
    assert {tuple(case.in_place) for case in job.followed_suite(DEVICE).cases} == {
        (), ("y",), ("sum",), ("y", "sum")
    }  # fmt: skip
    assert any(case.in_place for case in job.drawn_cases(DEVICE, range(12)))


def plan(variant, **fields):
    case = parse_case({"op": "layernorm", "shape": [4, 6], "rms": True, "affine": False} | fields)
    planner = Planner(job_for(variant, suite="smoke").kernel, case, DEVICE)
    return planner.plan(planner.default())


def order(**fields):
    return {"orders": [{"tensors": ["x"], "axes": "h w", "stored": "h/P w h%P"} | fields]}


@pytest.mark.parametrize(
    ("variant", "fields", "error", "message"),
    [
        ({"in_place": {"x": "y"}}, {}, BadInput, "an output and then its input"),
        ({"views": ["z"]}, {}, BadInput, "z is none of the tensors x, r, gamma"),
        ({"in_place": {"y": "x"}, "may_alias": {"y": "x"}}, {}, BadInput, "in both"),
        (order(), {}, BadInput, "P is not defined"),
        (order() | {"let": {"P": 0}}, {}, BadInput, "from 1 up"),
        (order(shape=["rows", 5]) | {"let": {"P": 4}}, {}, BadInput, r"but x has \(4, 6\)"),
        (order() | {"views": ["x"]}, {}, BadInput, "views or one memory order"),
        ({"in_place": {"y": "x"}}, {"dtypes": {"x": "f16"}}, Unsupported, "needs 96 bytes"),
        ({"views": ["x"]}, {"views": {"x": {"step": 2}}}, Unsupported, "do not allow"),
        ({"views": ["x"]}, {"views": {"x": {"order": [0, 1, 2]}}}, ValueError, "have 2 axes"),
        ({}, {"in_place": {"y": "r"}}, ValueError, "no input 'r'"),
    ],
)
def test_what_cannot_be_stored_is_named(variant, fields, error, message):
    with pytest.raises(error, match=message):
        plan(variant, **fields)


def test_an_output_in_place_lies_as_its_input_does():
    variant = order() | {"let": {"P": 8}, "in_place": {"y": "x"}, "unspecified_padding": ["y"]}
    layouts = dict(plan(variant).storage.layouts)
    assert [(x.stored_shape, x.padding) for x in layouts.values()] == [
        ((1, 6, 8), "zero"), ((1, 6, 8), "unspecified")
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("op", "shape", "axes", "stored", "wanted"),
    [
        ("attention", (3, 7, 19, 16), "b h i d", "b i h d", (1, 7, 3, 16)),
        ("attention", (2, 4, 3, 7, 19, 16), "b h i d", "b i h d", (8, 7, 3, 16)),
        ("topk", (40,), "r c", "r c/16 c%16", (1, 1, 16)),
        ("glu", (80,), "r c", "r c/16 c%16", (1, 3, 16)),
        ("softmax", (5, 8), "n c h", "h n c", (1, 5, 8)),
    ],
)
def test_an_order_keeps_its_meaning_at_other_ranks(op, shape, axes, stored, wanted):
    tensor = "indices" if op == "topk" else "y"
    assert stored_shape({"op": op, "shape": shape}, tensor, axes, stored) == wanted


@pytest.mark.parametrize(
    ("fields", "tensor", "axes", "stored", "wanted"),
    [
        ({}, "a", "c m k", "m c k", (2, 1, 5)),
        ({}, "a", "n c h w", "w h c n", (1, 1, 5, 2)),
        ({"batch": 4, "b_batch": 1}, "b", "c k n", "k c n", (5, 1, 3)),
        ({"batch": 4, "b_batch": 2}, "b", "c k n", "k c n", (5, 2, 3)),
        (
            {"op": "attention", "shape": (2, 3, 7, 9, 8), "mask": True},
            "mask",
            "b h i j",
            "j b h i",
            (9, 1, 1, 7),
        ),
    ],
)
def test_an_order_keeps_its_meaning_in_a_form_without_a_batch(fields, tensor, axes, stored, wanted):
    case = {"op": "matmul", "shape": (2, 3, 5)} | fields
    assert stored_shape(case, tensor, axes, stored) == wanted


def stored_shape(case, tensor, axes, stored):
    order = {"tensors": [tensor], "axes": axes, "stored": stored}
    launch = {"global": [1], "args": [f"i32({tensor}.stored_shape)"]}
    variant = {"source": "{}", "orders": [order], "launch": [launch]}
    kernel = {"name": "k", "op": case["op"], "backend": "opencl", "variant": [variant]}
    job = make_job({"kernel": kernel, "cases": [case]})
    planner = Planner(job.kernel, job.cases[0], DEVICE)
    ((argument,),) = (step.arguments for step in planner.plan(planner.default()).steps)
    return tuple(memoryview(argument.data).cast("i"))


def test_a_view_is_no_form_of_its_own():
    plain = {"op": "softmax", "shape": [8, 64]}
    results = [result(case=plain), result(case=plain | {"views": {"x": {"offset": 4}}})]
    assert [each.forms for each in coverage_of(results)] == [["default"]]
