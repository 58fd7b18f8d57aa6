"""How a job names its devices."""

from opgauge.wire.device import DeviceSelector
from tests.support.services import fake_device


def test_a_name_copied_from_a_web_page_matches():
    selector = DeviceSelector(name="rtx\N{NO-BREAK SPACE}4090 ")
    assert selector.matches(fake_device(name="GeForce RTX 4090"))
    assert not selector.matches(fake_device(name="GeForce RTX 4080"))
