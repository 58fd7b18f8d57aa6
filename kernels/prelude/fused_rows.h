// What a generated kernel with reductions adds to fused.h. It defines STAGES and merged_in first.
//
// A thread takes HELD vectors of its row at a time. They stay in registers for all sweeps, unless the
// row is STREAMED. Vectors are aligned in memory, so a row that is not ALIGNED shares its first and
// last vector with its neighbours, whose lanes are read but neither counted nor written.
//
// A row may be cut into `parts` of `span` vectors. Then the kernel runs twice: to MEASURE each part,
// and to APPLY what follows from all of them.
#define Part float
#define TEAM_SLOTS STAGES
#define MERGED(a, b, slot) merged_in(slot, a, b)
#if WAVE > 1
FUNCTION float shuffled(float value, uint mask) { return as_float(shuffle_xor(as_uint(value), mask)); }
#endif
#include "team.h"

// The row begins `skew` lanes into vector `first`. Counted from there, the team has the vectors from
// `begin` to `end`, with `count` elements. Those from `whole` on reach past the tensor's end.
STRUCT(Share, Index row; Index first; uint skew; uint begin; uint end; uint whole; uint count;
       float weight; bool is_busy;)

FUNCTION Share share_of(Index rows, uint cols, uint parts, uint span) {
#if !(defined(MEASURE) || defined(APPLY)) || defined(ONE_TEAM_A_ROW)
    parts = 1u;
#endif
    Share own;
    // A team past the last stays for the barriers, with nothing to do.
    own.is_busy = TEAM_ID < rows * parts;
    Index team = own.is_busy ? TEAM_ID : 0u;
#ifdef APPLY
    team = rows * parts - 1u - team;  // What was measured last is still in the cache.
#endif
    own.row = team / parts;
    own.first = own.row * cols / LANES;
    own.begin = to_uint(team % parts) * span;
#ifdef ALIGNED
    own.skew = 0u;
#else
    own.skew = to_uint(own.row * cols) % LANES;
#endif
    own.end = own.is_busy ? min(own.begin + span, (own.skew + cols + LANES - 1u) / LANES) : 0u;
#ifdef ALIGNED
    own.whole = own.end;
#else
    own.whole = to_uint(min(to_index(own.end), rows * cols / LANES - own.first));
#endif
#ifdef MEASURE
    uint from = max(own.begin * LANES, own.skew);
    own.count = max(min(own.end * LANES, own.skew + cols), from) - from;
#else
    own.count = cols;
#endif
    own.weight = fast_reciprocal(to_float(max(own.count, 1u)));
    return own;
}

#ifdef STREAMED
#define SWEEP for (uint before = own.begin; before < own.end; before += to_uint(TEAM * HELD))
#define VECTOR(v) (before + (v) * to_uint(TEAM) + MEMBER)
#define IF_STREAMED(code) code
#define IF_HELD(code)
#else
#define SWEEP
#define VECTOR(v) ((v) * to_uint(TEAM) + MEMBER)
#define IF_STREAMED(code)
#define IF_HELD(code) code
#endif

// A lane ahead of the row wraps around to a large column.
#define COLUMN(v, k) (VECTOR(v) * LANES + (k) - own.skew)
// Places outside the row read their nearest one, which needs no branch.
#define NEAREST_VECTOR(v) min(VECTOR(v), to_uint(cols) / LANES - 1u)
#define NEAREST_COLUMN(v, k) min(COLUMN(v, k), to_uint(cols) - 1u)

#define LOAD_WHOLE(type, tensor) EACH(v, HELD) { \
    EACH(word, WORDS(type)) got_##tensor[v][word] = 0u; \
    if (VECTOR(v) < own.whole) READ(type, tensor, own.first + VECTOR(v), got_##tensor[v]) \
}

#ifdef ALIGNED
#define IS_IN_ROW(v, k) true
#define FINISH(type, tensor)
#define WRITE_OWN(type, tensor, values) \
    if (VECTOR(v) < own.end) WRITE(type, tensor, own.first + VECTOR(v), values)
#else
// A held row fills each thread's first FILLED vectors, but for where it begins.
#ifndef FILLED
#define FILLED 0
#endif
#define IS_IN_ROW(v, k) (((v) > 0u && to_int(v) < FILLED) || COLUMN(v, k) < to_uint(cols))
// The tensor's last few elements come one by one, after all other loads have been issued.
#define FINISH(type, tensor) \
    if (own.whole < own.end) EACH(v, HELD) if (VECTOR(v) == own.whole) EACH(k, LANES - 1u) \
        if (IS_IN_ROW(v, k)) got_##tensor[v][k * BYTES(type) / 4u] |= \
            BY_SIZE(LOAD, type)(tensor, (own.first + own.whole) * LANES + k) << k * BYTES(type) % 4u * 8u;
#define WRITE_OWN(type, tensor, values) \
    if (VECTOR(v) < own.end) { \
        if (IS_IN_ROW(v, 0u) && IS_IN_ROW(v, LANES - 1u)) { WRITE(type, tensor, own.first + VECTOR(v), values) } \
        else EACH(k, LANES) if (IS_IN_ROW(v, k)) PUT(type, tensor, (own.first + VECTOR(v)) * LANES + k, values[k]); \
    }
#endif

// Every lane's term is worked out, so that the next sweep can use it again.
#define REDUCE(stage, total, neutral, term) EACH(v, HELD) { \
    float within = neutral; \
    EACH(k, LANES) { \
        float next = term; \
        next = IS_IN_ROW(v, k) ? next : neutral; \
        within = k == 0u ? next : merged_in(stage, within, next); \
    } \
    total = merged_in(stage, total, VECTOR(v) < own.end ? within : neutral); \
}

// The same for an extreme. It is quicker to look for a NaN apart, which fmax and fmin may drop.
#define SEARCH(stage, total, neutral, extreme, term) EACH(v, HELD) { \
    float within = neutral; \
    bool has_nan = false; \
    EACH(k, LANES) { \
        float next = term; \
        next = IS_IN_ROW(v, k) ? next : neutral; \
        within = k == 0u ? next : extreme(within, next); \
        has_nan = isnan(next) || has_nan; \
    } \
    total = merged_in(stage, total, VECTOR(v) < own.end ? (has_nan ? F32_NAN : within) : neutral); \
}

// Each part leaves its stages' results, and then its count of elements.
#if defined(MEASURE)
#define FOUND(place) OUTPUT(place, found, f32)
#elif defined(APPLY)
#define FOUND(place) INPUT(place, found, f32)
#else
#define FOUND(place)
#endif
#define LEAVE(stage, value) PUT(f32, found, TEAM_ID * to_uint(STAGES + 1) + stage, value)
#define OF_PART(stage) GET(f32, found, (own.row * parts + part) * to_uint(STAGES + 1) + stage)
#define PART_COUNT OF_PART(to_uint(STAGES))
#define JOIN_PARTS(stage, total, term) \
    for (uint part = MEMBER; part < parts; part += to_uint(TEAM)) total = merged_in(stage, total, term);

FUNCTION float squared(float x) { return x * x; }

// A part's sum of exp(x - its own maximum), for the row's maximum. A hidden part adds nothing.
FUNCTION float rescaled(float sum, float own_maximum, float maximum) {
    return isinf(own_maximum) && own_maximum < maximum ? 0.0f : sum * exp_f32(own_maximum - maximum);
}
