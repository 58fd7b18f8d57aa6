"""The conformance suite on real drivers: each planted bug is caught, and no right kernel blamed."""

import pytest

from tests.support.devices import run_cases
from tests.support.system import require
from tests.zoo.animals import BUGS, CORRECT
from tests.zoo.hunt import SMALL, blame, catch, conformance, seeded, size, takes

SEEDS = 20
LARGE_CASES_APART = 7


def each(animals):
    return pytest.mark.parametrize("animal", animals, ids=[animal.name for animal in animals])


@each(BUGS)
def test_a_planted_bug_is_caught_under_its_name(animal, worker, request, tmp_path):
    if animal.problem == "race":
        require("oclgrind")
    kernel = animal.manifest(tmp_path)
    device = request.getfixturevalue(kernel.backend)
    assert catch(worker, device, kernel, animal.problem, animal.large, animal.sparse)


@each(CORRECT)
def test_a_correct_kernel_never_fails(animal, worker, request, tmp_path):
    """The cases take the seeds in turn. benchmarks/zoo.py gives every case every seed."""
    kernel = animal.manifest(tmp_path)
    device = request.getfixturevalue(kernel.backend)
    taken = [
        case
        for index, case in enumerate(conformance(kernel.op, kernel.set))
        if size(case) <= SMALL or index % LARGE_CASES_APART == 0
        if takes(kernel, case, device)
    ]
    turns = range(max(len(taken), SEEDS))
    cases = [seeded(taken[turn % len(taken)], turn % SEEDS) for turn in turns]
    outcomes, lines = blame(worker, device, kernel, cases)
    assert lines == []
    assert len(outcomes) >= SEEDS


def test_rough_native_functions_fail_with_a_hint_whose_advice_works(intel, tmp_path):
    kernel = next(each for each in CORRECT if each.name == "native_norm").manifest(tmp_path)
    cases = [{"op": "layernorm", "shape": [5, 40], "arithmetic": each} for each in ("f32", "f16")]
    strict, declared = run_cases(*intel, cases, kernel=kernel, shrink=False)
    assert (strict.verdict, declared.verdict) == ("fail", "pass")
    assert any("calls native_rsqrt" in note for note in strict.notes)
