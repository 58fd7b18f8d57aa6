// A team holds a row in registers, HELD vectors a thread, so memory is read once and the variance
// is taken about the true mean. A row that starts off a vector boundary has its ends peeled: each
// of those elements goes to one thread, and all the rest moves as aligned vectors.
//
// A row too long for one team is cut into `parts`, and the kernel runs twice: to MEASURE each
// part's moments, then to APPLY those of the whole row.
#include "../prelude/lanes.h"
#include "sums.h"
#include "affine.h"
#include "form.h"

#define EDGES ((MOST_EDGES + to_uint(TEAM) - 1u) / to_uint(TEAM))

#if defined(MEASURE)
#define MOMENTS OUTPUT(6, moments, f32)
#elif defined(APPLY)
#define MOMENTS INPUT(6, moments, f32)
#else
#define MOMENTS
#endif

KERNEL(layernorm_rows,
       INPUT(0, x, X_TYPE) INPUT(1, r, R_TYPE) INPUT(2, gamma, GAMMA_TYPE) INPUT(3, beta, BETA_TYPE)
       OUTPUT(4, y, Y_TYPE) OUTPUT(5, sum, SUM_TYPE) MOMENTS,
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

#if defined(PREFETCH16) && !defined(STAGED) && !defined(MEASURE) && !defined(OWN_WEIGHT_TYPES)
    // By one team only: requests for the same line queue up.
#define FETCH(tensor) PREFETCH16(tensor, VECTOR(k));
    if (index == 0u && affine != 0u) EACH(k, HELD) if (VECTOR(k) < row.vectors) { EACH_WEIGHT(FETCH) }
#endif

    // All loads are issued before the first is used. Behind a branch they would wait for those before
    // it, so a thread with no edge, or nothing to stage, loads something that it does not need.
    float ends[EDGES], end_gains[EDGES], end_shifts[EDGES];
    EACH(k, EDGES) {
        bool is_edge = EDGE(k) < edges;
        Index column = is_edge ? edge_column(row, EDGE(k)) : 0u, at = is_edge ? row.start + column : 0u;
        float end = GET(X_TYPE, x, at);
#ifdef RESIDUAL
        end += GET(R_TYPE, r, at);
#endif
        ends[k] = is_edge ? end : 0.0f;
        end_gains[k] = GET(GAMMA_TYPE, gamma, column), end_shifts[k] = GET(BETA_TYPE, beta, column);
    }
    Words4 loaded[HELD];
    EACH(k, HELD) loaded[k] = VECTOR(k) < row.vectors ? LOAD16(x, row.first + VECTOR(k)) : NO_WORDS;
#ifdef RESIDUAL
    uint addend[HELD][WORDS(R_TYPE)];
    EACH(k, HELD) {
        EACH(word, WORDS(R_TYPE)) addend[k][word] = 0u;
        if (VECTOR(k) < row.vectors) READ(R_TYPE, r, row.first + VECTOR(k), addend[k])
    }
#endif
#ifdef STAGED
    uint brought = min(LOCAL_ID, to_uint(cut_row(0u, cols).vectors) - 1u);
#define BRING(tensor) staged_##tensor[LOCAL_ID] = LOAD_BESIDE(tensor, brought);
    EACH_WEIGHT(BRING)
#endif

    Lanes held[HELD];
    EACH(k, HELD) {
        held[k] = unpack(loaded[k]);
#ifdef RESIDUAL
        EACH(lane, LANES) held[k].at[lane] += LANE(R_TYPE, addend[k], lane);
#ifndef MEASURE
        if (VECTOR(k) < row.vectors) WRITE(SUM_TYPE, sum, row.first + VECTOR(k), held[k].at)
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
            Lanes gain, shift;
            READ_BESIDE(GAMMA_TYPE, gamma, VECTOR(k), gain)
#ifndef NO_BETA
            READ_BESIDE(BETA_TYPE, beta, VECTOR(k), shift)
#endif
            EACH(lane, LANES) result.at[lane] = AFFINE(result.at[lane], gain.at[lane], shift.at[lane]);
        }
        WRITE(Y_TYPE, y, row.first + VECTOR(k), result.at)
    }
    EACH(k, EDGES) if (EDGE(k) < edges) {
        Index at = row.start + edge_column(row, EDGE(k));
        float result = (ends[k] - mean) * scale;
        PUT(Y_TYPE, y, at, affine != 0u ? AFFINE(result, end_gains[k], end_shifts[k]) : result);
#ifdef RESIDUAL
        PUT(SUM_TYPE, sum, at, ends[k]);
#endif
    }
#endif
}
