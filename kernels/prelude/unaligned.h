// Vectors that begin at any element. Each is cut from the two aligned vectors that it lies in, and
// the cache serves the second to the next thread. Where the manifest knows them to be ALIGNED, these
// are plain reads.
#include "vectors.h"

FUNCTION uint either(bool is_first, uint first, uint second) { return is_first ? first : second; }

// The word that begins `bits` into `low`: 0, 16 or 32 of them.
FUNCTION uint word_from(uint low, uint high, uint bits) {
#ifdef PREFETCH16  // Only where PTX compiles.
    uint word;
    asm("shf.r.clamp.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(bits));
    return word;
#else
    return either(bits == 16u, low >> 16 | high << 16, either(bits == 0u, low, high));
#endif
}

// An array of RAW_WORDS(type) holds the aligned vectors. FETCH fills it for the elements from `at` on,
// of which there must be 2 * LANES, and CUT then leaves those first in it, for LANE to decode.
#ifdef ALIGNED
#define RAW_WORDS(type) WORDS(type)
#define FETCH(type, tensor, at, raw) READ(type, tensor, (at) / LANES, raw)
#define CUT(type, at, raw)
#else
#define RAW_WORDS(type) (2u * WORDS(type))
#define FETCH(type, tensor, at, raw) EACH(second, 2) READ_INTO(type, tensor, (at) / LANES + second, raw, second)
// Selects, since an index would spill the array to memory.
#define CUT(type, at, raw) { \
    uint skew = to_uint(at) % LANES * BYTES(type); \
    EACH(stage, 3) if (4u >> stage < WORDS(type)) EACH(word, WORDS(type) + (4u >> stage)) \
        raw[word] = either((skew & 16u >> stage) != 0u, raw[word + (4u >> stage)], raw[word]); \
    if (BYTES(type) == 2) EACH(word, WORDS(type)) raw[word] = word_from(raw[word], raw[word + 1u], (skew & 2u) * 8u); \
}
#endif

#define READ_INTO(type, tensor, vector, raw, place) { \
    uint arrived[WORDS(type)]; \
    READ(type, tensor, vector, arrived) \
    EACH(word, WORDS(type)) raw[(place) * WORDS(type) + word] = arrived[word]; \
}

// FETCH for raw[k] and START(k), with `count` starts in order, anywhere in a tensor of `size`.
#ifdef ALIGNED
#define FETCH_MANY(type, tensor, size, count, START, raw) EACH(run, count) FETCH(type, tensor, START(run), raw[run])
#else
#define FETCH_MANY(type, tensor, size, count, START, raw) READ_MANY(type, tensor, size, count, 2, START, raw)
#endif

// Reads `vectors` aligned ones for each start. The tensor's last may not be whole. It is put together
// afterwards, since a branch between the loads would make each wait for the one before.
#define READ_MANY(type, tensor, size, count, vectors, START, raw) { \
    Index whole = (size) / LANES; \
    if (whole != 0u) EACH(run, count) EACH(next, vectors) \
        READ_INTO(type, tensor, min(START(run) / LANES + next, whole - 1u), raw[run], next) \
    if (max(START(0u), START(to_uint(count) - 1u)) / LANES + to_uint(vectors) > whole) EACH(word, WORDS(type)) { \
        uint rest = BY_SIZE(WORD_AT, type)(tensor, whole * LANES, word, (size) - 1u); \
        EACH(run, count) EACH(next, vectors) \
            if (START(run) / LANES + next >= whole) raw[run][next * WORDS(type) + word] = rest; \
    } \
}
#define WORD_AT4(tensor, at, word, last) LOAD4(tensor, min(at + word, last))
#define WORD_AT2(tensor, at, word, last) \
    (LOAD2(tensor, min(at + 2u * word, last)) | LOAD2(tensor, min(at + 2u * word + 1u, last)) << 16)
