"""Our reading of YAML, held against ruamel.yaml's."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from opgauge.files.yaml_reader import parse_yaml

WORDS = st.text("abefnoxy_01.+-:#~' ", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_what_another_library_writes_is_read_back(value):
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump({"a": value, "b": [value]}, text)
    assert parse_yaml(text.getvalue()) == {"a": value, "b": [value]}


@pytest.mark.parametrize(
    "text",
    [
        "a: [1e-6, 1., .5, -.inf, 010, 0x1F, 0o17, 1_000, +1, no, on, True, ~, '1', !!str 1, 4x4]",
        "a: &a {x: 1, y: 2}\nb: &b {y: 3, z: 4}\nc: {x: 0, <<: [*a, *b]}\nd: {<<: *b, z: 5}",
        "%YAML 1.2\n---\na: |\n  {\n  }\nb: >-\n  x\n  y\nc: {url: http://host:1/x}\n...\n",
    ],
)
def test_what_people_write(text):
    assert parse_yaml(text) == YAML(typ="safe", pure=True).load(text)


def test_a_version_keeps_its_digits_through_an_alias():
    assert parse_yaml("a: &v 580.10\ndriver: *v") == {"a": 580.1, "driver": "580.10"}
