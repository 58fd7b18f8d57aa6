// The portable baseline, in f32 and without tensor cores. A group takes a tile of the queries that share
// a key head, and SLICES tiles of their outputs. It walks over the keys a tile at a time, with an online
// softmax: whenever a row's largest score grows, what the row has summed so far shrinks to match.
#include "../prelude/tiles.h"
#include "../prelude/functions.h"
#include "softmax.h"

#define ROW_MEMORY SHARED float weights[SIDE * HELD][SIDE * HELD + 1]; SHARED float parts[SIDE * HELD][SIDE + 1];
#ifdef VULKAN
ROW_MEMORY
#endif

KERNEL(attention_tiled,
       INPUT(0, q, Q_TYPE) INPUT(1, k, K_TYPE) INPUT(2, v, V_TYPE) INPUT(3, mask, MASK_TYPE) OUTPUT(4, y, Y_TYPE),
       VALUE(uint, key_heads) AND VALUE(uint, group) AND VALUE(uint, queries) AND VALUE(uint, keys) AND
       VALUE(uint, dim) AND VALUE(uint, v_dim) AND VALUE(uint, past) AND VALUE(uint, window) AND
       VALUE(uint, heads_a_mask) AND VALUE(float, scale) AND VALUE(float, softcap)) {
    TILE_MEMORY
#ifndef VULKAN
    ROW_MEMORY
#endif
    uint rows = group * queries, tiles_down = (rows + TILE - 1u) / TILE;
    uint width = to_uint(SLICES) * TILE, tiles_across = (v_dim + width - 1u) / width;
    uint left = to_uint(GROUP_ID % tiles_across) * width, top = to_uint(GROUP_ID / tiles_across % tiles_down) * TILE;
    Index key_head = GROUP_ID / tiles_across / tiles_down, first_row = key_head * rows + top;
    if (key_head >= key_heads) return;

    // A query sees the `window` keys up to `query + past`. Keys that none of the tile sees are skipped.
    uint count = min(rows - top, TILE), earliest = top % queries, latest = earliest + count - 1u;
    if (latest >= queries) earliest = 0u, latest = queries - 1u;
    uint start = max(earliest + past + 1u, window) - window, stop = min(latest + past + 1u, keys);

    float sums[SLICES][HELD][HELD], largest[HELD], total[HELD];
    EACH(slice, SLICES) EACH_SUM(i, j) sums[slice][i][j] = 0.0f;
    EACH(i, HELD) largest[i] = -F32_INF, total[i] = 0.0f;
    for (uint first_key = start; first_key < stop; first_key += TILE) {
        uint taken = min(stop - first_key, TILE);
        Index key_row = key_head * keys + first_key;
#define Q(row, term) ELEMENT(Q_TYPE, q, (first_row + row) * dim + term)
#define K(key, term) ELEMENT(K_TYPE, k, (key_row + key) * dim + term)
        float scores[HELD][HELD];
        EACH_SUM(i, j) scores[i][j] = 0.0f;
        MULTIPLY(scores, dim, Q, count, true, K, taken, true)

        EACH(i, HELD) {
            uint query = (top + ROW(i)) % queries;
            Index head = key_head * group + (top + ROW(i)) / queries;
            float most = largest[i];
            EACH(j, HELD) {
                uint key = first_key + COLUMN(j);
                bool is_seen = ROW(i) < count && key < stop && query + past - key < window;
                float score = scores[i][j] * scale;
                if (softcap > 0.0f) score = softcap * tanh_f32(score / softcap);
                if (is_seen && heads_a_mask != 0u)
                    score += GET(MASK_TYPE, mask, (head / heads_a_mask * queries + query) * keys + key);
                scores[i][j] = is_seen ? score : -F32_INF;
                most = fmax(most, scores[i][j]);
            }
            parts[ROW(i)][ACROSS] = most;
        }
        BARRIER();
        EACH(i, HELD) {
            float most = largest[i];
            EACH(other, SIDE) most = fmax(most, parts[ROW(i)][other]);
            float shrink = weight_of(largest[i], most);
            largest[i] = most, total[i] *= shrink;
            EACH(j, HELD) {
                float weight = weight_of(scores[i][j], most);
                weights[ROW(i)][COLUMN(j)] = weight, total[i] += weight;
                EACH(slice, SLICES) sums[slice][i][j] *= shrink;
            }
        }
        BARRIER();

#define WEIGHT(row, key) weights[row][key]
#define V(column, key) ELEMENT(V_TYPE, v, (key_row + key) * v_dim + left + slice * TILE + column)
        EACH(slice, SLICES) {
            uint columns = v_dim - min(left + slice * TILE, v_dim);
            MULTIPLY(sums[slice], columns != 0u ? taken : 0u, WEIGHT, count, true, V, columns, false)
        }
    }

    EACH(i, HELD) parts[ROW(i)][ACROSS] = total[i];
    BARRIER();
    EACH(i, HELD) {
        float whole = 0.0f;
        EACH(other, SIDE) whole += parts[ROW(i)][other];
        float share = share_of(whole);
        EACH(slice, SLICES) EACH(j, HELD) {
            uint column = left + slice * TILE + COLUMN(j);
            if (ROW(i) < count && column < v_dim)
                PUT(Y_TYPE, y, (first_row + ROW(i)) * v_dim + column, sums[slice][i][j] * share);
        }
    }
}
