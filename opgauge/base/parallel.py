"""Threads for NumPy's work, which runs outside the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Value = TypeVar("Value")

# Past this, threads mostly wait for the GIL between NumPy's calls, and each holds a tile's scratch.
THREADS = min(os.cpu_count() or 1, 12)
_NAME = "opgauge-check"
_POOL = ThreadPoolExecutor(THREADS, _NAME)
# Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise it hands each
# tile's scratch back to the kernel, and a third of a check's time goes to page faults. It goes
# by no block of 32 MiB or more.
np.empty(31 << 20, np.uint8)


def spread(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`work` on each item, in order. NaN and overflow are data here, so NumPy does not warn."""
    pending = list(items)
    # A thread of the pool that waited for the pool could wait for ever.
    is_inside = threading.current_thread().name.startswith(_NAME)
    run = map if len(pending) < 2 or is_inside else _POOL.map
    return list(run(partial(_quietly, work), pending))


def on_one_thread(work: Callable[[], Value]) -> Value:
    """Also where it calls `spread`."""
    return _POOL.submit(_quietly, call, work).result()


def _quietly(work: Callable[[Item], Value], item: Item) -> Value:
    with np.errstate(all="ignore"):
        return work(item)
