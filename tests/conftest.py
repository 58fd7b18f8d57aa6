import gc
import os
from contextlib import closing

import pytest

from opgauge.runners.backends import intel_cpu
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.worker import Worker
from tests.support.devices import find_device
from tests.support.drivers import usual_vendors
from tests.support.hip import shim_worker
from tests.support.postgres import Postgres, require_postgres

LONGEST_FILES = {"test_builtins.py", "test_zoo.py"}


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests never touch the user's store, and never wait for the user's own workers."""
    root = tmp_path_factory.mktemp("opgauge")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("OPGAUGE_")]:
            if name != "OPGAUGE_CACHE_DIR":
                patch.delenv(name)
        patch.setenv("OPGAUGE_DATA_DIR", str(root / "data"))
        patch.setenv("OPGAUGE_LOCK_DIR", str(root / "locks"))
        # Or every run on "all devices" would also take Intel's. The fixture `intel` has it.
        if not os.environ.get("OCL_ICD_VENDORS"):
            patch.setenv("OCL_ICD_VENDORS", str(usual_vendors(root / "vendors")))
        yield


@pytest.fixture(scope="session")
def worker(private_folders):
    """Fails any Vulkan case about which the validation layer has something to say."""
    worker = Worker(settings=RunnerSettings(vulkan_validation=True))
    yield worker
    worker.close()


@pytest.fixture(scope="session")
def opencl(worker):
    return find_device(worker, "opencl", "cpu")


@pytest.fixture(scope="session")
def vulkan(worker):
    return find_device(worker, "vulkan", "cpu")


@pytest.fixture(
    scope="session",
    params=[
        "opencl-cpu",
        "vulkan-cpu",
        *(
            pytest.param(f"{name}-gpu", marks=pytest.mark.gpu)
            for name in ("opencl", "vulkan", "hip")
        ),
    ],
)
def device(request, worker):
    return find_device(worker, *request.param.split("-"))


@pytest.fixture(scope="session")
def hip_shim(private_folders):
    """A worker and its HIP device, which the host plays at wave size 64."""
    with shim_worker(64) as pair:
        yield pair


@pytest.fixture
def intel(worker, monkeypatch):
    """Another worker, and its OpenCL device with half arithmetic, subgroups and images."""
    if not intel_cpu.library():
        pytest.skip("the extra `intel` is not installed")
    # The shared worker looks for its devices first, or it would find this one too.
    worker.devices()
    monkeypatch.delenv("OCL_ICD_VENDORS")
    with closing(Worker(backends=["opencl"])) as other:
        yield other, next(d for d in other.devices() if d.driver.startswith("Intel(R) OpenCL "))


@pytest.fixture(scope="session")
def postgres():
    require_postgres()
    with Postgres() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and item.config.getoption("--skip-only-gpu") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may skip here: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    """A process takes whole files, so a long one that starts late would run on alone."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def pytest_configure():
    """As in the command. Or the collector would walk all that is imported again and again."""
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--skip-only-gpu", action="store_true", help="fail any other skipped test")
