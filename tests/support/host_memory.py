"""Device memory in NumPy, so that a test can play the kernel."""

import math
from functools import partial

import numpy as np

from opgauge.check import CaseCheck
from opgauge.kernel.promises import IEEE, promises_of

VULKAN = promises_of("vulkan", ["preserves_nonfinite"])


class HostMemory:
    def __init__(self, case, guard=256):
        self.guard = guard
        self.specs = case.tensor_specs()
        self.buffers = {
            name: np.zeros(-(-(spec.nbytes + 2 * guard) // 4) * 4, np.uint8)
            for name, spec in self.specs.items()
        }

    def write(self, tensor, offset, data):
        self.buffers[tensor][self.guard + offset :][: data.size] = data

    def read(self, tensor, offset, nbytes):
        return self.buffers[tensor][self.guard + offset :][:nbytes]

    def fill(self, tensor, word):
        self.buffers[tensor].view(np.uint32)[:] = word

    def copy(self, source, target):
        self.buffers[target] = self.buffers[source].copy()

    def __getitem__(self, tensor):
        """The tensor in memory order, writable."""
        spec = self.specs[tensor]
        return self.elements(tensor, 0, spec.nbytes // spec.numpy_type.itemsize).reshape(
            spec.stored_shape
        )

    def __contains__(self, tensor):
        return tensor in self.specs

    def elements(self, tensor, start, stop):
        """As a pointer would give them, in bounds or not."""
        numpy_type = self.specs[tensor].numpy_type
        first = self.guard // numpy_type.itemsize
        return self.buffers[tensor].view(numpy_type)[first + start : first + stop]


def no_blobs(blob_id):
    raise KeyError(blob_id)


def examine(case, kernel, read_blob=no_blobs, promises=IEEE, **options):
    """The findings on `kernel(memory)`."""
    memory, case_check = HostMemory(case), CaseCheck(case, read_blob)
    case_check.hold_to(promises)
    case_check.load(memory)
    with np.errstate(all="ignore"):
        return case_check.examine(memory, lambda: kernel(memory), **options)


def output_size(case, kernel):
    memory, case_check = HostMemory(case), CaseCheck(case, no_blobs)
    case_check.load(memory)
    with np.errstate(all="ignore"):
        return case_check.output_size(memory, lambda: kernel(memory))


def uncaught(cases, bugs):
    """The names of those `bugs`, each a `kernel(case, memory)`, that pass every case."""
    left = dict(bugs)
    for case in sorted(cases, key=lambda case: math.prod(case.shape)):
        if not left:
            break
        memory, case_check = HostMemory(case), CaseCheck(case, no_blobs)
        case_check.load(memory)
        for name, kernel in list(left.items()):
            with np.errstate(all="ignore"):
                if case_check.examine(memory, partial(kernel, case, memory), runs=1).problems:
                    del left[name]
    return list(left)
