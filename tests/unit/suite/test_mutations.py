"""The mutants by which benchmarks/mutants.py measures the suite."""

from benchmarks.mutants import KERNELS, family
from benchmarks.mutations import mutations

SOURCE = """#include "a - b.h"
float unused(float v) {
    return v + 1;
}
void main() {
    for (int c = t; c < n; c++) y[c] = 0.5; // a + b
    barrier();
}"""


def test_each_mutant_has_one_change_in_code_that_runs():
    assert {(each.kind, each.after.strip().partition(" //")[0]) for each in mutations(SOURCE)} == {
        ("operator", "for (int c = t; c <= n; c++) y[c] = 0.5;"),
        ("operator", "for (int c = t; c > n; c++) y[c] = 0.5;"),
        ("constant", "for (int c = t; c < n; c++) y[c] = 0.5005;"),
        ("loop limit", "for (int c = t; c < n - 1; c++) y[c] = 0.5;"),
        ("loop limit", "for (int c = t + 1; c < n; c++) y[c] = 0.5;"),
        ("loop limit", "for (int c = t; c < n; c += 2) y[c] = 0.5;"),
        ("index", "for (int c = t; c < n; c++) y[c + 1] = 0.5;"),
        ("index", "for (int c = t; c < n; c++) y[c - 1] = 0.5;"),
        ("barrier", ";"),
    }


def test_the_zoo_gives_over_500_different_kernels():
    mutants = [each for name in KERNELS for each in family(name)[1]]
    assert len({each.kernel.hash for each in mutants}) == len({x.name for x in mutants}) > 500
