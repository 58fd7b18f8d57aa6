"""The cases that follow from how a kernel stores its tensors catch each planted bug, and blame
neither a right kernel nor an example."""

from pathlib import Path

import pytest

from opgauge.files import load_manifest
from opgauge.suite.storage_cases import stored_otherwise
from tests.zoo.hunt import blame, conformance, first_case, size, takes
from tests.zoo.stored_animals import BUGS, CORRECT

FOLDER = Path(__file__).parents[3] / "examples/memory"
EXAMPLES = {"opencl": "add_norm.toml", "hip": "pitched_norm.toml", "vulkan": "packed_norm.toml"}
_small_cases = {}


def each(animals):
    return pytest.mark.parametrize("animal", animals, ids=[animal.name for animal in animals])


def cases_for(kernel, device):
    if kernel.name not in _small_cases:
        small = (case for case in conformance(kernel.op, kernel.set) if size(case) < 8000)
        _small_cases[kernel.name] = [case for case in small if takes(kernel, case, device)]
    dense = _small_cases[kernel.name]
    others = stored_otherwise("conformance", kernel, device, dense * 4, {})
    return [case for case, _ in others] or dense


def assert_passes(worker, device, kernel):
    outcomes, lines = blame(worker, device, kernel, cases_for(kernel, device)[:24])
    assert (lines, len(outcomes) > 3) == ([], True)


@each(BUGS)
def test_a_planted_bug_is_caught_under_its_name(animal, worker, request, tmp_path):
    kernel = animal.manifest(tmp_path)
    device = request.getfixturevalue(kernel.backend)

    def found(outcome):
        return [problem.kind for problem in outcome.problems[:1]] == [animal.problem]

    assert first_case(worker, device, kernel, cases_for(kernel, device), found)


@each(CORRECT)
def test_a_correct_kernel_never_fails(animal, worker, request, tmp_path):
    kernel = animal.manifest(tmp_path)
    assert_passes(worker, request.getfixturevalue(kernel.backend), kernel)


def test_the_example_passes(worker, device):
    assert_passes(worker, device, load_manifest(FOLDER / EXAMPLES[device.backend]))


def test_the_hip_example_passes_on_the_host(hip_shim):
    assert_passes(*hip_shim, load_manifest(FOLDER / EXAMPLES["hip"]))
