"""The real HIP back end, over a stand-in for CuPy that runs kernels on the host."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from opgauge.runners.worker import Worker
from tests.support.system import require


@contextmanager
def shim_worker(wave):
    require("g++")
    paths = [str(Path(__file__).with_name("hip_shim")), os.environ.get("PYTHONPATH")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
        patch.setenv("HIP_SHIM_WAVE", str(wave))
        worker = Worker(backends=["hip"])
        (device,) = worker.devices()
    try:
        yield worker, device
    finally:
        worker.close()
