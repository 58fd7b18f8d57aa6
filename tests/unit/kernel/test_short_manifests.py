"""Shared fields, lists, repeated launches and the helpers of host code."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from opgauge.base.errors import BadInput, Unsupported
from opgauge.files import load_manifest
from opgauge.kernel.expressions import Scope
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Scratch
from opgauge.kernel.planner import Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.ops import parse_case
from tests.support.services import fake_device

SOURCE = "void main() {}"
ONE = {"global": [1]}


def manifest(*variants, **top):
    fields = {"name": "k", "op": "layernorm", "backend": "vulkan", "variant": list(variants)}
    return Manifest.model_validate(fields | top)


def planner(kernel):
    case = parse_case({"op": "layernorm", "shape": [3, 100]})
    return Planner(kernel, case, fake_device(backend="vulkan"))


def plan(*variants, **top):
    ready = planner(manifest(*variants, **{"source": SOURCE} | top))
    return ready.plan(ready.default())


def value(text):
    return Scope({}, {}).evaluate(text, "field")


def test_the_hash_of_a_manifest_from_the_first_release_stays():
    launch = {"entry": "main", "args": ["x", "i32(cols)"], "defines": {"B": 2}, "local": [8], **ONE}
    variant = {"source": SOURCE, "let": {"a": "1"}, "flags": [], "launch": [launch]}
    assert manifest(variant).hash == "75dfb193024f39f9"


def test_the_innermost_level_counts_and_tables_add_up():
    launches = [ONE, ONE | {"args": ["y"], "defines": {"A": 3}, "let": {"n": 9}, "flags": ["-c"]}]
    variant = {"let": {"n": 2}, "defines": {"B": "twice"}, "flags": ["-b"], "launch": launches}
    top = {"let": {"n": 1, "twice": "2 * n"}, "defines": {"A": 1}, "flags": ["-a"], "args": ["x"]}
    first, second = plan(variant, **top).steps
    assert (first.program.defines, first.program.flags) == ((("A", "1"), ("B", "4")), ("-a", "-b"))
    assert second.program.defines == (("A", "3"), ("B", "18"))
    assert second.program.flags == ("-a", "-b", "-c")
    assert [step.arguments[0].name for step in (first, second)] == ["x", "y"]


def test_a_manifest_that_went_through_json_plans_alike():
    kernel = manifest({"launch": [ONE]}, source=SOURCE, args=["x"], spec={"7": "eps"}, robust=True)
    again = Manifest.model_validate_json(kernel.model_dump_json())
    plans = [each.plan(each.default()) for each in map(planner, (kernel, again))]
    assert plans[0] == plans[1]
    assert plans[1].steps[0].program.robust


def test_the_manifests_own_when_holds_for_every_variant():
    with pytest.raises(Unsupported, match="when rms, and cols > 1"):
        plan({"when": "cols > 1", "launch": [ONE]}, when="rms")


def test_a_list_stands_for_its_items():
    let = {"both": ["x", "None", "y"], "sizes": ["rows", "shape"]}
    (step,) = plan({"launch": [ONE]}, let=let, args=["both", "u32(7, sizes)"]).steps
    assert [argument.name for argument in step.arguments[:2]] == ["x", "y"]
    assert struct.unpack("<4I", step.arguments[2].data) == (7, 3, 3, 100)


def test_lists_cannot_multiply_without_end():
    let = {"a0": [1]} | {f"a{n + 1}": [f"a{n}"] * 10 for n in range(12)}
    with pytest.raises(BadInput, match="too long"):
        plan({"launch": [ONE]}, let=let, args=["u32(a12)"])


def test_a_repeated_launch_sees_its_index_in_every_let():
    launch = {"repeat": {"i": "ceil_log(cols, 4)"}, "when": "i != 2", "global": ["width"]}
    steps = plan({"launch": [launch]}, let={"width": "cdiv(cols, 4**i)"}).steps
    assert [step.grid.size[0] for step in steps] == [100, 25, 2]


def test_repeats_nest_and_have_a_limit():
    launch = {"repeat": {"i": 2, "j": 3}, "global": ["1 + 10 * i + j"]}
    assert [s.grid.size[0] for s in plan({"launch": [launch]}).steps] == [1, 2, 3, 11, 12, 13]
    with pytest.raises(Unsupported, match="past the limit of 256"):
        plan({"launch": [ONE | {"repeat": {"i": 10**12}}]})


def test_scratch_that_no_launch_is_given_is_left_out():
    launches = [ONE | {"args": ["used"]}, ONE | {"args": ["idle"], "when": False}]
    variant = {"scratch": {"used": 8, "idle": "2**60"}, "launch": launches}
    assert plan(variant).scratch == (Scratch("used", 8),)


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ({"backend": "opencl", "spec": {"0": 1}}, "spec runs on vulkan"),
        ({"spec": {"cols": 1}}, "valid integer"),
        ({"target": "1.7"}, "vulkan1.3"),
        ({"preamble": "absent.glsl"}, "preamble 'absent.glsl' is not in files"),
        ({"include": ["../up"]}, "relative path"),
        ({"source": None}, "needs source or spirv"),
    ],
)
def test_a_wrong_field_is_refused(top, words):
    with pytest.raises(ValidationError, match=words):
        manifest({"launch": [ONE]}, **{"source": SOURCE} | top)


def test_headers_of_include_folders_are_sent_and_found(tmp_path):
    files = {
        "src/k.comp": '#include <a.h>\n#include "deep/b.h"\n#include <system.h>\n',
        "first/a.h": "// first",
        "second/a.h": "// second",
        "second/deep/b.h": '#include "a.h"',
        "src/k.toml": 'name = "k"\nop = "argmax"\nbackend = "vulkan"\nsource = "k.comp"\n'
        'include = ["../first", "../second"]\nvariant = [{ launch = [{ global = [1] }] }]',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert source_tree(load_manifest(tmp_path / "src/k.toml", root=tmp_path)) == {
        "src/k.comp": b'#include "../first/a.h"\n#include "../second/deep/b.h"\n'
        b"#include <system.h>\n",
        "first/a.h": b"// first",
        "second/deep/b.h": b'#include "../../first/a.h"',
    }
    (tmp_path / "first").rename(tmp_path / "gone")
    with pytest.raises(BadInput, match=r"include\.0: .*first is not a folder"):
        load_manifest(tmp_path / "src/k.toml")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("log2(1024)", 10),
        ("log2(0.25)", -2),
        ("1 << log2(8)", 8),
        ("log2(2**60 + 1)", 60.0),
        ("ceil_log2(5)", 3),
        ("ceil_log(64, 4), ceil_log(65, 4), ceil_log(1, 4)", (3, 4, 0)),
        ("round_up(9, 4), round_up(8, 4), round_down(9, 4)", (12, 8, 8)),
        ("strides([2, 3, 4])", (12, 4, 1)),
        ("pack(8, 1, 2, 3)", 0x030201),
        ("clamp(9, 1, 4), lcm(4, 6)", (4, 12)),
        ("fastdiv(7)", (0x24924925, 3)),
        ("1 < 2 < 2 or 0 or 'last'", "last"),
        ("[1, 2, 3][::-1][0] if 2 in (1, 2) else 1 / 0", 3),
    ],
)
def test_an_expression_has_its_value(text, wanted):
    assert (value(text), type(value(text))) == (wanted, type(wanted))


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31))
def test_fast_division_divides(number, divisor):
    multiplier, shift = value(f"fastdiv({divisor})")
    assert multiplier < 2**32
    assert ((number * multiplier >> 32) + number) % 2**32 >> shift == number // divisor
