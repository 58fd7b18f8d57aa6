// One row of a against ROWS rows of q8_0 or q4_0 blocks, for a group. A thread owns the same block of
// each row, so its 32 values of a stay in registers, and it has DEPTH rows' loads in flight.
//
// A block lies on a boundary of two bytes, so a thread loads the words that hold it. Its neighbours
// take the rest of each line from the cache, which is faster than wider loads or shared memory.
#define LANE_COUNT 8
#include "../prelude/unaligned.h"
#include "../prelude/blocks.h"
#include "../prelude/functions.h"
#include "form.h"

// A block takes a word more than its codes, half of it for the scale.
#define BLOCK_HALVES (2u * to_uint(CODE_BITS) + 1u)
#define BLOCK_WORDS (CODE_BITS + 1)
#define FETCH_BLOCK(row, words) \
    if ((row) < rows) EACH(word, BLOCK_WORDS) words[word] = LOAD4(b, top + (row) * stride + word);

#define PARTS SHARED float parts[ROWS][LOCAL_SIZE + 1];
#ifdef VULKAN
PARTS
#endif

// Converting integers would take longer than the memory does. `magic` holds the bits of 2^23. In the
// mantissa of 2^(23 - shift) a code counts as it stands. As an argument, `magic` stays in a register,
// which saves an instruction.
FUNCTION float code_at(uint bits, uint shift, uint magic) {
    // Flipping its sign raises a byte by 128, as nibbles are raised by 8.
    uint flips = (magic - (shift << 23)) | (CODE_BITS == 8 ? 128u : 0u) << shift;
    float raised = as_float((bits & to_uint((1 << CODE_BITS) - 1) << shift) ^ flips);
    PRECISE float code = raised - to_float((0x800000 >> shift) + (1 << (CODE_BITS - 1)));
    return code;
}

#define HALF(words, at) (words[(at) / 2u] >> (at) % 2u * 16u)

KERNEL(matmul_blocks, TENSORS, SIZES AND VALUE(uint, magic)) {
#ifndef VULKAN
    PARTS
#endif
    uint place = to_uint(GROUP_ID), sharers = group * m, groups_across = (n + to_uint(ROWS) - 1u) / to_uint(ROWS);
    uint left = place / sharers % groups_across * to_uint(ROWS), blocks = k / 32u;
    Index matrix = place / sharers / groups_across, a_row = matrix * sharers + place % sharers;
    // A group past the end stays, with nothing to sum. PoCL miscompiles a return before these barriers.
    bool is_busy = a_row < to_index(batch) * m;

    uint stride = blocks * BLOCK_HALVES / 2u;
    EACH(row, ROWS) parts[row][LOCAL_ID] = 0.0f;
    for (uint stretch = 0u; stretch < (is_busy ? blocks : 0u); stretch += to_uint(LOCAL_SIZE)) {
        uint block = min(stretch + LOCAL_ID, blocks - 1u);
        uint rows = stretch + LOCAL_ID < blocks ? min(n - left, to_uint(ROWS)) : 0u;
        Index top = (matrix * n + left) * stride + block * BLOCK_HALVES / 2u;
        uint skew = block % 2u * 16u, held[DEPTH][BLOCK_WORDS];
        EACH(turn, DEPTH) FETCH_BLOCK(turn, held[turn])
        float factors[4][8];
        EACH(run, 4) READ_VALUES(A_TYPE, a, (a_row * blocks + block) * 4u + run, factors[run])
        ROLLED for (uint done = 0u; done < rows; done += to_uint(DEPTH)) EACH(turn, DEPTH) {
            // The scale is either half of the first word, and the codes follow it.
            uint row = done + turn, words[CODE_BITS];
            float scale = low_f16(held[turn][0] >> skew), sum = 0.0f;
            EACH(word, CODE_BITS) words[word] = word_from(held[turn][word], held[turn][word + 1u], skew + 16u);
            FETCH_BLOCK(row + to_uint(DEPTH), held[turn])
            // The branch also keeps a compiler from putting those loads off.
            if (row >= rows) break;
            EACH(index, 32) {
                uint bit = index * to_uint(CODE_BITS), term = bit / 8u + bit % 8u * 4u;
                sum += code_at(HALF(words, bit / 16u), bit % 16u, magic) * factors[term / 8u][term % 8u];
            }
            parts[row][LOCAL_ID] += scale * sum;
        }
    }
    BARRIER();

    // Each thread adds ROWS parts of one row, and the first ROWS threads add those sums.
    uint row = LOCAL_ID % to_uint(ROWS), first = LOCAL_ID - row;
    float sum = 0.0f;
    EACH(other, ROWS) sum += parts[row][first + other];
    parts[row][first] = sum;
    BARRIER();
    if (is_busy && first == 0u && left + row < n) {
        EACH(other, LOCAL_SIZE / ROWS - 1) sum += parts[row][(other + 1u) * to_uint(ROWS)];
        FINISH(a_row, left + row, sum);
    }
}
