"""One pool of threads for NumPy's work, which runs outside the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Value = TypeVar("Value")

# Past this, threads mostly wait for the GIL between NumPy's calls, and each holds a tile's scratch.
_POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 12), "opgauge-check")
# Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise it hands each
# tile's scratch back to the kernel, and a third of a check's time goes to page faults.
np.empty(16 << 20, np.uint8)


def spread(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`work` on each item, in order. NaN and overflow are data here, so NumPy does not warn."""
    pending = list(items)
    run = map if len(pending) < 2 else _POOL.map
    return list(run(partial(_quietly, work), pending))


def _quietly(work: Callable[[Item], Value], item: Item) -> Value:
    with np.errstate(all="ignore"):
        return work(item)
