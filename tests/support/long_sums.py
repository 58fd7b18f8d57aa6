"""Ways to sum and to take moments in f32 NumPy, with additions that round or truncate."""

from functools import partial
from itertools import chain

import numpy as np

from opgauge.check.further_runs import further_cases
from opgauge.check.lost_terms import suspects
from opgauge.kernel.promises import IEEE
from tests.support.host_memory import examine, output_size

F = np.float32


def nearest(exact):
    return np.asarray(exact).astype(F)


def toward_zero(exact):
    near = nearest(exact)
    return np.where(np.abs(near) > np.abs(exact), np.nextafter(near, F(0)), near)


def in_lanes(x, lanes):
    """The steps in which `lanes` threads walk each row, and whether a lane has an element."""
    steps = -(-x.shape[1] // lanes)
    padded = np.pad(x.astype(float), ((0, 0), (0, steps * lanes - x.shape[1])))
    is_inside = np.arange(steps * lanes) < x.shape[1]
    return zip(
        padded.reshape(len(x), steps, lanes).swapaxes(0, 1),
        is_inside.reshape(steps, lanes),
        strict=True,
    )


def total(x, lanes, rounded=nearest):
    """Each lane from left to right, and then the lanes one after the other."""
    sums = np.zeros((len(x), lanes))
    for step, _ in in_lanes(x, lanes):
        sums = rounded(sums + step).astype(float)
    return nearest(sums) if lanes == 1 else total(sums, 1, rounded)


def downward(exact):
    near = nearest(exact)
    return np.where(near > exact, np.nextafter(near, F(-np.inf)), near)


def upward(exact):
    return -downward(-exact)


def welford(x, lanes, rounded=nearest, order=1):
    """Welford's update in each lane, and then Chan's merge of one lane after the other."""

    def merged(a, b):
        count, step = a[0] + b[0], rounded(b[1] - a[1]).astype(float)
        moved = rounded(step * b[0] / np.maximum(count, 1)).astype(float)
        gained = rounded(b[2] + rounded(step * moved * a[0])).astype(float)
        return count, rounded(a[1] + moved).astype(float), rounded(a[2] + gained).astype(float)

    each = np.zeros((3, len(x), lanes))
    for step, is_inside in in_lanes(x, lanes):
        each = merged(each, (is_inside, step, 0.0))
    whole = np.zeros((3, len(x), 1))
    for lane in range(lanes)[::order]:
        whole = merged(whole, [part[:, lane, None] for part in each])
    return nearest(whole[1]), rounded(whole[2] / x.shape[1])


def running_mean(x, lanes, rounded):
    """Each lane moves its mean toward each element, and then the first toward the others'."""

    def toward(mean, value, share):
        return rounded(mean + rounded(rounded(value - mean) * share).astype(float)).astype(float)

    means = np.zeros((len(x), lanes))
    for count, (step, _) in enumerate(in_lanes(x, lanes), 1):
        means = toward(means, step, 1 / count)
    return nearest(means) if lanes == 1 else running_mean(means, 1, rounded)


def first_problem(case, kernel, promises=IEEE):
    """On the case's own data, and then on all that a job's own case is run on besides."""
    searched = suspects(case, True, partial(output_size, kernel=kernel))
    for each in chain([case], further_cases(case, is_own=True), searched):
        if problems := examine(each, kernel, promises=promises, runs=1).problems:
            return f"{each.title()}: {problems[0].message}"
    return None
