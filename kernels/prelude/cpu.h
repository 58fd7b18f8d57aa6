// OpenCL on a CPU: one work-item does a long stretch of work, in vectors of 16 floats.
// Everything is inlined, so how a vector would be passed does not matter.
#pragma clang diagnostic ignored "-Wpsabi"

#define CPU
#include "portable.h"

#define LANE_NUMBERS ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

// Runs `body` on each vector of a row, with `count` a constant 16 in all but the last.
#define EACH_VECTOR(at, length, body) { \
    long at = 0; \
    for (; at + 16 <= (length); at += 16) { const int count = 16; body } \
    if (at < (length)) { const int count = (length) - at; body } \
}

#if defined(__x86_64__) || defined(__aarch64__)
// A processor follows each page as a stream of its own, and one stream does not fill the way from
// memory. So a lead of several pages takes a line from each in turn.
FUNCTION const void* line_ahead(size_t address, size_t lead) {
    size_t pages = lead > 4096 ? lead / 4096 : 1, within = address % (pages * 4096), line = within / 64;
    return (const void*)(address + lead + (pages == 1 ? 0 : line % pages * 4096 + line / pages * 64 - within));
}
// Some processors need this, and on others it only upsets their own prefetcher: 0 turns it off.
#define PREFETCH(address, bytes) if (bytes) __builtin_prefetch(line_ahead((size_t)(address), bytes), 0, 2)
// Past the cache, which saves reading each line before it is overwritten.
#define STORE_STREAMING(value, address) __builtin_nontemporal_store(value, address)
#else
#define PREFETCH(address, bytes)
#define STORE_STREAMING(value, address) (*(address) = (value))
#endif

// The first `count` elements from a pointer to Stored(type) on. LOAD gives 0 in the other lanes.
// With STREAM, STORE's pointer must be aligned to a vector.
#define Stored(type) BY_SIZE(Stored, type)
#define LOAD_BITS(type, from, count) BY_SIZE(load_bits, type)(from, count)
#define LOAD(type, from, count) PASTE(widen_, type)(LOAD_BITS(type, from, count))
#define STORE(type, to, values, count) BY_SIZE(store_bits, type)(to, PASTE(narrow_, type)(values), count)

#ifdef STREAM
#define STORE_WHOLE(bits, to, Aligned, Unaligned) STORE_STREAMING(bits, (__global Aligned*)to)
#else
#define STORE_WHOLE(bits, to, Aligned, Unaligned) (*(__global Unaligned*)to = bits)
#endif

// No library function gets or gives 64 bytes: on a Zen 4, a system's PoCL 3 may compile for AVX2 but
// link its AVX-512 library, and the two pass such vectors differently.
#define DEFINE_MOVES(size, Bits) \
    typedef Bits Stored##size; \
    typedef Bits##16 __attribute__((aligned(size))) Unaligned##size; \
    FUNCTION uint16 load_bits##size(__global const Bits* from, int count) { \
        if (count == 16) return __builtin_convertvector(*(__global const Unaligned##size*)from, uint16); \
        Bits lanes[16] = {0}; \
        for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane]; \
        return __builtin_convertvector(*(Unaligned##size*)lanes, uint16); \
    } \
    FUNCTION void store_bits##size(__global Bits* to, uint16 words, int count) { \
        Bits##16 bits = __builtin_convertvector(words, Bits##16); \
        if (count == 16) { \
            STORE_WHOLE(bits, to, Bits##16, Unaligned##size); \
            return; \
        } \
        Bits lanes[16]; \
        *(Unaligned##size*)lanes = bits; \
        for (int lane = 0; lane < count; lane++) to[lane] = lanes[lane]; \
    }
DEFINE_MOVES(4, uint)
DEFINE_MOVES(2, ushort)

// portable.h's functions, on whole vectors.
#undef fabs
#define fabs(value) as_float16(as_uint16(value) & 0x7FFFFFFF)
#define fast_reciprocal(value) (1.0f / (value))
#undef fast_exp2

// The driver's exp2 is a call for each vector. This is the series of 2^x about the nearest integer.
FUNCTION float16 fast_exp2(float16 x) {
    float16 bounded = x < -127.0f ? -127.0f : x > 128.0f ? 128.0f : x;
    // At this size a float holds only integers, so the sum has round(x) in its low bits.
    float16 shifted = bounded + 0x1.8p23f, rest = bounded - (shifted - 0x1.8p23f);
    float16 series = 1.52527338e-5f * rest + 1.54035304e-4f;
    series = series * rest + 1.33335581e-3f;
    series = series * rest + 9.61812911e-3f;
    series = series * rest + 5.55041087e-2f;
    series = series * rest + 0.240226507f;
    series = series * rest + 0.693147181f;
    return (series * rest + 1.0f) * as_float16((as_uint16(shifted) + 127) << 23);
}
