import ctypes
import os
import subprocess
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

WAVE = int(os.environ["HIP_SHIM_WAVE"])
PROPERTIES = {
    "name": f"host shim, wave {WAVE}".encode(),
    "gcnArchName": b"gfx000:xnack-",
    **dict.fromkeys(("pciDomainID", "pciBusID", "pciDeviceID"), 0),
    "maxThreadsPerBlock": 1024,
    "maxThreadsDim": (1024, 1024, 1024),
    "maxGridSize": (2**31 - 1, 65535, 65535),
    "sharedMemPerBlock": 64 << 10,
    "totalGlobalMem": 1 << 30,
    "warpSize": WAVE,
    "multiProcessorCount": 4,
    "l2CacheSize": 1 << 20,
}

libc = ctypes.CDLL(None)
libc.aligned_alloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]


class CompileException(Exception):
    pass


class Graph(list):
    """As on ROCm, it has no `upload`."""

    def launch(self, stream):
        for call in self:
            call()


class Stream:
    def __init__(self, non_blocking):
        self.ptr = self
        self.capturing = None

    def __enter__(self):
        Stream.current = self

    def __exit__(self, *_):
        Stream.current = None

    def launch_host_func(self, callback, argument):
        if self.capturing is None:
            callback(argument)
        else:
            self.capturing.append(lambda: callback(argument))

    def begin_capture(self, mode=None):
        self.capturing = Graph()

    def end_capture(self):
        graph, self.capturing = self.capturing, None
        return graph

    def synchronize(self):
        if self.capturing is not None:
            raise RuntimeError("operation not permitted when stream is capturing")


class Event:
    def record(self, stream):
        self.at = time.perf_counter()


def UnownedMemory(ptr, size, owner, device_id):
    return SimpleNamespace(ptr=ptr, size=size)


def MemoryPointer(mem, offset):
    return SimpleNamespace(mem=mem, offset=offset)


def MemoryPool(allocator):
    return SimpleNamespace(malloc=allocator)


using_allocator = nullcontext


def get_current_stream():
    return Stream.current


def get_rocm_path():
    return None


def get_elapsed_time(start, end):
    return (end.at - start.at) * 1e3


def compile_with_gcc(source, options, name_expressions, log_stream, cache_in_memory):
    (entry,) = name_expressions
    command = ["g++", "-x", "c++", "-", "-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique"]
    # A misaligned vector access works on the host, and faults on a GPU.
    command += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    command += [f"-DSHIM_WAVE={WAVE}", "-include", Path(__file__).with_name("device.h"), *options]
    with tempfile.NamedTemporaryFile() as binary:
        done = subprocess.run(
            [*command, "-o", binary.name],
            input=f"{source}\nSHIM_LAUNCHER({entry})\n",
            capture_output=True,
            text=True,
        )
        if done.returncode:
            Path(binary.name).touch()
            raise CompileException(done.stderr)
        if log_stream:
            log_stream.write(done.stderr)
        return Path(binary.name).read_bytes(), {entry: "shim_launch"}


def load(binary):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(binary)
        return ctypes.CDLL(file.name)


def launch(function, *geometry_and_rest):
    *geometry, _shared, stream, pointers, _extra = geometry_and_rest
    sizes = (ctypes.c_uint * 6)(*geometry)
    stream.launch_host_func(lambda _: function(sizes, ctypes.c_void_p(pointers)), None)


def copy(target, source, nbytes, *_):
    ctypes.memmove(target, source, nbytes)


compiler = SimpleNamespace(CompileException=CompileException, compile_using_nvrtc=compile_with_gcc)
driver = SimpleNamespace(
    moduleLoadData=load,
    moduleUnload=lambda module: None,
    moduleGetFunction=getattr,
    moduleGetGlobal=lambda module, name: ctypes.addressof(ctypes.c_uint.in_dll(module, name)),
    funcGetAttribute=lambda attribute, function: 1024 * (attribute == 0),
    launchKernel=launch,
)
runtime = SimpleNamespace(
    is_hip=True,
    CUDARuntimeError=MemoryError,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda ordinal: PROPERTIES,
    deviceGetPCIBusId=lambda ordinal: "0000:00:00.0",
    driverGetVersion=lambda: 0,
    setDevice=lambda ordinal: None,
    deviceSynchronize=lambda: None,
    malloc=lambda nbytes: libc.aligned_alloc(256, nbytes + -nbytes % 256),
    hostAlloc=lambda nbytes, flags: libc.aligned_alloc(nbytes, nbytes),
    hostRegister=lambda address, nbytes, flags: None,
    free=libc.free,
    memcpy=copy,
    memcpyAsync=copy,
    **dict.fromkeys(("memcpyHostToDevice", "memcpyDeviceToHost", "memcpyDeviceToDevice")),
)
