"""The choice of a context for timing."""

import pyopencl as cl
import pytest

from opgauge.runners.backends import opencl_contexts


@pytest.mark.parametrize(
    ("gaps", "tried", "chosen"),
    [([2.01, 2.03, 1.87, 1.0], 3, 2), ([1.87, 2.01, 1.0], 2, 0), ([1.88, 1.87] + [1.89] * 9, 8, 1)],
)
def test_contexts_are_opened_until_one_has_a_short_gap(monkeypatch, gaps, tried, chosen):
    native, seen = cl.get_platforms()[0].get_devices()[0], []
    monkeypatch.setattr(opencl_contexts, "_gap", lambda x: seen.append(x) or gaps[len(seen) - 1])
    first = cl.Context([native])
    context, queue = opencl_contexts.quickest(first, opencl_contexts.new_queue(first))
    assert (queue, queue.context) == (seen[chosen], context)
    assert len(seen) == tried
