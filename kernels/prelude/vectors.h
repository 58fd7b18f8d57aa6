// Tensors of any type as vectors of LANES neighbouring elements, which move 16 bytes at a time.
// Define LANE_COUNT first, a power of two. Vectors of 8-bit elements cannot be shorter than that.
//
//   READ(type, tensor, vector, words)      fills an array of WORDS(type) words, for LANE to decode
//   WRITE(type, tensor, vector, values)    stores an array of LANES values
#include "portable.h"

#define LANES to_uint(LANE_COUNT)
#define WORDS(type) ((LANES * BYTES(type) + 3u) / 4u)
#define READ(type, tensor, vector, words) BY_SIZE(READ, type)(type, tensor, vector, words)
#define WRITE(type, tensor, vector, values) BY_SIZE(WRITE, type)(type, tensor, vector, values)

#define READ_WHOLE(type, tensor, vector, words) \
    EACH(piece, WORDS(type) / 4u) { \
        Words4 moved = LOAD16(tensor, (vector) * (WORDS(type) / 4u) + piece); \
        words[4u * piece] = moved.x, words[4u * piece + 1u] = moved.y; \
        words[4u * piece + 2u] = moved.z, words[4u * piece + 3u] = moved.w; \
    }
#define WRITE_WHOLE(type, tensor, vector, values) \
    EACH(piece, WORDS(type) / 4u) { \
        Words4 moved = words4(WORD(type, values, 4u * piece), WORD(type, values, 4u * piece + 1u), \
                              WORD(type, values, 4u * piece + 2u), WORD(type, values, 4u * piece + 3u)); \
        STORE16(tensor, (vector) * (WORDS(type) / 4u) + piece, moved); \
    }
#define READ_TWO_WORDS(type, tensor, vector, words) \
    { Words2 moved = LOAD8(tensor, vector); words[0] = moved.x, words[1] = moved.y; }
#define WRITE_TWO_WORDS(type, tensor, vector, values) \
    { STORE8(tensor, vector, words2(WORD(type, values, 0u), WORD(type, values, 1u))); }
#define READ_WORD(type, tensor, vector, words) { words[0] = LOAD4(tensor, vector); }
#define WRITE_WORD(type, tensor, vector, values) { STORE4(tensor, vector, WORD(type, values, 0u)); }

#define READ1 READ_WHOLE
#define WRITE1 WRITE_WHOLE
#if LANE_COUNT > 4
#define READ4 READ_WHOLE
#define WRITE4 WRITE_WHOLE
#define READ2 READ_WHOLE
#define WRITE2 WRITE_WHOLE
#elif LANE_COUNT == 4
#define READ4 READ_WHOLE
#define WRITE4 WRITE_WHOLE
#define READ2 READ_TWO_WORDS
#define WRITE2 WRITE_TWO_WORDS
#elif LANE_COUNT == 2
#define READ4 READ_TWO_WORDS
#define WRITE4 WRITE_TWO_WORDS
#define READ2 READ_WORD
#define WRITE2 WRITE_WORD
#else
#define READ4 READ_WORD
#define WRITE4 WRITE_WORD
#define READ2(type, tensor, vector, words) { words[0] = LOAD2(tensor, vector); }
#define WRITE2(type, tensor, vector, values) { PUT(type, tensor, vector, values[0]); }
#endif

// READ and decode in one step, where the load need not be issued early.
#define READ_VALUES(type, tensor, vector, values) { \
    uint encoded[WORDS(type)]; \
    READ(type, tensor, vector, encoded) \
    EACH(decoded, LANES) values[decoded] = LANE(type, encoded, decoded); \
}
