// A team holds a row in registers, HELD vectors a thread, so memory is read once and the variance
// is taken about the true mean. A row that starts off a vector boundary has its ends peeled: each
// of those elements goes to one thread, and all the rest moves as aligned vectors.
//
// A row too long for one team is cut into `parts`, and the kernel runs twice: to MEASURE each
// part's moments, then to APPLY those of the whole row.
#include "../common/lanes.h"
#include "sums.h"

#define EDGES ((MOST_EDGES + to_uint(TEAM) - 1u) / to_uint(TEAM))

// The gamma or beta of one of the row's vectors.
#ifdef ALIGNED
#define BESIDE(tensor, vector) LOAD16(tensor, vector)
#else
// Three 8-byte loads leave less to shift than two vectors would.
FUNCTION Words4 joined(Words2 a, Words2 b, Words2 c, uint lanes) {
    return shifted(words4(a.x, a.y, b.x, b.y), words4(c.x, c.y, 0u, 0u), lanes % (LANES / 2u));
}
#define HALF(tensor, vector, n) LOAD8(tensor, 2u * (vector) + row.head / (LANES / 2u) + n)
#define BESIDE(tensor, vector) \
    joined(HALF(tensor, vector, 0u), HALF(tensor, vector, 1u), HALF(tensor, vector, 2u), row.head)
#endif

#if defined(MEASURE)
#define MOMENTS OUTPUT(6, moments, f32)
#elif defined(APPLY)
#define MOMENTS INPUT(6, moments, f32)
#else
#define MOMENTS
#endif

KERNEL(layernorm_rows,
       INPUT(0, x, DTYPE) INPUT(1, r, DTYPE) INPUT(2, gamma, DTYPE) INPUT(3, beta, DTYPE)
       OUTPUT(4, y, DTYPE) OUTPUT(5, sum, DTYPE) MOMENTS,
       VALUE(uint, rows) AND VALUE(uint, cols) AND VALUE(uint, parts) AND VALUE(uint, rms) AND
       VALUE(uint, affine) AND VALUE(float, eps)) {
    TEAM_MEMORY
#if defined(MEASURE) || defined(APPLY)
    Index index = TEAM_ID / parts, part = TEAM_ID % parts;
#else
    Index index = TEAM_ID, part = 0u;
#endif
    // A team past the last row stays for the barriers, with an empty row.
    bool is_idle = index >= rows;
    Row row = cut_row(index * cols, to_index(is_idle ? 0u : cols));
    uint edges = part == 0u ? row.edges : 0u;
    Index before = part * to_uint(TEAM * HELD);
#ifdef ALIGNED
    uint skew = 0u;
#else
    // The vectors are dealt out in a ring, turned so that each wave's share starts a cache line.
    uint skew = to_uint(row.first) % to_uint(TEAM < 8 ? TEAM : 8);
#endif
#define VECTOR(k) \
    (before + (MEMBER - skew + ((k) == 0u && MEMBER < skew ? to_uint(HELD) : (k)) * to_uint(TEAM)))
#define EDGE(k) (MEMBER + (k) * to_uint(TEAM))

    // All loads are issued before the first is used.
    Words4 loaded[HELD];
    EACH(k, HELD) loaded[k] = VECTOR(k) < row.vectors ? LOAD16(x, row.first + VECTOR(k)) : NO_WORDS;
#ifdef RESIDUAL
    Words4 addend[HELD];
    EACH(k, HELD) addend[k] = VECTOR(k) < row.vectors ? LOAD16(r, row.first + VECTOR(k)) : NO_WORDS;
#endif
    float ends[EDGES], end_gains[EDGES], end_shifts[EDGES];
    EACH(k, EDGES) {
        ends[k] = 0.0f, end_gains[k] = 1.0f, end_shifts[k] = 0.0f;
        if (EDGE(k) < edges) {
            Index column = edge_column(row, EDGE(k)), at = row.start + column;
            ends[k] = LOAD_ONE(x, at);
            if (affine != 0u) end_gains[k] = LOAD_ONE(gamma, column), end_shifts[k] = LOAD_ONE(beta, column);
#ifdef RESIDUAL
            ends[k] += LOAD_ONE(r, at);
#ifndef MEASURE
            STORE_ONE(sum, at, ends[k]);
#endif
#endif
        }
    }
    Lanes held[HELD];
    EACH(k, HELD) {
        held[k] = unpack(loaded[k]);
#ifdef RESIDUAL
        held[k] = added(held[k], unpack(addend[k]));
#ifndef MEASURE
        if (VECTOR(k) < row.vectors) STORE16(sum, row.first + VECTOR(k), pack(held[k]));
#endif
#endif
    }

    float total = 0.0f, mean = 0.0f, squares = 0.0f, count = to_float(cols);
#ifdef APPLY
    // Each part left its mean, its squared deviations from that, and its count.
    uint stored = is_idle ? 0u : parts;
    for (uint other = MEMBER; other < stored; other += to_uint(TEAM)) {
        Words4 known = LOAD16(moments, index * parts + other);
        total += as_float(known.x) * as_float(known.z);
    }
    mean = TEAM_MERGE(total, 0u) / count;
    for (uint other = MEMBER; other < stored; other += to_uint(TEAM)) {
        Words4 known = LOAD16(moments, index * parts + other);
        float offset = as_float(known.x) - mean;
        squares += as_float(known.y) + as_float(known.z) * offset * offset;
    }
#else
#ifdef MEASURE
    count = to_float(min(row.vectors - min(before, row.vectors), to_index(TEAM * HELD)) * LANES + edges);
#endif
    if (rms == 0u) {
        EACH(k, HELD) EACH(lane, LANES) total += held[k].at[lane];
        EACH(k, EDGES) total += ends[k];
        mean = TEAM_MERGE(total, 0u) / fmax(count, 1.0f);
    }
    EACH(k, HELD) {
        float within = 0.0f;
        EACH(lane, LANES) within += (held[k].at[lane] - mean) * (held[k].at[lane] - mean);
        if (VECTOR(k) < row.vectors) squares += within;
    }
    EACH(k, EDGES) if (EDGE(k) < edges) squares += (ends[k] - mean) * (ends[k] - mean);
#endif
    squares = TEAM_MERGE(squares, 1u);

#ifdef MEASURE
    if (MEMBER == 0u && !is_idle)
        STORE16(moments, TEAM_ID, words4(as_uint(mean), as_uint(squares), as_uint(count), 0u));
#else
    float scale = inverse_sqrt(squares / count + eps);
    EACH(k, HELD) if (VECTOR(k) < row.vectors) {
        Lanes result;
        EACH(lane, LANES) result.at[lane] = (held[k].at[lane] - mean) * scale;
        if (affine != 0u) {
            Lanes gain = unpack(BESIDE(gamma, VECTOR(k))), shift = unpack(BESIDE(beta, VECTOR(k)));
            EACH(lane, LANES) result.at[lane] = result.at[lane] * gain.at[lane] + shift.at[lane];
        }
        STORE16(y, row.first + VECTOR(k), pack(result));
    }
    EACH(k, EDGES) if (EDGE(k) < edges) {
        float result = (ends[k] - mean) * scale * end_gains[k] + end_shifts[k];
        STORE_ONE(y, row.start + edge_column(row, EDGE(k)), result);
    }
#endif
}
