import pytest

from opgauge.service.settings import Settings
from tests.support.rabbitmq import RabbitMQ, require_rabbitmq
from tests.system.lab.lab import Lab


@pytest.fixture(scope="session")
def rabbitmq():
    require_rabbitmq()
    with RabbitMQ() as broker:
        yield broker


@pytest.fixture
def lab(postgres, rabbitmq, tmp_path):
    with Lab(Settings(database=postgres.new_database(), broker=rabbitmq.url), tmp_path) as lab:
        yield lab
        # pytest shows these if the test fails.
        for worker in lab.workers:
            print(worker.output())
