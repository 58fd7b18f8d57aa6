"""Softmax, launched by pyopencl."""

from functools import cache
from pathlib import Path

import pyopencl as cl


@cache
def build(context, group):
    source = Path(__file__).with_name("softmax.cl").read_text()
    return cl.Program(context, source).build([f"-DL={group}"]).softmax


def softmax(queue, x, y, rows, cols, group):
    build(queue.context, group)(queue, (group, rows), (group, 1), x, y, cols)
