"""Kernel Tuner's own search over a manifest's candidates, each checked against NumPy's argmax."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from opgauge.kernel.planner import Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.runners.executor import cache
from opgauge.wire.timing import Choice


def search(kernel, case, device):
    """Gives the winner, how many were tried, and the seconds."""
    os.environ.update(device.environment)
    import pyopencl
    from kernel_tuner import tune_kernel

    from opgauge.runners.backends.pocl import correct_target_cpu

    planner = Planner(kernel, case, device)
    (variant,) = kernel.variant
    allowed = {tuple(candidate.config.values()) for candidate in planner.candidates()}
    (step,) = planner.plan(planner.default()).steps
    tuned = {"LOCAL_SIZE", *variant.tune}
    fixed = "".join(f"#define {k} {v}\n" for k, v in step.program.defines if k not in tuned)
    platform, index = next(
        (platform, index)
        for platform, driver in enumerate(pyopencl.get_platforms())
        for index, each in enumerate(driver.get_devices())
        if each.name.strip() == device.name
    )
    correct_target_cpu(pyopencl.get_platforms()[platform].get_devices()[index])
    with TemporaryDirectory() as scratch:
        source = Path(scratch, "sources", step.program.source)
        cache.write_sources(Path(scratch, "sources"), lambda: source_tree(kernel))
        source.write_text(f"{fixed}#define LOCAL_SIZE LOCAL\n{source.read_text()}")
        started = time.monotonic()
        x = np.random.default_rng(0).standard_normal(case.shape, np.float32)
        scalars = [np.frombuffer(argument.data, np.uint32)[0] for argument in step.arguments[2:]]
        results, _ = tune_kernel(
            step.program.entry,
            str(source),
            lambda config: len(x) * config["TEAM"],
            [x, np.zeros(len(x), np.int32), *scalars],
            variant.tune,
            restrictions=[f"({', '.join(variant.tune)}) in {sorted(allowed)}"],
            answer=[None, x.argmax(-1).astype(np.int32), *[None] * len(scalars)],
            block_size_names=["LOCAL"],
            compiler_options=[f"-I{source.parent}"],
            lang="OpenCL",
            platform=platform,
            device=index,
            quiet=True,
        )
    best = min(results, key=lambda result: result["time"])
    config = {name: int(best[name]) for name in variant.tune}
    return Choice(variant=variant.name, config=config), len(results), time.monotonic() - started
