import pytest

from opgauge.cli import connect
from opgauge.service.settings import Settings
from tests.support.services import FakeRunner, fake_device, listening, service_with


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGAUGE_DATA_DIR", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runner(monkeypatch):
    """Stands in for this host's devices."""
    fake = FakeRunner([fake_device(), fake_device("vk0", "vulkan", name="Other GPU", tags=["big"])])
    monkeypatch.setattr(connect, "local_worker", lambda backend: fake)
    return fake


@pytest.fixture
def server(runner, tmp_path):
    settings = Settings(data_dir=tmp_path / "lab")
    with service_with(settings, runner) as service, listening(service) as url:
        yield url
