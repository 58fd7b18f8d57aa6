"""Memory orders and views, against NumPy's own reshaping and strides."""

import itertools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opgauge.check.host_buffer import HostBuffer
from opgauge.tensor.layout import ORDERS, Order
from opgauge.tensor.spec import TensorSpec
from opgauge.tensor.view import View


def counting(shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def memory_of(layout, shape):
    buffer = HostBuffer("x", TensorSpec(shape, "f32", "input", layout), 0, counting(shape))
    assert np.array_equal(buffer.values, counting(shape))
    assert sum(part.size for part in buffer.padding) == buffer.stored.size - buffer.values.size
    return np.ascontiguousarray(buffer.stored)


@pytest.mark.parametrize(
    ("order", "place"),
    [
        (ORDERS["nc4hw4"], lambda n, c, h, w: (c // 4, n, h * 3 + w, c % 4)),
        (Order("n c h w", "n h c/4 w c%4"), lambda n, c, h, w: (n, h, c // 4, w, c % 4)),
        (Order("*rows w", "rows // 4, w, rows % 4"), lambda n, c, h, w: (
            (row := (n * 11 + c) * 5 + h) // 4, w, row % 4)),
        (Order("n c *a", "c%2 c/8 a c%8/2 n"), lambda n, c, h, w: (
            c % 2, c // 8, h * 3 + w, c % 8 // 2, n)),
        (Order("n c h w d", "d w/1 h w%1 c n"), lambda n, c, h, w: (0, w, h, 0, c, n)),
    ],
)  # fmt: skip
def test_an_order_puts_each_element_where_it_says(order, place):
    shape = (2, 11, 5, 3)
    memory, values = memory_of(order.layout(shape), shape), counting(shape)
    assert all(memory[place(*at)] == values[at] for at in itertools.product(*map(range, shape)))
    assert np.count_nonzero(memory) == values.size


def test_an_axis_is_padded_to_a_multiple():
    layout = Order("c *area", "c/4 area c%4").layout((6, 3, 3), multiples={"area": 4})
    assert (layout.stored_shape, layout.strides) == ((2, 12, 4), (48, 4))


@pytest.mark.parametrize(
    ("axes", "stored", "message"),
    [
        ("h w", "h", "w must be in both"),
        ("h h", "h", "each name once"),
        ("*h *w", "h w", "one star"),
        ("h w", "h+1 w", "no part of an axis"),
        ("h w", "h/4 w", "each index one place"),
        ("h w", "h/4 w h%8", "each index one place"),
        ("h w", "h w h", "each index one place"),
        ("h w", "h/6 h%6/4 h%4 w", "each index one place"),
    ],
)
def test_texts_that_are_no_order_are_refused(axes, stored, message):
    with pytest.raises(ValueError, match=message):
        Order(axes, stored).layout((8, 8))


def test_a_views_strides_find_its_elements():
    chance = random.Random(0)
    for _ in range(200):
        shape = tuple(chance.randint(1, 4) for _ in range(chance.randint(1, 4)))
        gaps = {name: chance.randint(0, 3) for name in ("row_gap", "plane_gap")}
        order = chance.sample(range(len(shape)), len(shape))
        layout = View(step=chance.randint(1, 2), order=order, **gaps).layout(shape)
        strides = [4 * stride for stride in layout.strides[: len(shape)]]
        assert np.array_equal(as_strided(memory_of(layout, shape), shape, strides), counting(shape))
