// What a generated kernel with reductions adds to fused.h. It defines STAGES and merged_in first.
//
// A team of threads shares a row, and each takes HELD of its vectors at a time. Unless the rows are
// ALIGNED, their ends are peeled: those `edges` go to the threads one element each, and all the rest
// moves as aligned vectors.
//
// A short row stays in registers as floats, and the team reduces it stage by stage. A long one is
// STREAMED in chunks that stay packed: each thread keeps running results, and the team merges those.
// One chunk stays in the registers, and another may wait on a SHELF. The rest is read again. Such a row may
// also be cut into `parts` of `span` vectors.
#define POST_WORDS STAGES
#define MOST_POSTS PEERS
#ifdef MEET
#define READERS to_uint(WAVE)
#else
#define READERS to_uint(TEAM)
#endif
#include "board.h"
#include "stagger.h"

#ifndef TEAM
#define EDGES 1  // The manifest sees to that.
#elif !defined(EDGES)
#define EDGES ((2 * LANE_COUNT - 1 + TEAM - 1) / TEAM)
#endif

#define Part float
#ifdef ROUNDS
#define TEAM_SLOTS (ROUNDS * STAGES)
#else
#define TEAM_SLOTS STAGES
#endif
#define MERGED(a, b, slot) merged_in((slot) % to_uint(STAGES), a, b)
#if WAVE > 1
FUNCTION float shuffled(float value, uint mask) { return as_float(shuffle_xor(as_uint(value), mask)); }
#endif
#include "team.h"

#ifdef MEET
// The first wave's lanes that come to posts or edges.
#ifdef ALIGNED
#define ROW_LANES parts
#else
#define ROW_LANES max(parts, 2u * LANES)
#endif

FUNCTION float wave_total(float own) {
    UNROLL for (uint mask = 1u; mask < to_uint(WAVE); mask *= 2u) own += shuffled(own, mask);
    return own;
}
#endif

#ifdef STAGED
// A work group takes rows LANES apart. They have the same head, so one shift of the weights serves all.
#undef TEAM_ID
#define TEAM_ID ((GROUP_ID / LANES * to_uint(LOCAL_SIZE / TEAM) + LOCAL_ID / to_uint(TEAM)) * LANES + GROUP_ID % LANES)
#endif

// The row's vectors start at column `head`, which is vector `first` of its tensor. Counted from there,
// the team has those from `begin` to `end`.
STRUCT(Share, Task task; Index row; Index first; uint head; uint vectors; uint part; uint begin; uint end; uint edges;)

FUNCTION Share share_of(Index team, Index rows, Index period, uint cols, uint parts, uint span, uint is_second) {
#ifndef PARTS
    parts = 1u;
#endif
    // Where no row is written, one team of a second launch applies all its parts' posts.
    uint takers = WRITES_ROWS || is_second == 0u ? parts : 1u;
    Share own;
    own.task = task_of(team, rows * takers, is_second);
    own.task.measures = own.task.measures || parts == 1u;
    own.row = own.task.part / takers;
#ifdef ACROSS
    // Rows that are a `period` apart share a row of a mask. Taken together, they find it in the cache.
    own.row = own.row % (rows / period) * period + own.row / (rows / period);
#endif
    own.part = to_uint(own.task.part % takers);
    own.begin = own.part * span;
#ifdef ALIGNED
    own.head = 0u, own.vectors = cols / LANES, own.edges = 0u;
#else
    // As many vectors as fit at the worst alignment, so a tensor one row long has one more after each.
#ifdef STAGED
    own.head = (0u - to_uint(team * cols)) % LANES;
#else
    own.head = (0u - to_uint(own.row * cols)) % LANES;
#endif
    own.vectors = max(cols / LANES, 1u) - 1u;
    own.edges = own.task.is_busy && own.task.applies ? cols - own.vectors * LANES : 0u;
#endif
    own.first = (own.row * cols + own.head) / LANES;
    own.end = own.task.is_busy ? (parts == 1u ? own.vectors : min(own.begin + span, own.vectors)) : 0u;
    return own;
}

// A row of edges alone has no vector to hold, but an array needs a place.
#define PLACES (HELD + (HELD == 0 ? 1 : 0))
#define CHUNK (to_uint(TEAM) * to_uint(PLACES))
#ifdef ALIGNED
#define TURN 0u
#else
// The vectors are dealt out in a ring, turned so that each wave's share starts a cache line.
#define TURN (to_uint(own.first) % min(to_uint(TEAM), 8u))
#endif
// A thread's vectors in a chunk follow from `vector`. In this form, they share one address register.
#ifdef STREAMED
#define FIRST_IN_CHUNK(chunk) (own.begin + (chunk) * CHUNK + (MEMBER - TURN) % to_uint(TEAM))
#define STEP(v) ((v) * to_uint(TEAM))
#define IN_TENSOR(v) (to_offset(own.first + vector) + STEP(v))
#else
// A small team cannot afford a split line in each load, so its first members begin a round later.
#define FIRST_IN_CHUNK(chunk) (MEMBER - TURN)
#define STEP(v) (((v) == 0u && MEMBER < TURN ? to_uint(HELD) : (v)) * to_uint(TEAM))
#define IN_TENSOR(v) (to_offset(own.first + MEMBER - TURN) + STEP(v))
#endif
#define VECTOR(v) (vector + STEP(v))
#define IS_OWN(v) (VECTOR(v) < end)
// A place past the row reads the last one, which needs no branch.
#define COLUMN(v) (own.head + min(VECTOR(v), own.vectors - 1u) * LANES)

#define LOAD_WHOLE(type, tensor) \
    EACH(word, WORDS(type)) got_##tensor[v][word] = 0u; \
    if (IS_OWN(v)) READ(type, tensor, IN_TENSOR(v), got_##tensor[v])

#if defined(ALIGNED)
#define EACH_EDGE if (false) EACH(e, 1)
#elif EDGES > 4
#define EACH_EDGE for (uint e = 0u; e < to_uint(EDGES); e++)
#else
#define EACH_EDGE EACH(e, EDGES)
#endif
#define EDGE (MEMBER + e * to_uint(TEAM))
#define IS_OWN_EDGE (EDGE < own.edges)
#define EDGE_COLUMN (!IS_OWN_EDGE ? 0u : EDGE < own.head ? EDGE : EDGE + own.vectors * LANES)

// A team that reduces has no loads in flight. So it first asks the cache for what lies AHEAD.
// One request brings a line of 128 bytes. These threads share out the lines of up to `each` vectors a thread.
#if defined(AHEAD) && defined(PREFETCH16)
#define FETCH_LINES_AHEAD(type, tensor, first, vectors, each, thread, threads) EACH(turn, (to_uint(each) * WORDS(type) + 31u) / 32u) { \
    uint piece = ((thread) + turn * to_uint(threads)) * 8u; \
    if (piece < (vectors) * (WORDS(type) / 4u) && (first) + (vectors) + AHEAD <= rows * cols / LANES) \
        PREFETCH16(tensor, ((first) + AHEAD) * (WORDS(type) / 4u) + piece); \
}
#else
#define FETCH_LINES_AHEAD(type, tensor, first, vectors, each, thread, threads)
#endif
#define BEFORE_CHUNK(chunk) min(own.begin + (chunk) * CHUNK, own.end)
#define FETCH_AHEAD(type, tensor, chunk) FETCH_LINES_AHEAD( \
    type, tensor, own.first + BEFORE_CHUNK(chunk), BEFORE_CHUNK((chunk) + 1u) - BEFORE_CHUNK(chunk), HELD, MEMBER, TEAM)

// Weights are needed last. Asked for only then, and cold, they queue behind all the rows that the
// device has begun. So a thread reads its own EARLY, or else the first threads each read a little of
// them. Compilers would put such loads off, unless what they give goes into an UNSEEN_ZERO.
#define THREAD_ID (GROUP_ID * LAUNCHED_SIZE + LOCAL_ID)
#if defined(EARLY) || defined(STAGED)
#define WARM(type, tensor)
#else
#define WARM(type, tensor) if (THREAD_ID < cols * BYTES(type) / 32u) warmed |= LOAD4(tensor, THREAD_ID * 8u);
#endif
#define UNSEEN_ZERO (warmed & team_log2 >> 31)

// STAGED weights go through shared memory, to which each thread brings one vector.
#define STAGE(type, tensor) { \
    uint brought[4], column = own.head + min(LOCAL_ID, own.vectors - 1u) * LANES; \
    READ_SHIFTED(type, tensor, column, brought) \
    warmed |= brought[0]; \
    staged_##tensor[LOCAL_ID] = words4(brought[0], brought[1], brought[2], brought[3]); \
}
#define LOAD_STAGED(tensor) { \
    Words4 moved = staged_##tensor[min(VECTOR(v), own.vectors - 1u)]; \
    got_##tensor[v][0] = moved.x, got_##tensor[v][1] = moved.y; \
    got_##tensor[v][2] = moved.z, got_##tensor[v][3] = moved.w; \
}

// An operand that stays the same along the last axis, as a groupnorm's weights do, has one value for each stretch
// of a row. Where those are TABLED, each member of the team brings one to shared memory.
#define TABLE(tensor, stretch) table_##tensor[LOCAL_ID - MEMBER + (stretch) - first_stretch]

// The terms of a vector's lanes, merged.
#define FOLD(stage, folded, term) EACH(k, LANES) folded = k == 0u ? term : merged_in(stage, folded, term);

// The same for an extreme. It is quicker to look for a NaN apart, which fmax and fmin may drop.
#define SEARCH(extreme, folded, term) { \
    bool has_nan = false; \
    EACH(k, LANES) { \
        float entrant = term; \
        folded = k == 0u ? entrant : extreme(folded, entrant); \
        has_nan = isnan(entrant) || has_nan; \
    } \
    folded = has_nan ? F32_NAN : folded; \
}

// What each stage has merged of `count` elements. A variance's is about their own mean, and a softmax's
// sum about their own maximum.
STRUCT(Found, float of[STAGES + 1];)
#define COUNT of[STAGES]

// As precise as an output's, so that a compiler works it out once for both.
FUNCTION PRECISE float deviation(float x, float mean) { return x + (-mean); }
FUNCTION float squared(float x) { return x * x; }
FUNCTION float mean_of(float total, float count) { return total * fast_reciprocal(fmax(count, 1.0f)); }
FUNCTION float weighted_square(float x, float weight) { return x * weight * x; }

// From the squares about a pivot to those about the mean. The pivot is the mean of a chunk's first vector, so
// the first are at most HELD times the second.
FUNCTION float recentred(float squares, float pivot, float total, float count) {
    float less = squares - weighted_square(mean_of(total, count) - pivot, count);
    return less < 0.0f ? 0.0f : less;
}

// A running shift begins here rather than at -inf, so that hidden terms add nothing. A row that is
// hidden whole then sums to 0, where the formula has no value.
#define LEAST_SHIFT -3.4028234e38f
#define SHIFTED_SUM(sum) where_f32(sum == 0.0f, F32_NAN, sum)

// A sum of exp(x - its own maximum), for a wider maximum. What is hidden adds nothing.
FUNCTION float rescaled(float sum, float own_maximum, float maximum) {
    return isinf(own_maximum) && own_maximum < maximum ? 0.0f : sum * exp_f32(own_maximum - maximum);
}

#define ELEMENTS_IN(part) to_float((min((part) * span + span, own.vectors) - (part) * span) * LANES)

#ifdef ROUNDS
#include "slab.h"
#endif
#ifdef SHELF
#include "shelf.h"
#endif
