// One query for each head, as while a model decodes a token. Memory bounds it, so a group takes ROWS heads
// that share their keys, and reads each key and value once. Its teams take the keys in turn, DEPTH at a
// time, and a thread owns HELD vectors of a key and of a value. Each team keeps an online softmax.
//
// With SPLIT a group takes only `span` of the keys, and join.c puts together what the groups leave.
#define LANE_COUNT 8
#include "../prelude/vectors.h"
#include "../prelude/functions.h"
#include "softmax.h"

#define TEAMS to_uint(LOCAL_SIZE / TEAM)
#define OWN_TEAM (LOCAL_ID / to_uint(TEAM))
#define EACH_SCORE(turn, row) EACH(turn, DEPTH) EACH(row, ROWS)
#define EACH_TERM(held, lane) EACH(held, HELD) EACH(lane, LANES)

STRUCT(Part, float at[DEPTH][ROWS];)
#define TEAM_SLOTS 2

FUNCTION Part merged(Part one, Part other) {
    EACH_SCORE(turn, row) one.at[turn][row] += other.at[turn][row];
    return one;
}

#if WAVE > 1
FUNCTION Part shuffled(Part part, uint mask) {
    EACH_SCORE(turn, row) part.at[turn][row] = as_float(shuffle_xor(as_uint(part.at[turn][row]), mask));
    return part;
}
#endif

#include "../prelude/team.h"

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#define MEMORY \
    SHARED float team_largest[ROWS][TEAMS]; SHARED float team_total[TEAMS]; \
    SHARED float team_sums[TEAMS][TEAM * HELD * 8];
#ifdef VULKAN
MEMORY
#endif

// Past an end the last head, key or vector is read again, which keeps the loads free of branches.
#define HEAD(row) (key_head * group + min(top + (row), group - 1u))
#define KEY(first, turn) ((first) + (turn) * TEAMS + OWN_TEAM)
#define VECTOR(held) (MEMBER + (held) * to_uint(TEAM))
#define PLACE(line, vectors, held) ((line) * (vectors) + min(VECTOR(held), (vectors) - 1u))
#define FETCH(type, tensor, vectors, first, words) EACH(turn, DEPTH) EACH(held, HELD) \
    READ(type, tensor, PLACE(key_head * keys + min(KEY(first, turn), end - 1u), vectors, held), words[turn][held])

KERNEL(attention_decode,
       INPUT(0, q, Q_TYPE) INPUT(1, k, K_TYPE) INPUT(2, v, V_TYPE) INPUT(3, mask, MASK_TYPE) OUTPUT(4, y, Y_TYPE),
       VALUE(uint, key_heads) AND VALUE(uint, group) AND VALUE(uint, keys) AND VALUE(uint, dim) AND
       VALUE(uint, v_dim) AND VALUE(uint, start) AND VALUE(uint, stop) AND VALUE(uint, parts) AND
       VALUE(uint, span) AND VALUE(uint, heads_a_mask) AND VALUE(float, scale) AND VALUE(float, softcap)) {
    TEAM_MEMORY
#ifndef VULKAN
    MEMORY
#endif
    uint bands = (group + to_uint(ROWS - 1)) / to_uint(ROWS), place = to_uint(GROUP_ID) / bands;
    uint top = to_uint(GROUP_ID) % bands * to_uint(ROWS), part = place % parts;
    uint begin = start + part * span, end = min(begin + span, stop);
    // A group past the end stays for the barriers, and writes nothing.
    Index key_head = min(place / parts, key_heads - 1u);
    uint rows = place / parts < key_heads ? group - top : 0u;

    uint key_words[DEPTH][HELD][WORDS(K_TYPE)], value_words[DEPTH][HELD][WORDS(V_TYPE)];
    FETCH(K_TYPE, k, dim / LANES, begin, key_words)
    FETCH(V_TYPE, v, v_dim / LANES, begin, value_words)
    float query[ROWS][HELD][8], sums[ROWS][HELD][8], largest[ROWS], total[ROWS];
    EACH(row, ROWS) {
        EACH(held, HELD) READ_VALUES(Q_TYPE, q, PLACE(HEAD(row), dim / LANES, held), query[row][held])
        EACH_TERM(held, lane) query[row][held][lane] *= VECTOR(held) < dim / LANES ? scale : 0.0f;
        EACH_TERM(held, lane) sums[row][held][lane] = 0.0f;
        largest[row] = -F32_INF, total[row] = 0.0f;
    }

    ROLLED for (uint first = begin, slot = 0u; first < end; first += TEAMS * to_uint(DEPTH), slot ^= 1u) {
        Part scores;
        EACH_SCORE(turn, row) {
            scores.at[turn][row] = 0.0f;
            EACH_TERM(held, lane)
                scores.at[turn][row] += query[row][held][lane] * LANE(K_TYPE, key_words[turn][held], lane);
        }
        FETCH(K_TYPE, k, dim / LANES, first + TEAMS * to_uint(DEPTH), key_words)
        scores = TEAM_MERGE(scores, slot);
#define SCORE scores.at[turn][row]
        if (softcap > 0.0f) EACH_SCORE(turn, row) SCORE = softcap * tanh_f32(divide_f32(SCORE, softcap));
        if (heads_a_mask != 0u) EACH_SCORE(turn, row)
            SCORE += GET(MASK_TYPE, mask, HEAD(row) / heads_a_mask * keys + min(KEY(first, turn), end - 1u));
        if (end - first < TEAMS * to_uint(DEPTH)) EACH_SCORE(turn, row) if (KEY(first, turn) >= end) SCORE = -F32_INF;

        EACH(row, ROWS) {
            float most = largest[row];
            EACH(turn, DEPTH) most = fmax(most, SCORE);
            float shrink = weight_of(largest[row], most);
            largest[row] = most, total[row] *= shrink;
            EACH_TERM(held, lane) sums[row][held][lane] *= shrink;
            EACH(turn, DEPTH) {
                float weight = weight_of(SCORE, most);
                total[row] += weight;
                EACH_TERM(held, lane) sums[row][held][lane] += weight * LANE(V_TYPE, value_words[turn][held], lane);
            }
        }
        FETCH(V_TYPE, v, v_dim / LANES, first + TEAMS * to_uint(DEPTH), value_words)
    }

    // The teams shrink their sums to match the largest score of all, and then a thread adds up a column.
    if (MEMBER == 0u) EACH(row, ROWS) team_largest[row][OWN_TEAM] = largest[row];
    EACH(row, ROWS) {
        BARRIER();
        float most = -F32_INF;
        EACH(team, TEAMS) most = fmax(most, team_largest[row][team]);
        float shrink = weight_of(largest[row], most);
        if (MEMBER == 0u) team_total[OWN_TEAM] = total[row] * shrink;
        EACH_TERM(held, lane) team_sums[OWN_TEAM][VECTOR(held) * LANES + lane] = sums[row][held][lane] * shrink;
        BARRIER();
        ROLLED for (uint column = LOCAL_ID; row < rows && column < v_dim; column += to_uint(LOCAL_SIZE)) {
            float sum = 0.0f, whole = 0.0f;
            EACH(team, TEAMS) sum += team_sums[team][column], whole += team_total[team];
#ifdef SPLIT
            Index left = LEFT_BY(HEAD(row), part);
            PUT(f32, y, left + column, sum);
            if (column == 0u) STORE8(y, (left + v_dim) / 2u, words2(as_uint(most), as_uint(whole)));
#else
            PUT(Y_TYPE, y, HEAD(row) * v_dim + column, sum * share_of(whole));
#endif
        }
    }
}
