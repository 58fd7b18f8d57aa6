"""A process that works out cases' inputs and references for the worker that started it."""

import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from opgauge.base.parallel import on_one_thread
from opgauge.check.case_check import work_out
from opgauge.check.shared import Shared
from opgauge.kernel.promises import Promises
from opgauge.ops import parse_case


def _answer(case: dict[str, Any], promises: Promises) -> bytes:
    """None stands for an error, and for a reference that holds a function."""
    shared = Shared(is_kept=True)
    try:
        work_out(parse_case(case), 0, promises, shared)
        return pickle.dumps(shared, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return pickle.dumps(None)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError), os.fdopen(sys.stdout.fileno(), "wb") as replies:
        while True:
            replies.write(on_one_thread(partial(_answer, *pickle.load(sys.stdin.buffer))))
            replies.flush()
