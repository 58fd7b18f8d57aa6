// One row of a against ROWS rows of q8_0 or q4_0 blocks, for a group.
//
// Blocks lie on no boundary that a wide load needs. So the group brings stretches of a few rows into
// shared memory, 16 bytes at a time, and works on one step while the next is on its way. A thread owns
// one pair of blocks in every row. A pair begins on a word, so each code's place is known when
// compiling, and its 64 values of a stay in registers.
#define LANE_COUNT 8
#include "../prelude/vectors.h"
#include "../prelude/blocks.h"
#include "../prelude/functions.h"
#include "form.h"

#define PAIR_WORDS (1 + 2 * CODE_BITS)
#define DEPTH (16 / CODE_BITS)
#define STEPS_DOWN to_uint(ROWS / DEPTH)
#define LOADERS to_uint(LOCAL_SIZE / DEPTH)
// With room for a stretch that begins in the middle of a vector.
#define LOADS (PAIR_WORDS * DEPTH / 4 + 1)

#ifdef VULKAN
shared uint stage[4 * LOADS * LOCAL_SIZE];
shared float parts[ROWS][LOCAL_SIZE + 1];
#define STAGED(word) stage[word]
#define STAGE(vector, words) EACH(word, 4) stage[4u * (vector) + word] = words[word]
#define ROLLED [[dont_unroll]]
#else
#define STAGED(word) ((SHARED_POINTER uint*)stage)[word]
#define STAGE(vector, words) stage[vector] = words
#define ROLLED _Pragma("unroll 1")
#endif

#define FIRST_PAIR(step) ((step) / STEPS_DOWN * to_uint(LOCAL_SIZE))
#define ROW_OF(step, line) ((step) % STEPS_DOWN * to_uint(DEPTH) + (line))
#define FIRST_WORD(step, line) \
    (((matrix * n + min(left + ROW_OF(step, line), n - 1u)) * pairs + FIRST_PAIR(step)) * to_uint(PAIR_WORDS))
#define FETCH(step) { \
    Index first = FIRST_WORD(step, LOCAL_ID / LOADERS); \
    uint words = min(pairs - FIRST_PAIR(step), to_uint(LOCAL_SIZE)) * to_uint(PAIR_WORDS); \
    uint last = (to_uint(first) % 4u + words - 1u) / 4u; \
    EACH(turn, LOADS) held[turn] = LOAD16(b, first / 4u + min(LOCAL_ID % LOADERS + turn * LOADERS, last)); \
}
#define HALF(words, at) (words[(at) / 2u] >> (at) % 2u * 16u)

// Converting integers would take longer than the memory does. `magic` holds the bits of 2^23, in whose
// mantissa a code counts as it stands. As an argument it stays in a register, which saves an instruction.
FUNCTION float code_at(uint bits, uint shift, uint magic) {
    // Flipping its sign raises a byte by 128, as nibbles are raised by 8.
    uint flips = magic | (CODE_BITS == 8 ? 128u : 0u) << shift;
    float raised = as_float((bits & to_uint((1 << CODE_BITS) - 1) << shift) ^ flips);
    float unit = 1.0f / to_float(1u << shift);
    PRECISE float code = fma(raised, unit, -8388608.0f * unit - to_float(1 << (CODE_BITS - 1)));
    return code;
}

KERNEL(matmul_blocks, TENSORS, SIZES AND VALUE(uint, magic)) {
#ifndef VULKAN
    SHARED Words4 stage[LOADS * LOCAL_SIZE];
    SHARED float parts[ROWS][LOCAL_SIZE + 1];
#endif
    uint place = to_uint(GROUP_ID), sharers = group * m, groups_across = (n + to_uint(ROWS) - 1u) / to_uint(ROWS);
    uint left = place / sharers % groups_across * to_uint(ROWS), pairs = k / 64u;
    Index matrix = place / sharers / groups_across, a_row = matrix * sharers + place % sharers;
    uint stretches = (pairs + to_uint(LOCAL_SIZE) - 1u) / to_uint(LOCAL_SIZE);
    uint steps = a_row < to_index(batch) * m ? stretches * STEPS_DOWN : 0u;

    Words4 held[LOADS];
    float terms[8][8];
    if (steps != 0u) FETCH(0u)
    EACH(row, ROWS) parts[row][LOCAL_ID] = 0.0f;
    for (uint step = 0u; step < steps; step++) {
        uint pair = FIRST_PAIR(step) + LOCAL_ID;
        if (step % STEPS_DOWN == 0u)
            EACH(run, 8) READ_VALUES(A_TYPE, a, (a_row * pairs + min(pair, pairs - 1u)) * 8u + run, terms[run])
        EACH(turn, LOADS) STAGE((LOCAL_ID / LOADERS * to_uint(LOADS) + turn) * LOADERS + LOCAL_ID % LOADERS, held[turn]);
        BARRIER();
        if (step + 1u < steps) FETCH(step + 1u)
        ROLLED for (uint line = 0u; line < (pair < pairs ? to_uint(DEPTH) : 0u); line++) {
            uint start = 4u * line * to_uint(LOADS) * LOADERS + to_uint(FIRST_WORD(step, line)) % 4u;
            uint words[PAIR_WORDS];
            EACH(word, PAIR_WORDS) words[word] = STAGED(start + LOCAL_ID * to_uint(PAIR_WORDS) + word);
            float total = parts[ROW_OF(step, line)][LOCAL_ID];
            EACH(block, 2) {
                uint scale = block * to_uint(PAIR_WORDS);
                float sum = 0.0f;
                EACH(index, 32) {
                    uint bit = index * to_uint(CODE_BITS), term = 32u * block + bit / 8u + bit % 8u * 4u;
                    sum += code_at(HALF(words, scale + 1u + bit / 16u), bit % 16u, magic) * terms[term / 8u][term % 8u];
                }
                total += low_f16(HALF(words, scale)) * sum;
            }
            parts[ROW_OF(step, line)][LOCAL_ID] = total;
        }
        BARRIER();
    }

    uint row = LOCAL_ID % to_uint(ROWS), first = LOCAL_ID - row;
    float sum = 0.0f;
    if (steps != 0u) {
        EACH(other, ROWS) sum += parts[row][first + other];
        parts[row][first] = sum;
    }
    BARRIER();
    if (first == 0u && steps != 0u && left + row < n) {
        EACH(other, LOCAL_SIZE / ROWS - 1) sum += parts[row][(other + 1u) * to_uint(ROWS)];
        FINISH(a_row, left + row, sum);
    }
}
