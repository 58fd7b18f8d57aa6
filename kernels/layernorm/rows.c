// A team holds a row in registers, HELD vectors a thread, so memory is read once and the variance
// is taken about the true mean. A row that starts off a vector boundary has its ends peeled: each
// of those elements goes to one thread, and all the rest moves as aligned vectors.
//
// A row too long for one team is cut into `parts`, and the kernel runs twice: to MEASURE each
// part's moments, then to APPLY those of the whole row.
#include "../common/lanes.h"
#include "sums.h"
#include "affine.h"

#define EDGES ((MOST_EDGES + to_uint(TEAM) - 1u) / to_uint(TEAM))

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
    AFFINE_MEMORY
#if defined(MEASURE) || defined(APPLY)
    Index index = TEAM_ID / parts, part = TEAM_ID % parts;
#elif defined(STAGED) && !defined(ALIGNED)
    // A group takes rows LANES apart. They have the same head, so one shift of gamma serves all.
    Index turn = GROUP_ID / LANES * to_uint(LOCAL_SIZE / TEAM) + LOCAL_ID / to_uint(TEAM);
    Index index = turn * LANES + GROUP_ID % LANES, part = 0u;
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

#if defined(PREFETCH16) && !defined(STAGED) && !defined(MEASURE)
    // By one team only: requests for the same line queue up.
    if (index == 0u && affine != 0u)
        EACH(k, HELD) if (VECTOR(k) < row.vectors) { PREFETCH16(gamma, VECTOR(k)); PREFETCH16(beta, VECTOR(k)); }
#endif

    // All loads are issued before the first is used. Behind a branch they would wait for those before
    // it, so a thread with no edge, or nothing to stage, loads something that it does not need.
    float ends[EDGES], end_gains[EDGES], end_shifts[EDGES];
    EACH(k, EDGES) {
        bool is_edge = EDGE(k) < edges;
        Index column = is_edge ? edge_column(row, EDGE(k)) : 0u, at = is_edge ? row.start + column : 0u;
        float end = LOAD_ONE(x, at);
#ifdef RESIDUAL
        end += LOAD_ONE(r, at);
#endif
        ends[k] = is_edge ? end : 0.0f;
        end_gains[k] = LOAD_ONE(gamma, column), end_shifts[k] = LOAD_ONE(beta, column);
    }
    Words4 loaded[HELD];
    EACH(k, HELD) loaded[k] = VECTOR(k) < row.vectors ? LOAD16(x, row.first + VECTOR(k)) : NO_WORDS;
#ifdef RESIDUAL
    Words4 addend[HELD];
    EACH(k, HELD) addend[k] = VECTOR(k) < row.vectors ? LOAD16(r, row.first + VECTOR(k)) : NO_WORDS;
#endif
#ifdef STAGED
    uint brought = min(LOCAL_ID, to_uint(cut_row(0u, cols).vectors) - 1u);
    staged_gamma[LOCAL_ID] = LOAD_BESIDE(gamma, brought), staged_beta[LOCAL_ID] = LOAD_BESIDE(beta, brought);
#endif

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
#if defined(STAGED) && TEAM <= WAVE
    BARRIER();  // A larger team has passed one in its merge.
#endif
    float scale = inverse_sqrt(squares * fast_reciprocal(count) + eps);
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
        Index at = row.start + edge_column(row, EDGE(k));
        float result = (ends[k] - mean) * scale;
        STORE_ONE(y, at, affine != 0u ? result * end_gains[k] + end_shifts[k] : result);
#ifdef RESIDUAL
        STORE_ONE(sum, at, ends[k]);
#endif
    }
#endif
}
