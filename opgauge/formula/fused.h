// What a generated kernel is made of. It defines LANES, the elements in one of its vectors; the
// manifest defines VECTORS, how many of them a thread owns.
#include "portable.h"

// Not every kernel reads every coordinate, and that is no news for its log.
#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 550
#endif

#define TILE (LOCAL_SIZE * VECTORS * LANES)
// Neighbouring threads own neighbouring vectors.
#define OWN_VECTOR(v) ((GROUP_ID * to_uint(VECTORS) + to_uint(v)) * to_uint(LOCAL_SIZE) + LOCAL_ID)
#define EACH(counter, count) UNROLL for (int counter = 0; counter < (count); ++counter)

// One element of a tensor.
#define GET_f32(tensor, at) as_float(LOAD4(tensor, at))
#define GET_f16(tensor, at) low_f16(LOAD2(tensor, at))
#define GET_bf16(tensor, at) low_bf16(LOAD2(tensor, at))
#define GET_i32(tensor, at) to_int(LOAD4(tensor, at))
#define GET_u32(tensor, at) LOAD4(tensor, at)
#define PUT_f32(tensor, at, value) STORE4(tensor, at, as_uint(value))
#define PUT_f16(tensor, at, value) STORE2(tensor, at, pack_f16(value, 0.0f))
#define PUT_bf16(tensor, at, value) STORE2(tensor, at, pack_bf16(value, 0.0f))
#define PUT_i32(tensor, at, value) STORE4(tensor, at, to_uint(value))
#define PUT_u32(tensor, at, value) STORE4(tensor, at, value)

// A lane of a vector that is held as words, and a word of one that is held as lanes.
#define LANE_f32(words, k) as_float(words[k])
#define LANE_f16(words, k) (k % 2 == 0 ? low_f16(words[k / 2]) : high_f16(words[k / 2]))
#define LANE_bf16(words, k) (k % 2 == 0 ? low_bf16(words[k / 2]) : high_bf16(words[k / 2]))
#define LANE_i32(words, k) to_int(words[k])
#define LANE_u32(words, k) words[k]
#define WORD_f32(lanes, k) as_uint(lanes[k])
#define WORD_f16(lanes, k) pack_f16(lanes[2 * (k)], lanes[2 * (k) + 1])
#define WORD_bf16(lanes, k) pack_bf16(lanes[2 * (k)], lanes[2 * (k) + 1])
#define WORD_i32(lanes, k) to_uint(lanes[k])
#define WORD_u32(lanes, k) lanes[k]

// A whole vector of `count` words, 16 bytes at a time.
#define READ(tensor, at, count, words)                                          \
    EACH(part, count / 4) {                                                     \
        Words4 four = LOAD16(tensor, (at) * to_uint(count / 4) + to_uint(part)); \
        words[4 * part] = four.x;                                               \
        words[4 * part + 1] = four.y;                                           \
        words[4 * part + 2] = four.z;                                           \
        words[4 * part + 3] = four.w;                                           \
    }
#define WRITE(tensor, at, count, WORD, lanes)                                   \
    EACH(part, count / 4) {                                                     \
        Words4 four = words4(WORD(lanes, 4 * part), WORD(lanes, 4 * part + 1),  \
                             WORD(lanes, 4 * part + 2), WORD(lanes, 4 * part + 3)); \
        STORE16(tensor, (at) * to_uint(count / 4) + to_uint(part), four);       \
    }

#include "fused_math.h"
