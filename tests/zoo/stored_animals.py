"""Kernels that share buffers, take views or pack their tensors, and the faults of those ways."""

from tests.zoo.animals import Animal

IN_PLACE = {"may_alias": "in_place"}
ANY_PADDING = {'padding = ["x"]': 'padding = ["x", "y"]'}
UNMASKED = {"is_row && c < cols ?": "c < cols ?"}

CORRECT = [
    *(Animal(name, name, {}) for name in ("aliasing_norm", "view_norm")),
    Animal("in_place_norm", "aliasing_norm", IN_PLACE),
    Animal("packed_norm with any padding", "packed_norm", UNMASKED | ANY_PADDING),
]

# fmt: off
BUGS = [
    Animal(f"{base}: {name}", base, edits, kind)
    for base, name, kind, edits in [
        ("aliasing_norm", "tail overlaps the last vector", "mismatch",
         {"for (; c < cols; c++)": "for (c = max(cols - 4, 0); c < cols; c++)"}),
        ("aliasing_norm", "output cleared first", "mismatch",
         {"float squares = 0;": "float squares = y[0] = 0;"}),
        ("aliasing_norm", "no row check, in place", "out_of_bounds",
         IN_PLACE | {"row >= rows": "row > rows"}),
        ("view_norm", "offset forgotten", "out_of_bounds", {"= x_start +": "="}),
        ("view_norm", "start rounded down to a vector", "out_of_bounds",
         {"= x_start +": "= (x_start & ~3u) +"}),
        ("view_norm", "offset kept in 16 bits", "out_of_bounds",
         {"= x_start +": "= (x_start & 0xFFFFu) +"}),
        ("view_norm", "planes taken as adjacent", "out_of_bounds",
         {"plane * x_plane + line * x_row": "row * x_row"}),
        ("view_norm", "last stride taken as 1 in one pass", "out_of_bounds",
         {"scale * x[from + c * x_col]": "scale * x[from + c]"}),
        ("view_norm", "stores run on to the pitch", "out_of_bounds",
         {"c < cols; ++c": "c < y_row; ++c"}),
        ("packed_norm", "padding lanes not cleared", "mismatch", UNMASKED),
        ("packed_norm", "padded columns left out", "unwritten", {"c < pitch": "c < cols"}),
        ("packed_norm", "padded columns summed", "nonfinite",
         {"c < cols; c++) squares": "c < pitch; c++) squares"}),
        ("packed_norm", "lanes in the other order", "nonfinite", {"* scale :": "* scale.wzyx :"}),
    ]
]
# fmt: on
