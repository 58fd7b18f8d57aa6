"""From timings to a change of speed, with the repeats that the gate asks for."""

import random
from itertools import chain, repeat

import pytest

from opgauge.gate.compare import compare
from opgauge.gate.repeats import Runs
from opgauge.gate.run import settled
from opgauge.runners.timing.sampling import quick_ratio
from opgauge.wire.result import Rival
from tests.support.reports import result, timed
from tests.support.services import fake_device

GPU = fake_device()
CPU = fake_device(kind="cpu")


def change(past, *coming, device=GPU, old_device=None, among=1):
    """`past` is newest first. Each timing takes the next of `coming`, and the last stays."""
    history = [
        result(outcome, job_id=f"old-{age}", device=old_device or device)
        for age, outcome in enumerate(past)
    ]
    outcomes = chain(coming, repeat(coming[-1]))
    runs = Runs([result(next(outcomes), device=device)])

    def time_again(suspects):
        runs.all.extend(result(next(outcomes), device=device) for _ in suspects)
        return bool(suspects)

    return settled(lambda: compare("new", [runs], history, picked_from=among), time_again).changes[
        0
    ]


@pytest.mark.parametrize(
    ("new", "kind", "runs"),
    [
        (timed(101.0), "unchanged", 1),
        (timed(105.0), "slower", 3),
        (timed(90.0), "faster", 1),
        (timed(110.0, copy_us=88.0), "inconclusive", 1),
        (timed(100.0, copy_us=72.0), "inconclusive", 9),
        (timed(100.0, interval_us=(80.0, 120.0)), "inconclusive", 9),
        (timed(200.0, flags=["implausible"]), "inconclusive", None),
    ],
    ids=[
        "same",
        "slower",
        "faster",
        "the device slowed",
        "the copy sped up",
        "wide",
        "implausible",
    ],
)
def test_a_change_and_how_many_runs_it_takes(new, kind, runs):
    found = change([timed(100.0)] * 5, new)
    assert (found.kind, found.effect and found.effect.new_runs) == (kind, runs)


def test_a_run_whose_canary_moved_is_set_aside():
    disturbed = timed(130.0, canary_us=(80.0, 120.0), flags=["disturbed"])
    found = change([disturbed, timed(100.0)], disturbed, timed(100.0))
    assert (found.kind, found.effect.base_us, found.effect.new_us) == ("unchanged", 100.0, 100.0)


def test_a_history_that_scatters_widens_the_interval():
    scattered = [timed(us) for us in (100.0, 106.0, 95.0, 104.0, 97.0, 105.0, 96.0)]
    assert change(scattered, timed(105.0)).kind == "inconclusive"


def test_more_comparisons_ask_for_more_evidence():
    kinds = [change([timed(100.0)], timed(103.0), among=n).kind for n in (1, 10_000)]
    assert kinds == ["slower", "inconclusive"]


@pytest.mark.parametrize("build", ["a", "b"], ids=["same kernel", "new kernel"])
@pytest.mark.parametrize("level", [120.0, 80.0])
def test_an_accepted_step_is_the_new_level_and_hides_no_second_one(level, build):
    past = [timed(level, build=build)] * 2 + [timed(100.0)] * 15
    assert change(past, timed(level)).kind == "unchanged"
    second = change(past, timed(1.05 * level))
    assert (second.kind, second.effect.base_us) == ("slower", level)


def test_one_odd_run_in_the_baseline_is_no_step():
    assert change([timed(80.0), *[timed(100.0)] * 5], timed(100.0)).kind == "unchanged"


def test_a_new_driver_that_slows_the_copy_too_is_blamed():
    slowed = timed(110.0, copy_us=88.0)
    assert change([timed(100.0)] * 3, slowed, old_device=fake_device(driver="0.9")).kind == "slower"


def test_a_copy_that_was_tuned_anew_is_no_yardstick():
    past = [timed(100.0, over_copy=(1.25, 0.01))] * 5
    retuned = timed(100.0, copy_us=50.0, over_copy=(2.0, 0.01), ceiling_build="another")
    assert change(past, retuned, device=CPU).effect.ratio == pytest.approx(1)


def test_on_a_cpu_interruptions_that_hit_the_median_are_not_blamed():
    past = [timed(100.0, over_copy=(1.25, 0.01))] * 5
    assert change(past, timed(200.0, build="b", over_copy=(1.3, 0.02)), device=CPU).kind != "slower"
    assert change(past, timed(150.0, build="b", over_copy=(1.9, 0.02)), device=CPU).kind == "slower"


def test_on_a_cpu_an_unchanged_build_is_never_blamed():
    found = change([timed(100.0)] * 5, timed(200.0), device=CPU)
    assert (found.kind, found.effect.new_runs) == ("inconclusive", 1)
    assert "the same build" in found.effect.note


@pytest.mark.parametrize(
    ("alone_us", "speedup", "rival", "kind", "in_turns"),
    [
        (200.0, 1.0, "a", "unchanged", True),
        (100.0, 1 / 1.5, "a", "slower", True),
        (200.0, 1.0, "not the baseline's", "slower", False),
    ],
)
def test_on_a_cpu_the_two_kernels_in_turns_decide(alone_us, speedup, rival, kind, in_turns):
    new, old = timed(alone_us, build="b"), timed(alone_us * speedup, build=rival)
    paired = Rival(
        verdict="pass",
        kernel=old.kernel,
        timing=old.timing,
        speedup=speedup,
        speedup_interval=(0.95 * speedup, 1.05 * speedup),
    )
    found = change([timed(100.0)] * 5, new, new.model_copy(update={"rival": paired}), device=CPU)
    assert (found.kind, found.effect.in_turns) == (kind, in_turns)


def test_the_quicker_half_ignores_interrupted_samples():
    calm = [200.0, 202.0, 198.0, 200.0] * 5
    interrupted = [us + 4000 * (turn % 5 < 2) for turn, us in enumerate(calm)]
    ratio, error = quick_ratio(interrupted, [us / 2 for us in calm])
    assert ratio == pytest.approx(2, rel=0.005)
    assert 0 < error < 0.01
    assert quick_ratio([0.0, 1.0], [1.0, 1.0]) is None


@pytest.mark.parametrize(("device", "noise", "slowdown"), [(GPU, 0.005, 1.05), (CPU, 0.06, 1.5)])
def test_the_rates_under_normal_noise(device, noise, slowdown):
    rng = random.Random(7)

    def runs(length, us, build="a"):
        return [timed(us * rng.lognormvariate(0, noise), build=build) for _ in range(length)]

    def blamed(us):
        trials = (change(runs(10, 100.0), *runs(9, us, "b"), device=device) for _ in range(100))
        return sum(case_check.kind == "slower" for case_check in trials)

    assert blamed(100.0) <= 1
    assert blamed(100.0 * slowdown) >= 95
