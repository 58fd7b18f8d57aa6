"""The statistics of timing samples."""

import random

import pytest

from opgauge.runners.timing.sampling import StoppingRule, is_clearly_faster, median_interval


@pytest.mark.parametrize("count", [6, 15, 100])
def test_the_interval_holds_the_true_median_95_times_in_100(count):
    draw = random.Random(count)
    intervals = [
        median_interval([draw.lognormvariate(0, 1) for _ in range(count)]) for _ in range(2000)
    ]
    assert 0.94 <= sum(low <= 1 <= high for low, high in intervals) / 2000 < 0.995


def test_sampling_stops_when_precise_or_out_of_time():
    rule, steady, noisy = StoppingRule(precision=0.01, seconds=1), [1.0] * 15, [1.0, 2.0] * 20
    assert rule.should_stop([steady], elapsed=0)
    assert not rule.should_stop([steady[:14]], elapsed=0)
    assert not rule.should_stop([steady, noisy], elapsed=0.9)
    assert rule.should_stop([steady, noisy], elapsed=1)
    assert not rule.should_stop([noisy[:5]], elapsed=100)


@pytest.mark.parametrize(("speed", "least", "most"), [(1.0, 0, 25), (0.85, 480, 500)])
def test_a_candidate_wins_only_beyond_noise(speed, least, most):
    draw = random.Random(0)

    def samples(scale):
        return [scale * draw.lognormvariate(0, 0.03) for _ in range(7)]

    wins = sum(is_clearly_faster(samples(speed), samples(1)) for _ in range(500))
    assert least <= wins <= most


def test_a_gain_that_the_next_job_could_not_repeat_is_none():
    assert not is_clearly_faster([0.995] * 7, [1.0] * 7)
