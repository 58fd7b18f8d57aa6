// What a generated kernel is made of. LANE_COUNT is the elements in one of its vectors, and VECTORS is how
// many of those a thread owns.
#include "vectors.h"
#include "divisor.h"
#include "functions.h"

#define TILE (LOCAL_SIZE * VECTORS * LANES)
// Neighbouring threads own neighbouring vectors.
#define OWN_VECTOR(v) ((GROUP_ID * to_uint(VECTORS) + (v)) * to_uint(LOCAL_SIZE) + LOCAL_ID)

#ifdef WIDE
#define QUOTIENT(number, size) ((number) / (size))
#else
#define QUOTIENT(number, size) quotient(number, by_last)
#endif

// Two vectors, of which a view takes every other element.
#define READ_PAIRS(type, tensor, vector, words) EACH(second, 2) READ(type, tensor, (vector) + second, words[second])
#define OF_PAIRS(type, words, k) LANE(type, words[(k) / LANES], (k) % LANES)

// LANES elements from any element `at` on, cut from aligned loads of 8 bytes. One more vector of the
// tensor must follow them.
#ifdef ALIGNED
#define READ_SHIFTED(type, tensor, at, words) READ(type, tensor, (at) / LANES, words)
#else
#define READ_SHIFTED(type, tensor, at, words) { \
    uint raw[WORDS(type) + 2u], bits = to_uint(at) * BYTES(type) % 8u * 8u; \
    EACH(piece, WORDS(type) / 2u + 1u) { \
        Words2 moved = LOAD8(tensor, to_offset((at) / (8u / BYTES(type))) + piece); \
        raw[2u * piece] = moved.x, raw[2u * piece + 1u] = moved.y; \
    } \
    EACH(word, WORDS(type) + 1u) raw[word] = chosen(bits < 32u, raw[word], raw[word + 1u]); \
    EACH(word, WORDS(type)) words[word] = BYTES(type) == 4 ? raw[word] : funnel(raw[word], raw[word + 1u], bits % 32u); \
}
#endif

// The same for 16-bit elements, from loads of 4 bytes. Two more elements must follow them.
#define READ_WORDS(type, tensor, at, words) { \
    uint raw[WORDS(type) + 1u]; \
    EACH(word, WORDS(type) + 1u) raw[word] = LOAD4(tensor, to_offset((at) / 2u) + word); \
    EACH(word, WORDS(type)) words[word] = funnel(raw[word], raw[word + 1u], to_uint(at) % 2u * 16u); \
}

// One element into lane k of such words. The lanes must come in order.
#define SET_LANE(type, words, k, element) { \
    uint word = (k) * BYTES(type) / 4u, bits = (k) * BYTES(type) % 4u * 8u; \
    words[word] = (bits == 0u ? 0u : words[word]) | (element) << bits; \
}

FUNCTION uint chosen(bool is_first, uint first, uint second) { return is_first ? first : second; }

// The word that begins so many `bits` into `low`.
FUNCTION uint funnel(uint low, uint high, uint bits) {
#ifdef PREFETCH16
    asm("shf.r.wrap.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(bits));
    return low;
#else
    return low >> bits | high << 1 << (31u - bits);
#endif
}
