"""Kernels that work in place, take views, or have a memory order of their own."""

import pytest

from tests.device.runners import increment as constant_input
from tests.device.runners.increment import CASE
from tests.support.devices import run_cases

MATRIX = CASE | {"shape": [6, 37]}
IN_PLACE, MAY_ALIAS = {"in_place": {"y": "x"}}, {"may_alias": {"y": "x"}}


def increment(*body, **fields):
    """With an `x` that may be written."""
    kernel = constant_input.increment(*body, **fields)
    files = {
        name: text.replace("const float* x", "float* x") for name, text in kernel.files.items()
    }
    return kernel.model_copy(update={"files": files})


def outcome_of(worker, device, kernel, case=CASE, **options):
    (outcome,) = run_cases(worker, device, [case], kernel=kernel, **{"shrink": False} | options)
    return outcome


def kinds(outcome):
    return [problem.kind for problem in outcome.problems]


def over(count):
    return {"args": ["x", "y", f"i32({count})"], "global": [count]}


def in_place_is_checked(worker, device):
    def run(body, case=CASE, **variant):
        return outcome_of(worker, device, increment(device.backend, body, **variant), case)

    assert run("if (i < n) x[i] += 1;", **IN_PLACE).verdict == "pass"
    # Poison plus one is the same poison.
    assert kinds(run("x[i] += 1;", **IN_PLACE)) == ["out_of_bounds"]
    undeclared = run("if (i < n) x[i] += 1;")
    assert undeclared.notes == ['`x` holds the result: set in_place = { y = "x" }']
    assert run("if (i < n) x[i] += 2;").notes == []
    assert run("if (i < n) y[i] = x[i] + 1;", CASE | IN_PLACE, **MAY_ALIAS).verdict == "pass"
    assert run("if (i < n) y[i] = x[i] + 1;", CASE | IN_PLACE).verdict == "unsupported"


def views_are_checked(worker, device):
    view = {"offset": 3, "row_gap": 6}
    case = MATRIX | {"views": {"x": view, "y": view}}
    places = {"START": "x.offset", "PITCH": "x.strides[0]", "COLS": "shape[1]"}

    def run(body, case=case, **variant):
        body = f"int at = START + i / COLS * PITCH + i % COLS; if (i < n) {{ {body} }}"
        launch = over("prod(shape)")
        kernel = increment(device.backend, body, launch, defines=places, **variant)
        return outcome_of(worker, device, kernel, case)

    both = {"views": ["x", "y"]}
    assert run("y[at] = x[at] + 1;", **both).verdict == "pass"
    assert run("x[at] += 1;", **both, **IN_PLACE).verdict == "pass"
    assert run("y[at] = x[at] + 1;", views=["x"]).verdict == "unsupported"
    assert run("y[at] = x[START + i] + 1;", **both).reason.startswith("x: read outside the view")
    tail = "if (i % COLS == COLS - 1)"
    for body, more in (
        (f"y[at] = x[at] + 1; {tail} y[at + 1] = 0;", {}),
        (f"x[at] += 1; {tail} x[at + 1] += 1;", IN_PLACE),
    ):
        assert run(body, **both, **more).reason == "y: 6 elements written in the gaps of the view"
    early = run("y[at] = x[at] + 1; if (i == 0) y[0] = 0;", **both)
    assert early.problems[0].pattern == "up to 3 before the start"


def orders_are_checked(worker, device):
    """`y` has its rows in packs of four, so that two lanes of its second pack are padding."""
    packed = {"orders": [{"tensors": ["y"], "axes": "h w", "stored": "h/4 w h%4"}]}

    def run(store, **variant):
        body = f"int h = i / 148 * 4 + i % 4, w = i / 4 % 37; if (i < n) {store};"
        kernel = increment(device.backend, body, over("prod(y.stored_shape)"), **packed, **variant)
        return outcome_of(worker, device, kernel, MATRIX)

    assert run("y[i] = h < 6 ? x[h * 37 + w] + 1 : 0").verdict == "pass"
    careless = "y[i] = h < 6 ? x[h * 37 + w] + 1 : 7"
    assert [problem.place for problem in run(careless).problems] == ["padding"]
    assert run(careless, unspecified_padding=["y"]).verdict == "pass"
    assert kinds(run("y[i] = h < 6 ? x[w * 6 + h] + 1 : 0")) == ["mismatch"]


each_way = pytest.mark.parametrize(
    "way", [in_place_is_checked, views_are_checked, orders_are_checked]
)


@each_way
def test_on_each_back_end(way, worker, device):
    way(worker, device)


def test_hip_takes_a_pointer_that_is_moved_on(hip_shim):
    launch = {"args": ["x + x.offset", "y", "i32(shape[0])"]}
    case = CASE | {"views": {"x": {"offset": 3}}}
    kernel = increment("hip", launch=launch, views=["x"])
    assert outcome_of(*hip_shim, kernel, case).verdict == "pass"


def test_every_timed_run_in_place_starts_from_the_input(worker, device):
    """Its rival has tensors of its own, and both are checked while they are timed."""
    body = "if (i < n) x[i] = isnan(x[n]) ? x[i] + 1 : 0;"
    kernel, rival = increment(device.backend, body, **IN_PLACE), increment(device.backend)
    outcome = outcome_of(worker, device, kernel, against=rival, cache="hot")
    assert (outcome.verdict, outcome.rival.verdict) == ("pass", "pass")
    assert (outcome.timing.bytes, outcome.timing.runs_per_sample > 1) == (8000, True)
    assert "not_hot" in outcome.timing.flags


def test_a_kernel_in_place_that_rests_when_timed_fails(worker, opencl):
    source = """__kernel void increment(__global float* x, __global uint* calls) {
        int i = get_global_id(0);
        if (calls[i]++ < 4) x[i] += 1;
    }"""
    launch = {"args": ["x", {"binding": 1, "u32": [0] * 1000}], "local": [8]}
    kernel = increment(launch=launch, source=source, **IN_PLACE)
    outcome = outcome_of(worker, opencl, kernel, bench=True)
    assert (kinds(outcome), "timed run" in outcome.notes[0]) == (["mismatch"], True)


def test_shrinking_keeps_as_much_of_a_view_as_the_fault_needs(worker, opencl):
    body = "if (i < n) y[i] = x[START + i] + 1;"
    kernel = increment(
        "opencl", body, over("prod(shape)"), defines={"START": "x.offset"}, views=["x"]
    )
    case = MATRIX | {"views": {"x": {"offset": 3, "row_gap": 6}}}
    outcome = outcome_of(worker, opencl, kernel, case, shrink=True)
    assert outcome.shrunk.brief()["views"] == {"x": {"row_gap": 6}}
    assert """--set 'views={"x":{"row_gap":6}}'""" in outcome.reproduce
