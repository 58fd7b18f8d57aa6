"""Which devices share a processor, where drivers say little about where they are."""

import pytest

from opgauge.kernel.device_limits import Limits
from opgauge.runners.backends import base

LIMITS = Limits(
    **dict.fromkeys(("max_local_dims", "max_groups"), (1, 1, 1)),
    **dict.fromkeys(("max_local_size", "local_memory", "max_buffer", "memory"), 1),
    **dict.fromkeys(("subgroup_size", "compute_units", "cache_bytes"), 0),
)


def gpu(backend, name, place, pci_address=None):
    facts = {"vendor": "arm", "kind": "gpu", "driver": "", "limits": LIMITS}
    return base.describe(
        place=place, pci_address=pci_address, backend=backend, runtime=backend, name=name, **facts
    )


def test_back_ends_take_turns_on_a_gpu_without_an_address():
    first, second = gpu("opencl", "Mali-G78 r1p1", 0), gpu("vulkan", "Mali-G78", "uuid")
    assert first.processor == second.processor != "cpu"
    assert first.id != second.id


def test_the_parts_of_a_split_gpu_are_devices_of_one_processor():
    address = base.pci_address(0, 3, 0)
    whole, part = (gpu("vulkan", "A", base.with_function("place", n), address) for n in (0, 1))
    assert whole.id == gpu("vulkan", "A", "place", address).id != part.id
    assert whole.processor == part.processor


@pytest.mark.parametrize(
    ("vendor", "processor"), [("intel", "pci-0000:00:02"), ("amd", "gpu"), ("arm", "gpu")]
)
def test_a_vendors_only_gpu_on_the_bus_lends_its_address(tmp_path, vendor, processor):
    for name, kind, maker in (
        ("0000:00:02.0", "0x030000", "0x8086"),
        ("0000:00:1f.3", "0x040300", "0x8086"),
        ("0000:03:00.0", "0x030000", "0x1002"),
        ("0000:04:00.0", "0x120000", "0x1002"),
    ):
        (tmp_path / name).mkdir()
        (tmp_path / name / "class").write_text(f"{kind}\n")
        (tmp_path / name / "vendor").write_text(f"{maker}\n")
    assert base.gpu_without_address(vendor, tmp_path) == processor
