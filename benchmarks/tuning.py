"""`fast` beside the exhaustive search, Kernel Tuner and MNN's heuristic, on one OpenCL kernel.

    pip install kernel_tuner
    python -m benchmarks.tuning --kind gpu

Each search starts with empty compiler caches. Their choices are then timed in turns.
"""

import argparse
import os
from contextlib import closing, contextmanager
from multiprocessing import get_context
from tempfile import TemporaryDirectory

from benchmarks.peers import brute_force
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.timing.bench import Bench
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.ceiling import Ceilings
from opgauge.runners.worker import Worker
from opgauge.wire.timing import Choice
from tests.device.kernels.paths import as_on_a_gpu
from tests.support.devices import find_device, run_cases

SHAPES = {"gpu": [4096, 8192], "cpu": [256, 8192]}
TIMEOUT_S = 60


@contextmanager
def cold_caches():
    with TemporaryDirectory() as folder:
        for name in ("OPGAUGE_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"):
            os.environ[name] = folder
        yield


def search(level, kernel, case, device):
    with cold_caches(), closing(Worker(backends=["opencl"])) as worker:
        worker.devices()
        (outcome,) = run_cases(worker, device, [case], kernel=kernel, tune=level)
    return outcome.tuning.best, len(outcome.tuning.landscape), outcome.seconds


def search_with_kernel_tuner(kernel, case, device):
    with cold_caches(), get_context("spawn").Pool(1) as pool:
        return pool.apply(brute_force.search, [kernel, case, device])


def mnn_choice(case, device):
    """One group a row, of the largest power of two up to the row's length."""
    size = 1 << min(case.shape[-1], device.limits.max_local_size, 1024).bit_length() - 1
    return Choice(variant="rows", config={"TEAM": size, "LOCAL": size, "DEPTH": 2})


def time_in_turns(choices, kernel, case, device):
    with cold_caches(), closing(Executor("opencl", RunnerSettings())) as executor:
        planner = planner_for(executor, kernel, case, device)
        loaded = LoadedCase(executor, case, lambda blob: b"", TIMEOUT_S, reuse=True)
        plans = [planner.plan(planner.find(choice)) for choice in choices]
        assert all(loaded.check(plan).verdict == "pass" for plan in plans)
        timer = Timer(executor, device, "cold", TIMEOUT_S)
        ceiling = Ceilings(timer).moving(loaded.nbytes)
        return [timing.median_us for timing in Bench().time(timer, loaded, plans, ceiling)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=SHAPES, default="gpu")
    kind = parser.parse_args().kind
    with closing(Worker(backends=["opencl"])) as worker:
        device = find_device(worker, "opencl", kind)
    case = parse_case({"op": "argmax", "shape": SHAPES[kind]})
    whole = as_on_a_gpu(builtin_kernel(case, "opencl"))
    variants = [variant for variant in whole.variant if variant.name == "rows"]
    subject = (whole.model_copy(update={"variant": variants}), case, device)
    rows = {
        "heavy": search("heavy", *subject),
        "fast": search("fast", *subject),
        "Kernel Tuner, brute force": search_with_kernel_tuner(*subject),
        "MNN's heuristic": (mnn_choice(case, device), 0, 0),
    }
    times = time_in_turns([choice for choice, _, _ in rows.values()], *subject)
    print(f"{case.title()} on {device.name}, {device.driver}\n")
    print("| search | tried | seconds | of heavy's | kernel us | over heavy's | work sizes |")
    print("|---" * 7 + "|")
    for (name, (choice, tried, seconds)), us in zip(rows.items(), times, strict=True):
        cost = f"{tried} | {seconds:.1f} | {seconds / rows['heavy'][2]:.2f}"
        print(f"| {name} | {cost} | {us:.1f} | {us / times[0]:.3f} | {choice.config} |")


if __name__ == "__main__":
    main()
