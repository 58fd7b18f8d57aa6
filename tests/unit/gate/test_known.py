"""The file of known failures."""

import pytest

from opgauge import BadInput
from opgauge.gate.known import KnownFailure
from opgauge.gate.known_file import load_known_failures, with_entries_added
from opgauge.suite import suites
from tests.support.reports import WRONG, failing, fused, report, result, wrong
from tests.support.services import fake_device

FAILURE = result(
    WRONG,
    device=fake_device(name="NVIDIA H200", driver="NVIDIA 580.10.05"),
    case={"op": "layernorm", "shape": [8, 37], "dtype": "f16", "eps": 1e-6, "rms": True},
)


def known(**fields):
    return KnownFailure(reason="ticket 12", **fields)


@pytest.mark.parametrize(
    ("fields", "matches"),
    [
        ({"device": "h200"}, True),
        ({"device": "H100"}, False),
        ({"device": "NVIDIA\xa0H200", "driver": "NVIDIA  580"}, True),
        ({"driver": 580}, True),
        ({"driver": "580.10"}, True),
        ({"driver": "580.1"}, False),
        ({"driver": "10.05"}, False),
        ({"op": "LayerNorm", "backend": "OpenCL"}, True),
        ({"op": "layernorm", "backend": "vulkan"}, False),
        ({"op": "layernorm", "verdict": "crash"}, False),
        ({"case": {"dtype": "float16", "shape": "8x37"}}, True),
        ({"case": {"eps": "1e-6", "affine": True}}, True),
        ({"case": {"dtype": "f16", "rms": False}}, False),
        ({"case": {"mode": "max"}}, False),
        ({"case": FAILURE.case.title()}, True),
        ({"case": "LayerNorm 8,37 float16 rms=True eps=1e-6 axes=1"}, True),
        ({"case": "layernorm 8x37 f16"}, False),
        ({"kernel": "row-norm"}, True),
        ({"kernel": "builtin"}, False),
    ],
)
def test_matching(fields, matches):
    assert known(**fields).excuses(FAILURE) == matches


def test_a_lost_case_is_never_excused():
    assert not known(op="layernorm").excuses(result("lost"))


def test_a_case_with_its_own_tensors_is_told_from_its_like():
    first, second = (
        result(WRONG, case={"op": "argmax", "shape": [2], "inputs": {"x": [1, x]}}) for x in (2, 3)
    )
    entry = KnownFailure.of(first)
    assert (entry.excuses(first), entry.excuses(second)) == (True, False)


def test_an_entry_written_for_any_case_of_the_suites_excuses_it():
    for case in [*suites.expand("smoke"), *suites.expand("conformance")[::7]]:
        failure = result(WRONG, case=case.brief())
        assert KnownFailure.of(failure).excuses(failure), case.title()


def test_formulas_of_the_same_words_are_told_apart():
    fields = {"op": "extra-fuse", "shape": [4], "tensors": {"a": {}, "b": {}}}
    first, second = (
        result(WRONG, case=fields | {"reference": {"y": y}}) for y in ("a - b", "b - a")
    )
    entry = KnownFailure.of(first)
    assert (entry.excuses(first), entry.excuses(second)) == (True, False)


def test_a_written_entry_follows_a_program_through_edits_and_a_plain_title_does_not():
    before, after = fused(WRONG, "a"), fused(WRONG, "b")
    assert KnownFailure.of(before).excuses(after)
    by_title = known(case=before.case.title())
    assert (by_title.excuses(before), by_title.excuses(after)) == (True, False)


@pytest.mark.parametrize(("verdict", "status"), [("unsupported", 0), (None, 0), ("fail", 1)])
def test_an_entry_can_accept_a_case_that_is_no_longer_supported(verdict, status):
    entry = known(case={"shape": [8, 37]}, **{"verdict": verdict} if verdict else {})
    past = [result("pass", 37), result()]
    judged = report(result("unsupported", 37), result(), past=past, known=[entry])
    assert judged.gate.exit_status == status


def test_a_field_left_empty_does_not_widen_an_entry(tmp_path):
    (tmp_path / "known.yaml").write_text("failure:\n- reason: odd widths\n  op: argmax\n  case:\n")
    with pytest.raises(BadInput, match=r"failure\.0\.case: is empty"):
        load_known_failures(tmp_path / "known.yaml")


def test_a_broad_entry_is_an_unexpected_pass_only_once_it_excuses_nothing():
    def standings(*results):
        return [each.standing for each in report(*results, known=[known(op="layernorm")]).results]

    assert standings(result(WRONG, 37), result()) == ["known_failure", "passed"]
    assert standings(result("pass", 37), result()) == ["unexpected_pass"] * 2


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('op = "argmax"', "failure.0.reason: is required"),
        ('reason = "x"', "this would excuse everything"),
        ('reason = "x"\ndevise = "H200"', "did you mean device?"),
        ('reason = "x"\nop = "argmx"', "did you mean argmax?"),
        ('reason = "x"\ndriver = 580.10', "write a version in quotes"),
        ('reason = "x"\ncase = { dtyp = "f16" }', "did you mean dtype?"),
        ('reason = "x"\ncase = { dtype = "f64" }', "no case has dtype = 'f64'"),
        ('reason = "x"\ncase = "layernorm"', "is not a case's title"),
    ],
)
def test_an_entry_that_could_never_match_as_meant_is_refused(tmp_path, entry, cause):
    (tmp_path / "known.toml").write_text(f"[[failure]]\n{entry}\n")
    with pytest.raises(BadInput) as refusal:
        load_known_failures(tmp_path / "known.toml")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "listed"),
    [
        ("k.toml", '# Keep me\n[[failure]]\nreason = "a"\ndriver = "580.10"', 1),
        ("k.toml", '# Keep me\nfailure = [{ reason = "a", driver = "580.10" }]\n', 1),
        ("k.toml", "# Keep me", 0),
        ("k.yaml", "# Keep me\nfailure:\n  - reason: a\n    driver: 580.10\n", 1),
        ("k.yaml", "# Keep me\nfailure:\n", 0),
        ("k.yaml", "# Keep me", 0),
        ("k.json", '{"failure": [{"reason": "Keep me", "driver": "580.10"}]}', 1),
        ("k.json", '{"failure": [{"reason": "a", "driver": "580.10"}, // Keep me\n],}', 1),
        ("k.json", "{ /* Keep me */ }", 0),
    ],
)
def test_adding_keeps_what_people_wrote(tmp_path, name, text, listed):
    path = tmp_path / name
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    before = load_known_failures(path)
    assert [entry.driver for entry in before] == ["580.10"] * listed
    awkward = result(failing(wrong(), wrong(kind="nonfinite")), reason='a "b": \\ #c\n\x1b[31m ü')
    entry = KnownFailure.of(awkward)
    path.write_text(with_entries_added(path, [entry, entry]), encoding="utf-8")
    assert load_known_failures(path) == [*before, entry]
    assert "Keep me" in path.read_text(encoding="utf-8")
