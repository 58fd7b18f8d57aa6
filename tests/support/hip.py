"""The real HIP back end, over a stand-in for CuPy that runs kernels on the host."""

import os
from contextlib import closing, contextmanager
from pathlib import Path

from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.process import Wrapping
from opgauge.runners.worker import Worker
from tests.support.system import require


@contextmanager
def shim_worker(wave):
    require("g++")
    paths = [str(Path(__file__).with_name("hip_shim")), os.environ.get("PYTHONPATH")]
    shim = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HIP_SHIM_WAVE": str(wave)}

    class ShimWorker(Worker):
        def _executor(self, backend):
            return Executor(backend, self._settings, Wrapping(environment=shim))

    with closing(ShimWorker(backends=["hip"])) as worker:
        (device,) = worker.devices()
        yield worker, device
