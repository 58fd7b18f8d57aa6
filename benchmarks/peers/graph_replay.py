"""A second opinion on a HIP timing. It shares only the plan with opgauge's own timer: CuPy loads
and launches the kernel, a CUDA graph replays it, and the host's clock times that."""

import math
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cupy
import numpy as np

from opgauge.kernel.planner import Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.kernels import builtin_kernel
from opgauge.runners import backends
from opgauge.runners.backends.base import c_source
from opgauge.runners.executor import cache
from opgauge.wire.timing import Choice

SAMPLE_SECONDS = 0.02
SCALARS = {"u32": np.uint32, "u64": np.uint64, "i32": np.int32, "f32": np.float32}


def replayed_us(result, rotation_bytes):
    manifest = builtin_kernel(result.case, "hip")
    planner = Planner(manifest, result.case, result.device)
    plan = planner.plan(planner.find(Choice(variant=result.variant, config=result.config)))
    kernels = _compile(manifest, plan)
    copies = math.ceil(rotation_bytes / result.timing.bytes)
    first = _tensors(result.case) | {
        each.name: cupy.zeros(each.nbytes, np.uint8) for each in plan.scratch
    }
    turns = [{name: array.copy() for name, array in first.items()} for _ in range(copies)]
    runs = copies * math.ceil(64 / copies)
    cupy.cuda.Device().synchronize()

    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for run in range(runs):
            for kernel, step in zip(kernels, plan.steps, strict=True):
                values = [_value(argument, turns[run % copies]) for argument in step.arguments]
                kernel(step.grid.groups(step.grid.local), step.grid.local, tuple(values))
        graph = stream.end_capture()
        replays = math.ceil(SAMPLE_SECONDS / (runs * result.timing.median_us * 1e-6))
        spans = []
        for _ in range(6):
            started = time.perf_counter()
            for _ in range(replays):
                graph.launch(stream)
            stream.synchronize()
            spans.append(time.perf_counter() - started)
    return statistics.median(spans[1:]) * 1e6 / replays / runs


def _compile(manifest, plan):
    headers = Path(backends.__file__).with_name("hip_headers")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "sources")
        cache.write_sources(folder, lambda: source_tree(manifest))
        kernels = []
        for program in (step.program for step in plan.steps):
            options = (f"-I{(folder / program.source).parent}", f"-I{headers}")
            module = cupy.RawModule(code=c_source(folder, program), options=options)
            kernels.append(module.get_function(program.entry))
        return kernels


def _tensors(case):
    noise = np.random.default_rng(0).standard_normal(100_003)
    return {
        name: cupy.asarray(np.resize(noise.astype(spec.numpy_type), spec.size).view(np.uint8))
        for name, spec in case.tensor_specs().items()
    }


def _value(argument, tensors):
    if argument.kind == "buffer":
        return tensors[argument.name]
    return np.frombuffer(argument.data, SCALARS[argument.type])[0]
