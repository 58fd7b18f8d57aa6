"""On NVIDIA's Hopper, each new context gets one of two gaps between launches, 0.1 microseconds
apart, and keeps it. That is 5% of a small kernel's time, so timings always take the shorter one."""

from contextlib import suppress
from typing import Any

import pyopencl as cl

from opgauge.runners.backends import opencl_calls

_MOST_TRIED = 8
_OTHER_GAP = 1.035
_LAUNCHES, _SAMPLES = 128, 3
# It lasts some milliseconds, in which the host sends all the launches.
_SOURCE = """
__kernel void wait(__global volatile int *word, int rounds) {
    for (int round = 0; round < rounds; round++) *word += 1;
}"""
_LEAD_IN_ROUNDS = 20_000


def differ_on(native: Any) -> bool:
    is_nvidia = "cl_nv_device_attribute_query" in native.extensions
    return is_nvidia and native.compute_capability_major_nv == 9


def quickest(native: Any, first: Any) -> Any:
    """All are kept meanwhile, or the next would take the place and the gap of the last."""
    gaps = {first: _gap(native, first)}
    # Other programs may have left no room for another.
    with suppress(cl.Error):
        while len(gaps) < _MOST_TRIED and max(gaps.values()) < _OTHER_GAP * min(gaps.values()):
            context = cl.Context([native])
            gaps[context] = _gap(native, context)
    return min(gaps, key=gaps.__getitem__)


def _gap(native: Any, context: Any) -> float:
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    program = cl._cl._Program(context, _SOURCE)
    program._build(options=b"", devices=[native])
    kernel, word = cl.Kernel(program, "wait"), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    kernel.set_arg(0, word)
    spans = []
    for _ in range(_SAMPLES):
        kernel.set_arg(1, _LEAD_IN_ROUNDS.to_bytes(4, "little"))
        lead_in = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        kernel.set_arg(1, bytes(4))
        for _ in range(_LAUNCHES):
            opencl_calls.launch(queue, kernel, (1,), (1,))
        (last := cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))).wait()
        spans.append(last.profile.end - lead_in.profile.end)
    return float(min(spans))
