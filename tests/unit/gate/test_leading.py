"""Which failure of a fault a report shows."""

from opgauge.ops import parse_case
from opgauge.reports import wording
from opgauge.wire.verdict import ErrorMap
from tests.support.reports import WRONG, report, result, wrong


def dropped_tail(cols, **fields):
    """Of a kernel that works on whole vectors of four."""
    pattern = "every element" if cols < 4 else "only the last columns"
    shape = ErrorMap(rows=8, cols=cols, cells=[[1]])
    problem = wrong(8 * (cols % 4), kind="unwritten", pattern=pattern, error_map=shape)
    return result(WRONG, cols, problems=[problem], **fields)


def test_a_fault_leads_with_a_case_that_is_mostly_right_and_keeps_its_shrunk_case():
    shrunk = parse_case({"op": "layernorm", "shape": [1, 1]})
    first = dropped_tail(1, shrunk=shrunk, reproduce="run 1x1", notes=["a hint on this case"])
    others = [dropped_tail(cols, reproduce=f"run 8x{cols}") for cols in (3, 7, 61, 62)]
    (group,) = wording.faults(report(first, *others).results)
    assert [each.case.shape[1] for each in group] == [61, 1, 3, 7, 62]
    assert (group[0].shrunk, group[0].reproduce, group[0].notes) == (shrunk, "run 1x1", [])


def test_where_all_tell_as_much_the_shrunk_one_leads():
    shrunk = parse_case({"op": "layernorm", "shape": [1, 1]})
    (group,) = wording.faults(report(dropped_tail(2), dropped_tail(3, shrunk=shrunk)).results)
    assert [each.case.shape[1] for each in group] == [3, 2]
