// Tensors of any type as vectors of LANES neighbouring elements, which move 16 bytes at a time.
// Define LANE_COUNT first. Only four 16-bit elements may make a shorter vector than that.
//
//   READ(type, tensor, vector, words)      fills an array of WORDS(type) words, for LANE to decode
//   WRITE(type, tensor, vector, values)    stores an array of LANES values
#include "portable.h"

#define LANES to_uint(LANE_COUNT)
#define WORDS(type) (LANES * BYTES(type) / 4u)
#define READ(type, tensor, vector, words) BY_SIZE(READ, type)(type, tensor, vector, words)
#define WRITE(type, tensor, vector, values) BY_SIZE(WRITE, type)(type, tensor, vector, values)

#define READ4(type, tensor, vector, words) \
    EACH(piece, WORDS(type) / 4u) { \
        Words4 moved = LOAD16(tensor, (vector) * (WORDS(type) / 4u) + piece); \
        words[4u * piece] = moved.x, words[4u * piece + 1u] = moved.y; \
        words[4u * piece + 2u] = moved.z, words[4u * piece + 3u] = moved.w; \
    }
#define WRITE4(type, tensor, vector, values) \
    EACH(piece, WORDS(type) / 4u) { \
        Words4 moved = words4(WORD(type, values, 4u * piece), WORD(type, values, 4u * piece + 1u), \
                              WORD(type, values, 4u * piece + 2u), WORD(type, values, 4u * piece + 3u)); \
        STORE16(tensor, (vector) * (WORDS(type) / 4u) + piece, moved); \
    }
#define READ1 READ4
#define WRITE1 WRITE4

#if LANE_COUNT > 4
#define READ2 READ4
#define WRITE2 WRITE4
#else
#define READ2(type, tensor, vector, words) \
    { Words2 moved = LOAD8(tensor, vector); words[0] = moved.x, words[1] = moved.y; }
#define WRITE2(type, tensor, vector, values) \
    { STORE8(tensor, vector, words2(WORD(type, values, 0u), WORD(type, values, 1u))); }
#endif

// READ and decode in one step, where the load need not be issued early.
#define READ_VALUES(type, tensor, vector, values) { \
    uint encoded[WORDS(type)]; \
    READ(type, tensor, vector, encoded) \
    EACH(decoded, LANES) values[decoded] = LANE(type, encoded, decoded); \
}

// A run is RUN neighbouring elements from element `at` on: a vector where the manifest knows every
// run to be ALIGNED, and otherwise one element.
#ifdef ALIGNED
#define RUN LANES
#define READ_RUN(type, tensor, at, values) READ_VALUES(type, tensor, (at) / LANES, values)
#define WRITE_RUN(type, tensor, at, values) { WRITE(type, tensor, (at) / LANES, values) }
#else
#define RUN 1u
#define READ_RUN(type, tensor, at, values) { values[0] = GET(type, tensor, at); }
#define WRITE_RUN(type, tensor, at, values) { PUT(type, tensor, at, values[0]); }
#endif
