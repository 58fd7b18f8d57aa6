"""What every model of a request does with wrong and null fields."""

from typing import Annotated

import pytest
from pydantic import Field, ValidationError

from opgauge import BadInput
from opgauge.base import limits
from opgauge.base.models import Answer, Request
from opgauge.base.validation import validate
from opgauge.gate.known import KnownFailures


class Part(Request):
    size: int
    sizes: tuple[int, ...] = Field((1,), min_length=1)
    kind: str = Field("plain", alias="type")
    most: int | None = 8


class Whole(Request):
    parts: list[Part] = Field(default_factory=list)
    table: dict[str, Annotated[list[int | bool], Field(max_length=5_000)]] | None = None


def mistakes(model, fields):
    with pytest.raises(BadInput) as refusal:
        validate(model, fields)
    return [line.partition(":")[0] for line in str(refusal.value).splitlines()]


def test_independent_mistakes_are_told_together():
    parts = [{"size": 1}] * 500
    parts[3], parts[499] = {"size": "x", "sizes": [1, "x", 2, "y"]}, {"sise": 1}
    found = mistakes(Whole, {"parts": parts, "table": {"a": [[]], "b": [1], "c": [1, []]}})
    assert sorted(found) == [
        "parts.3.size",
        "parts.3.sizes.1",
        "parts.3.sizes.3",
        "parts.499.sise",
        "parts.499.size",
        "table.a.0",
        "table.c.1",
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"parts": [0] * 5_000},
        {"parts": [{"size": 1, "sizes": ["x"] * 100}] * 100},
        {"table": {str(name): [[]] * 100 for name in range(100)}},
        {str(name): 0 for name in range(5_000)},
    ],
)
def test_errors_do_not_grow_with_the_input(fields):
    with pytest.raises(ValidationError) as refusal:
        Whole.model_validate(fields)
    assert refusal.value.error_count() <= 4 * limits.MISTAKES
    assert len(mistakes(Whole, fields)) == limits.MISTAKES


def test_an_answer_stops_at_its_first_wrong_item():
    class Samples(Answer):
        values: dict[str, list[float]]

    with pytest.raises(ValidationError) as refusal:
        Samples.model_validate({"values": {"a": ["x"] * 100, "b": 0}})
    assert refusal.value.error_count() == 1


def test_null_is_the_default_unless_the_field_can_hold_it():
    part = validate(Part, {"size": 1, "sizes": None, "type": None, "most": None})
    assert part == Part(size=1, most=None)
    assert mistakes(Part, {"size": None, "sise": None}) == ["sise", "size"]


@pytest.mark.parametrize("field", ["backend", "device", "driver", "op", "case", "verdict"])
def test_a_known_failure_with_an_empty_field_is_refused(field):
    entry = {"reason": "slow", "backend": "hip", "device": "MI300", field: None}
    assert mistakes(KnownFailures, {"failure": [entry]}) == [f"failure.0.{field}"]


def test_a_value_of_no_members_kind_is_told_them_all():
    with pytest.raises(BadInput, match="should be a number, or true or false, not None"):
        validate(Whole, {"table": {"a": [None]}})


def test_a_long_quote_loses_its_middle():
    message = BadInput(f"{'x' * 100_000!r} is not a shape").message
    assert len(message) <= 1_000
    assert message.endswith("' is not a shape")
