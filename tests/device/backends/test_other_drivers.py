"""The built-ins on drivers that are unlike the usual two: small groups, other subgroups, no f16."""

import pytest

from opgauge.suite import suites
from tests.support import drivers
from tests.support.devices import failures, run_cases
from tests.zoo.hunt import SMALL, size

SAMPLED = 12


@pytest.fixture(scope="module", params=drivers.NAMES)
def driver(request, private_folders):
    with drivers.driver_worker(request.param) as pair:
        yield pair


def test_the_built_ins_pass(driver, request):
    """The smoke suite, and a sample of the conformance suite that differs for each driver."""
    small = [case for case in suites.expand("conformance") if size(case) <= SMALL]
    first = drivers.NAMES.index(request.node.callspec.params["driver"])
    cases = suites.expand("smoke") + small[first :: len(small) // SAMPLED]
    outcomes = run_cases(*driver, cases, shrink=False)
    assert failures(cases, outcomes) == []
    variants = {x.variant for case, x in zip(cases, outcomes, strict=True) if case.op == "softmax"}
    assert ("cpu" in variants) == driver[1].driver.startswith("Intel")


def test_a_function_that_loses_a_nan_is_not_held_against_the_kernel(driver):
    case = {"op": "extra-fuse", "shape": [17, 259], "data": "special", "tensors": {"x": {}}}
    cases = [case | {"reference": {"y": "exp(x)", "z": "tanh(x)"}}]
    assert failures(cases, run_cases(*driver, cases, shrink=False)) == []
