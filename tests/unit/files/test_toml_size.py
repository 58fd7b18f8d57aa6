"""The limits on TOML count its structure, and nothing that only looks like it."""

import pytest

from opgauge import BadInput
from opgauge.base import limits
from opgauge.files.documents import parse_toml

MARKS = "a.b = [{," * 20


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "TOML_VALUES", 40)
    monkeypatch.setattr(limits, "TOML_TABLES", 10)


@pytest.mark.parametrize(
    "value",
    [
        f'"\\" {MARKS}"',
        f"'{MARKS}\\' # {MARKS}",
        f'"""\n" "" \\""" {MARKS}\n""""',
        f"'''\n' '' {MARKS}\n''''",
        "[" + "-1_0.5e-3, 0.25," * 15 + "]",
    ],
)
def test_strings_comments_and_fractions_are_not_structure(value):
    assert parse_toml(f"x = {value}\ny.z = 1")["y"] == {"z": 1}
    with pytest.raises(BadInput, match="limit of 10 inline tables and dots in keys"):
        parse_toml(f"x = {value}\n" + "y." * 11 + "z = 1")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("x = [" + "0," * 40 + "]", "40 values"),
        ("x = [" + "{}," * 11 + "]", "10 inline tables"),
        ("".join(f"{n}.5 = 0\n" for n in range(11)), "10 inline tables"),
        ("[" + '"a" . ' * 11 + "b]", "10 inline tables"),
    ],
)
def test_past_a_limit_it_is_refused_with_the_remedy(text, limit):
    with pytest.raises(BadInput, match=f"limit of {limit}.* save it as JSON"):
        parse_toml(text)
