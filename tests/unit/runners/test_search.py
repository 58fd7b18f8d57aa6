import itertools
import math

import pytest

from opgauge.kernel.planner import Candidate
from opgauge.runners.tuning.search import promising

SPACE = [Candidate("0", {}, at, False) for at in itertools.product(range(8), range(4), range(3))]


def searched(candidates, seconds_of, tries):
    seconds = {candidates[0]: seconds_of(candidates[0])}
    while batch := promising(candidates, seconds, min(2, tries - len(seconds))):
        assert seconds.keys().isdisjoint(batch)
        seconds |= {candidate: seconds_of(candidate) for candidate in batch}
    return seconds


@pytest.mark.parametrize("best", [(7, 3, 2), (5, 0, 1), (2, 2, 0)])
def test_an_eighth_of_the_space_finds_a_best_that_is_far_from_the_default(best):
    def bowl(candidate):
        return math.exp(0.04 * math.dist(candidate.position, best) ** 2)

    assert min(searched(SPACE, bowl, len(SPACE) // 8).values()) < 1.05


def test_it_leaves_a_region_where_every_candidate_is_wrong():
    seconds = searched(SPACE, lambda each: math.inf if each.position[0] < 6 else 1.0, 3)
    assert min(seconds.values()) == 1


def test_variants_of_any_shape_are_searched_to_the_end():
    mixed = [Candidate("plain", {}, (), False), *SPACE[:5]]
    assert searched(mixed, lambda _: 0.0, 100).keys() == set(mixed)
