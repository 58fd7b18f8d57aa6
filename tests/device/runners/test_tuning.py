import pytest

from opgauge.kernel.manifest import Manifest
from opgauge.wire.timing import Choice
from tests.device.runners.increment import CASE, ENDLESS, RIGHT, SEGFAULT, increment, sized, slowed
from tests.support.devices import run_cases


def tuned(worker, device, kernel, level="heavy", case=CASE, **options):
    (outcome,) = run_cases(worker, device, [case], kernel=kernel, tune=level, **options)
    return outcome


def test_the_search_goes_on_past_wrong_candidates(worker, opencl):
    # The idle one is the fastest of all.
    body = f"""
#if WAY == 0
{slowed(3000)}
#elif WAY == 2
{SEGFAULT}
#elif WAY == 3
{ENDLESS}
#elif WAY == 4
#error
#elif WAY == 5
{RIGHT}
#endif
"""
    kernel = increment(body=body, tune={"W": [0, 1, 2, 3, 4, 5]}, defines={"WAY": "W"})
    outcome = tuned(worker, opencl, kernel, timeout_s=5, cache="hot")
    assert (outcome.verdict, outcome.config, outcome.config_source) == ("pass", {"W": 5}, "tuned")
    verdicts = {each.config["W"]: each.verdict for each in outcome.tuning.landscape}
    assert verdicts == dict(
        enumerate(["pass", "fail", "crash", "timeout", "compile_error", "pass"])
    )
    assert outcome.tuning.gain == pytest.approx(outcome.tuning.default_us / outcome.tuning.best_us)
    assert [each.config["W"] for each in outcome.wrong_candidates] == [1, 2, 3, 4]


ONLY_ONE_IS_RIGHT = increment(
    body=f"if (W == 1) {RIGHT}", tune={"W": [0, 1, 2]}, defines={"W": "W"}
)


def test_a_wrong_default_fails_though_the_search_finds_a_right_candidate(worker, opencl):
    outcome = tuned(worker, opencl, ONLY_ONE_IS_RIGHT, cache="hot")
    assert (outcome.verdict, outcome.config, outcome.tuning) == ("fail", {"W": 0}, None)
    assert [each.config for each in outcome.wrong_candidates] == [{"W": 2}]


def test_a_stored_winner_does_not_hide_a_wrong_default(worker, opencl):
    stored = {ONLY_ONE_IS_RIGHT.hash: Choice(variant="0", config={"W": 1})}
    plain, outcome = (
        run_cases(worker, opencl, [CASE], kernel=ONLY_ONE_IS_RIGHT, tunings=tunings)[0]
        for tunings in (None, stored)
    )
    assert (outcome.verdict, outcome.config, outcome.config_source) == ("fail", {"W": 0}, "default")
    assert outcome.fault == plain.fault


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("increment", 64, ("pass", 64, "stored")),
        ("increment", 32, ("fail", 32, "stored")),
        ("increment", 16, ("pass", 8, "default")),
        ("another kernel", 64, ("pass", 8, "default")),
    ],
)
def test_an_earlier_versions_winner_is_carried_and_checked(worker, opencl, name, value, expected):
    body = f"if (get_local_size(0) != 32) {RIGHT}"
    kernel = increment(body=body, tune={"L": [8, 32, 64]}, launch={"local": ["L"]})
    tunings = {name: Choice(variant="0", config={"L": value})}
    (outcome,) = run_cases(worker, opencl, [CASE], kernel=kernel, tunings=tunings)
    assert (outcome.verdict, outcome.config["L"], outcome.config_source) == expected


def test_with_no_right_candidate_nothing_is_stored(worker, opencl):
    kernel = increment(body="", tune={"L": [8, 64]}, launch={"local": ["L"]})
    outcome = tuned(worker, opencl, kernel, cache="hot")
    assert (outcome.verdict, outcome.tuning, outcome.timing) == ("fail", None, None)


def test_budgets_grow(worker, opencl):
    kernel = increment(tune={"PAD": list(range(40))}, launch={"global": ["shape[0] + 64 * PAD"]})
    reports = [
        tuned(worker, opencl, kernel, level, cache="hot").tuning
        for level in ("fast", "normal", "wide", "heavy")
    ]
    assert [len(report.landscape) for report in reports] == [5, 13, 32, 40]
    assert {report.space for report in reports} == {40}


def test_a_stored_winner_is_used_while_it_is_a_candidate(worker, opencl):
    kernel = increment(tune={"L": [8, 64]}, launch={"local": ["L"]}, when="L <= shape[0]")
    tunings = {kernel.hash: Choice(variant="0", config={"L": 64})}
    outcomes = run_cases(worker, opencl, [CASE, sized(10)], kernel=kernel, tunings=tunings)
    assert [(each.config, each.config_source) for each in outcomes] == [
        ({"L": 64}, "stored"),
        ({"L": 8}, "default"),
    ]


def test_a_required_group_size_cannot_be_tuned(worker, opencl):
    kernel = increment(
        prelude="__attribute__((reqd_work_group_size(32, 1, 1))) ",
        tune={"L": [8, 64]},
        launch={"local": ["L"]},
    )
    outcome = tuned(worker, opencl, kernel)
    assert (outcome.verdict, outcome.config, outcome.tuning) == ("pass", {}, None)
    assert "fixed local size of 32x1x1" in outcome.notes[0]


def test_candidates_take_turns_with_scratch_of_other_sizes(worker, device):
    tune = {"K": [4, 3, 2, 1, 8, 6, 5, 16, 12, 7]}
    fields = increment(device.backend, tune=tune, scratch={"kept": "20000 * K"}).model_dump()
    (variant,) = fields["variant"]
    (launch,) = variant["launch"]
    pairs = [("x", "kept"), ("kept", "y")]
    variant["launch"] = [launch | {"args": [*pair, "i32(shape[0])"]} for pair in pairs]
    case = CASE | {"reference": {"y": "x + 1 + 1"}}
    outcome = tuned(worker, device, Manifest.model_validate(fields), case=case, cache="hot")
    assert outcome.verdict == "pass", outcome.reason
    assert [each.verdict for each in outcome.tuning.landscape] == ["pass"] * len(tune["K"])
