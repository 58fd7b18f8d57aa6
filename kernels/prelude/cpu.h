// OpenCL on a CPU: one work-item does a long stretch of work, in vectors of 16 floats.
// Everything is inlined, so how a vector would be passed does not matter.
#pragma clang diagnostic ignored "-Wpsabi"

#define CPU
#include "portable.h"

#define LANE_NUMBERS ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

// Where either is a NaN, these give `b`.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define PLUS(a, b) ((a) + (b))

// The lanes of a vector, merged in pairs.
#define FOLDED(type, lanes, merge) ({ \
    type##16 all = (lanes); \
    type##8 eight = merge(all.lo, all.hi); \
    type##4 four = merge(eight.lo, eight.hi); \
    type##2 two = merge(four.lo, four.hi); \
    merge(two.x, two.y); \
})

// Runs `body` on each vector of a line, with the `count` elements from `at` on. That is 16 unless the
// line is shorter. A last vector overlaps the one before, which is far quicker than moving part of one.
#define EACH_VECTOR(at, length, body) { \
    long at = 0; \
    for (; at + 16 <= (length); at += 16) { const int count = 16, rest = 0; body } \
    if (at < (length)) { const int count = LESSER(length, 16), rest = (length) - at; at = (length) - count; body } \
}
// The lanes that hold elements which `body` has not had before.
#define IS_NEW (rest ? LANE_NUMBERS < count & LANE_NUMBERS >= count - rest : (int16)-1)

#if defined(__x86_64__) || defined(__aarch64__)
// A processor follows each page as a stream of its own, and one stream does not fill the way from
// memory. So a lead of several pages takes a line from each in turn.
FUNCTION const void* line_ahead(size_t address, size_t lead) {
    size_t pages = lead > 4096 ? lead / 4096 : 1, within = address % (pages * 4096), line = within / 64;
    return (const void*)(address + lead + (pages == 1 ? 0 : line % pages * 4096 + line / pages * 64 - within));
}
// Some processors need this, and on others it only upsets their own prefetcher: 0 turns it off.
// A short lead goes into the first cache, which a long one would overflow.
#define PREFETCH(address, bytes) \
    if (bytes) __builtin_prefetch(line_ahead((size_t)(address), bytes), 0, (bytes) > 4096 ? 2 : 3)
// Past the cache, which saves reading each line before it is overwritten.
#define STORE_STREAMING(value, address) __builtin_nontemporal_store(value, address)
#else
#define PREFETCH(address, bytes)
#define STORE_STREAMING(value, address) (*(address) = (value))
#endif

// Within EACH_VECTOR, its elements from a pointer to Stored(type) on. The other lanes get 0.
// With STREAM, a line that STORE writes must begin at a multiple of 16 elements.
#define Stored(type) BY_SIZE(Stored, type)
#define LOAD_BITS(type, from, count) BY_SIZE(load_bits, type)(from, count)
#define LOAD(type, from) PASTE(widen_, type)(LOAD_BITS(type, from, count))
#define GATHER(type, from, step) PASTE(widen_, type)(BY_SIZE(gather_bits, type)(from, step, count))
#define STORE(type, to, values) BY_SIZE(store_bits, type)(to, PASTE(narrow_, type)(values), count, STREAMS_OUT && !rest)
// One element, in every lane.
#define BROADCAST(type, element) PASTE(widen_, type)((uint16)(element))

#ifdef STREAM
#define STREAMS_OUT true
#else
#define STREAMS_OUT false
#endif

// The first `count` lanes alone. Without AVX-512's masks, they move one by one.
#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define LOAD_PART(size, unit, Signed) \
    __builtin_convertvector(as_u##Signed(__builtin_ia32_loaddqu##unit##_mask((void*)(size_t)from, (Signed)0, (1 << count) - 1)), uint16)
#define STORE_PART(unit, Signed) __builtin_ia32_storedqu##unit##_mask((void*)(size_t)to, as_##Signed(bits), (1 << count) - 1)
#else
#define LOAD_PART(size, unit, Signed) gather_bits##size(from, 1, count)
#define STORE_PART(unit, Signed) for (int lane = 0; lane < count; lane++) to[lane] = bits[lane]
#endif

// No library function gets or gives 64 bytes: on a Zen 4, a system's PoCL 3 may compile for AVX2 but
// link its AVX-512 library, and the two pass such vectors differently.
#define BY_HALVES(function, x) ((float16)(function(x.lo), function(x.hi)))

#define DEFINE_MOVES(size, Bits, unit, Signed) \
    typedef Bits Stored##size; \
    typedef Bits##16 __attribute__((aligned(size))) Unaligned##size; \
    FUNCTION uint16 whole_bits##size(__global const Bits* from) { \
        return __builtin_convertvector(*(__global const Unaligned##size*)from, uint16); \
    } \
    FUNCTION uint16 gather_bits##size(__global const Bits* from, long step, int count) { \
        if (count == 16 && step == 2) return (uint16)(whole_bits##size(from).even, whole_bits##size(from + 15).odd); \
        Bits lanes[16] = {0}; \
        for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane * step]; \
        return __builtin_convertvector(*(Unaligned##size*)lanes, uint16); \
    } \
    FUNCTION uint16 load_bits##size(__global const Bits* from, int count) { \
        return count == 16 ? whole_bits##size(from) : LOAD_PART(size, unit, Signed); \
    } \
    FUNCTION void store_bits##size(__global Bits* to, uint16 words, int count, bool streams) { \
        Bits##16 bits = __builtin_convertvector(words, Bits##16); \
        if (streams) STORE_STREAMING(bits, (__global Bits##16*)to); \
        else if (count == 16) *(__global Unaligned##size*)to = bits; \
        else STORE_PART(unit, Signed); \
    }
DEFINE_MOVES(4, uint, si512, int16)
DEFINE_MOVES(2, ushort, hi256, short16)
DEFINE_MOVES(1, uchar, qi128, char16)

// portable.h's functions, on whole vectors.
#undef fabs
#define fabs(value) as_float16(as_uint16(value) & 0x7FFFFFFF)
#define fast_reciprocal(value) (1.0f / (value))
#undef fast_exp2

// The driver's exp2 is a call for each vector. This is a minimax polynomial about the nearest integer,
// within 1.8 ulp. It gives 0 below 2^-125.5.
FUNCTION float16 fast_exp2(float16 x) {
    x = LESSER(128.0f, GREATER(-126.0f, x));
    // At this size a float holds only integers, so the sum has the exponent of 2^(round(x) - 1) in its
    // low bits. The polynomial is doubled instead, because 2^128 is no float.
    const float shift = 0x1.8p23f + 126.0f;
    float16 shifted = x + shift, rest = x - (shifted - shift), square = rest * rest;
    float16 series = (2.65294546e-3f * rest + 1.9343026e-2f) * square + (0.111014672f * rest + 0.480444849f);
    return (series * square + (1.38629401f * rest + 2.0f)) * as_float16(as_uint16(shifted) << 23);
}
