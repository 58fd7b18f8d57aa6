"""Only the same fault, no worse, is excused: by a baseline, and by an entry that was written."""

import math

import pytest

from opgauge.gate.known import KnownFailure
from opgauge.wire.verdict import ErrorMap, Problem
from tests.support.reports import failing, report, result, wrong


def stray(pattern):
    return Problem(kind="out_of_bounds", message=pattern, tensor="y", count=4, pattern=pattern)


def marking(*cells):
    return ErrorMap(rows=8, cols=64, cells=[[float(cell in cells) for cell in range(32)]])


RACE = Problem(kind="nondeterministic", message="two runs differ", tensor="y", count=3)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([wrong()], [wrong()], 0),
        ([wrong()], [wrong(error=5.05)], 0),
        ([wrong(8)], [wrong(2, error=2.0, at=(1, 3))], 0),
        ([stray("past the end"), wrong()], [wrong()], 0),
        ([wrong()], [wrong(2)], 1),
        ([wrong()], [wrong(error=6.0)], 1),
        ([wrong()], [wrong(error=math.inf)], 1),
        ([wrong()], [wrong(at=(5, 3))], 1),
        ([wrong(8)], [wrong(2, at=(0, 1))], 1),
        ([wrong(8, error_map=marking(1))], [wrong(2, at=(1, 9), error_map=marking(4))], 1),
        ([wrong()], [wrong(tensor="mean")], 1),
        ([wrong()], [wrong(kind="nonfinite")], 1),
        ([wrong()], [stray("past the end"), wrong()], 1),
        ([wrong()], [RACE, wrong()], 1),
        ([stray("past the end")], [stray("before the start")], 1),
    ],
)
def test_what_is_excused(old, new, status):
    before, after = result(failing(*old)), result(failing(*new, build="b"))
    for excuse in ({"past": [before]}, {"known": [KnownFailure.of(before)]}):
        judged = report(after, **excuse)
        assert judged.gate.exit_status == status
        assert ("worse than" in (judged.results[0].explanation or "")) == bool(status)


def test_an_entry_without_problems_excuses_any_size():
    entry = KnownFailure(reason="ticket 12", case="layernorm 8x64 f32", verdict="fail")
    assert entry.excuses(result(failing(stray("past the end"), wrong(512, kind="nonfinite"))))


def test_a_race_is_not_blamed_on_a_change_that_left_its_kernel_alone():
    before, after = result(failing(RACE, wrong(3))), result(failing(RACE, wrong(7)))
    assert report(after, past=[before]).gate.exit_status == 0
    assert report(after, known=[KnownFailure.of(before)]).gate.exit_status == 0
    edited = result(failing(RACE, wrong(7), build="b"))
    assert report(edited, past=[before]).gate.exit_status == 1
