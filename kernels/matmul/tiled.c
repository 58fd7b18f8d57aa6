// The portable baseline: a group computes one tile of y, in f32 and without tensor cores.
#include "../prelude/tiles.h"
#include "form.h"

KERNEL(matmul_tiled, TENSORS, SIZES AND VALUE(uint, transpose_a) AND VALUE(uint, transpose_b)) {
    TILE_MEMORY
    uint tiles_down = (m + TILE - 1u) / TILE, tiles_across = (n + TILE - 1u) / TILE;
    uint top = to_uint(GROUP_ID % tiles_down) * TILE, left = to_uint(GROUP_ID / tiles_down % tiles_across) * TILE;
    Index product = GROUP_ID / tiles_down / tiles_across;
    if (product >= batch) return;

    Index a_row = transpose_a != 0u ? 1u : k, a_term = transpose_a != 0u ? m : 1u;
    Index b_column = transpose_b != 0u ? k : 1u, b_term = transpose_b != 0u ? 1u : n;
    Index a_start = product * m * k + top * a_row, b_start = product / group * n * k + left * b_column;
#define A(row, term) ELEMENT(A_TYPE, a, a_start + row * a_row + term * a_term)
#define B(column, term) ELEMENT(B_TYPE, b, b_start + column * b_column + term * b_term)

    float sums[HELD][HELD];
    EACH_SUM(i, j) sums[i][j] = 0.0f;
    MULTIPLY(sums, k, A, m - top, transpose_a == 0u, B, n - left, transpose_b != 0u)
    EACH_SUM(i, j) if (ROW(i) < m - top && COLUMN(j) < n - left)
        FINISH(product * m + top + ROW(i), left + COLUMN(j), sums[i][j]);
}
