"""Whether a kernel can keep its inputs in a CUDA device's cache from one sample to the next.

    python -m benchmarks.cold_cache

A copy is timed with plain loads and with `evict_last` ones. A ratio under 1 is an unfair lead.
"""

from statistics import median

from benchmarks import quick_timing
from opgauge.kernel.manifest import Manifest
from opgauge.kernels import Copy
from opgauge.runners.launch.sources import planner_for

SOURCE = """
extern "C" __global__ void copy(const unsigned* x, unsigned* y) {
    unsigned at = blockIdx.x * 128 + threadIdx.x, word;
    unsigned long long policy;
    if (LAST) asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    if (LAST) asm("ld.global.L2::cache_hint.u32 %0, [%1], %2;"
                  : "=r"(word) : "l"(x + at), "l"(policy));
    y[at] = LAST ? word : x[at];
}
"""
LAUNCH = {"entry": "copy", "args": ["x", "y"], "groups": ["shape[0] // 128"], "local": [128]}
MANIFEST = Manifest(
    name="hinted",
    op="copy",
    backend="hip",
    files={"copy.hip": SOURCE},
    source="copy.hip",
    variant=[{"tune": {"LAST": [0, 1]}, "defines": {"LAST": "LAST"}, "launch": [LAUNCH]}],
)
SAMPLES = 15


def microseconds(timer, noise, plan):
    """Alone, so that no other kernel's sweeps come between its samples."""
    contender = timer.enter(noise, plan)
    for _ in range(SAMPLES):
        timer.take_turns([contender], inspect=True)
    return median(contender.samples) * 1e6


def main():
    timer = quick_timing.timer_for(quick_timing.find_device("hip", "gpu"))
    print("| KiB | plain, us | evict_last, us | ratio |\n" + "|---" * 4 + "|")
    for kib in (1, 8, 32, 256):
        case = Copy(shape=(256 * kib,))
        planner = planner_for(timer.executor, MANIFEST, case, timer.device)
        noise = quick_timing.Noise(timer.executor, case)
        with quick_timing.alone_on(timer.device):
            plain, last = (
                microseconds(timer, noise, planner.plan(x)) for x in planner.candidates()
            )
        print(f"| {kib} | {plain:.2f} | {last:.2f} | {last / plain:.3f} |")


if __name__ == "__main__":
    main()
