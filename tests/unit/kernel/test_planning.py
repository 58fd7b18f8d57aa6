"""From a manifest's expressions to candidates and launches."""

import pytest
from pydantic import ValidationError

from opgauge.base.errors import BadInput, Unsupported
from opgauge.kernel.planner import Planner
from opgauge.ops import parse_case
from tests.device.runners.increment import CASE, increment
from tests.support.services import fake_device


@pytest.fixture
def planner():
    return lambda **changes: Planner(increment(**changes), parse_case(CASE), fake_device())


def first_step(planner):
    return planner.plan(planner.default()).steps[0]


def test_candidates_follow_when_rank_and_the_device(planner):
    changes = {"tune": {"L": [8, 16, 64, 1 << 20]}, "launch": {"local": ["L"]}, "when": "L != 16"}
    listed, ranked = planner(**changes), planner(**changes, rank="-L")
    assert [each.config["L"] for each in listed.candidates()] == [8, 64]
    assert [each.config["L"] for each in ranked.candidates()] == [64, 8]


def test_a_candidate_whose_argument_does_not_fit_gives_way(planner):
    crowded = planner(tune={"N": [1 << 40, 7]}, launch={"args": ["x", "y", "i32(N)"]})
    assert crowded.default().config == {"N": 7}


def test_when_guards_a_let_that_would_divide_by_zero(planner):
    guarded = planner(tune={"K": [0, 4]}, let={"part": "8 // K"}, when="K and part > 1")
    assert guarded.default().config == {"K": 4}


def test_false_is_left_undefined_and_zero_is_not(planner):
    defines = {"OFF": "1 > 2", "ZERO": "0", "ON": "2 > 1", "TYPE": "dtype"}
    step = first_step(planner(defines=defines))
    assert dict(step.program.defines) == {"ZERO": "0", "ON": "1", "TYPE": "f32"}


def test_none_is_left_out_and_several_values_are_a_vector(planner):
    step = first_step(planner(launch={"args": ["x", "None", "i32(1, 2, 3, -1)"]}))
    assert [argument.kind for argument in step.arguments] == ["buffer", "scalar"]
    assert step.arguments[1].data.hex(" ", 4) == "01000000 02000000 03000000 ffffffff"


def test_a_size_that_its_argument_cannot_hold_is_unsupported(planner):
    with pytest.raises(Unsupported, match="i32 argument cannot hold 2147483648"):
        first_step(planner(launch={"args": ["i32(2**31)"]}))


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"launch": {"global": ["colz"]}}, "launch.0.global", "colz is not defined"),
        ({"launch": {"global": ["1000 / 3"]}}, "launch.0.global", "not a whole number"),
        ({"launch": {"args": ["shape[0]"]}}, "launch.0.args.0", "such as i32"),
        ({"when": "device.colour"}, "when", "device has no colour"),
        ({"when": "a", "let": {"a": "a + 1"}}, "let.a", "in terms of itself"),
        ({"when": "9 ** 9 ** 9"}, "when", "exponent"),
        ({"when": "'a' * 10 ** 12"}, "when", "only numbers"),
        ({"when": "1 << 10 ** 12"}, "when", "exponent"),
        ({"scratch": {"x": 4}}, "scratch.x", "has a tensor of that name"),
        ({"defines": {"A": "'one\\ntwo'"}}, "defines.A", "one line"),
    ],
)
def test_a_wrong_expression_names_its_field(planner, changes, field, words):
    with pytest.raises(BadInput, match=words) as raised:
        planner(**changes).check()
    assert raised.value.field == field


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "shape.__class__", "[n for n in shape]", "lambda: 1", "1 +", "f'{x}'"],
)
def test_only_the_small_language_is_taken(text):
    with pytest.raises(ValidationError, match="when"):
        increment(when=text)


def test_the_hash_follows_the_code_and_not_the_name():
    kernel = increment()
    assert kernel.model_validate(kernel.model_dump() | {"name": "other"}).hash == kernel.hash
    assert increment(body="").hash != kernel.hash != increment(flags=["-O0"]).hash


def test_a_copy_of_a_used_manifest_follows_its_own_fields():
    kernel = increment(defines={"A": 1})
    Planner(kernel, parse_case(CASE), fake_device()).check()
    changed = {"variant": increment(defines={"A": 2}).variant}
    hashes = {kernel.hash}
    for other in (kernel.model_copy(update=changed), type(kernel)(**dict(kernel) | changed)):
        hashes.add(other.hash)
        step = first_step(Planner(other, parse_case(CASE), fake_device()))
        assert step.program.defines == (("A", "2"),)
    assert len(hashes) == 2
