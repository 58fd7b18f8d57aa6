"""On NVIDIA's Hopper, each new context gets a gap between launches of its own, and keeps it. The
gaps differ by up to 6% of a small kernel's time, so timings take a context with a short one."""

from contextlib import suppress
from statistics import median
from typing import Any

import pyopencl as cl

from opgauge.runners.backends import opencl_calls
from opgauge.runners.backends.opencl_gate import Gate

_MOST_TRIED = 8
# A gap that is this far below another is among the shortest.
_OTHER_GAP = 1.055
_LAUNCHES, _SAMPLES = 256, 3
# It lasts some milliseconds, in which the host sends all the launches.
_SOURCE = """
__kernel void wait(__global volatile int *word, int rounds) {
    for (int round = 0; round < rounds; round++) *word += 1;
}"""
_LEAD_IN_ROUNDS = 20_000


def differ_on(native: Any) -> bool:
    is_nvidia = "cl_nv_device_attribute_query" in native.extensions
    return is_nvidia and native.compute_capability_major_nv == 9


def new_queue(context: Any) -> Any:
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def quickest(context: Any, queue: Any) -> tuple[Any, Any]:
    """These, or another context and its queue. All are kept meanwhile, or the next would take the
    place and the gap of the last."""
    gaps = {(context, queue): _gap(queue)}
    # Other programs may have left no room for another.
    with suppress(cl.Error):
        while len(gaps) < _MOST_TRIED and max(gaps.values()) < _OTHER_GAP * min(gaps.values()):
            queue = new_queue(context := cl.Context([queue.device]))
            gaps[context, queue] = _gap(queue)
    return min(gaps, key=gaps.__getitem__)


def _gap(queue: Any) -> float:
    program = cl._cl._Program(queue.context, _SOURCE)
    program._build(options=b"", devices=[queue.device])
    kernel, word = cl.Kernel(program, "wait"), cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
    kernel.set_arg(0, word)
    spans = []
    for _ in range(_SAMPLES):
        gate = Gate(queue.context)
        kernel.set_arg(1, _LEAD_IN_ROUNDS.to_bytes(4, "little"))
        lead_in = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,), wait_for=gate.close())
        kernel.set_arg(1, bytes(4))
        for _ in range(_LAUNCHES):
            opencl_calls.launch(queue, kernel, (1024,), (256,))
        last = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        gate.open()
        queue.finish()
        spans.append(last.profile.end - lead_in.profile.end)
    return float(median(spans))
