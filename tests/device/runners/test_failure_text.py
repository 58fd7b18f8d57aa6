"""What a user reads after a wrong result."""

from types import SimpleNamespace

from opgauge.ops import parse_case
from opgauge.reports import wording
from tests.device.runners.increment import CASE, increment
from tests.support.devices import run_cases


def facts_of(worker, device, kernel, case):
    (outcome,) = run_cases(worker, device, [case], kernel=kernel)
    ungated = dict.fromkeys(("known_reason", "explanation", "flaky"))
    result = SimpleNamespace(**dict(outcome), **ungated, case=parse_case(case))
    return outcome, dict(wording.failure_facts(result))


def test_a_shrunk_case_shows_its_inputs_and_the_compiler_is_left_out(worker, opencl):
    body = 'if (i < n) y[i] = x[i]; if (i == 0) printf("seen\\n");'
    kernel = increment(body=body, prelude="#warning chatter\n")
    outcome, facts = facts_of(worker, opencl, kernel, CASE)
    ((value,),) = outcome.inputs["x"]
    assert facts["inputs"] == f"x = {value}"
    assert f"got {value:.5f}"[:-1] in facts["there"]
    assert set(facts["log"].split()) == {"seen"}


def test_an_unwritten_index_is_not_shown_as_a_number(worker, opencl):
    case = {"op": "argmax", "shape": [2, 2], "inputs": {"x": [[1, 2.5], [4, "-inf"]]}}
    kernel = increment(body="").model_copy(update={"op": "argmax"})
    _, facts = facts_of(worker, opencl, kernel, case)
    assert facts["first"] == "y[0] is unwritten, wanted 1"
    assert facts["inputs"] == "x = 1 2.5\n    4 -inf"
