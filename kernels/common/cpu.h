// OpenCL on a CPU: one work-item does a long stretch of work, in vectors of 16 floats.
// Everything is inlined, so how a vector would be passed does not matter.
#pragma clang diagnostic ignored "-Wpsabi"

#ifdef F32
typedef uint Stored;
typedef uint16 Stored16;
#else
typedef ushort Stored;
typedef ushort16 Stored16;
#endif

// No library function gets or gives 64 bytes: on a Zen 4, a system's PoCL 3 may compile for AVX2 but
// link its AVX-512 library, and the two pass such vectors differently.
typedef Stored16 __attribute__((aligned(sizeof(Stored)))) Unaligned16;
#define widened(bits) __builtin_convertvector(bits, uint16)
#define shortened(bits) __builtin_convertvector(bits, ushort16)

#define INLINE static inline __attribute__((always_inline))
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
INLINE const void* line_ahead(size_t address, size_t lead) {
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

// The first `count` elements; the other lanes are 0.
INLINE Stored16 load_bits(__global const Stored* from, int count) {
    if (count == 16) return *(__global const Unaligned16*)from;
    Stored lanes[16] = {0};
    for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane];
    return *(Unaligned16*)lanes;
}

INLINE float16 load(__global const Stored* from, int count) {
    Stored16 bits = load_bits(from, count);
#if defined(F32)
    return as_float16(bits);
#elif defined(BF16)
    return as_float16(widened(bits) << 16);
#else
    // By hand: PoCL's vload_half16 is a loop over the lanes.
    uint16 wide = widened(bits), magnitude = ((wide & 0x7FFF) << 13) + (112 << 23);
    float16 denormal = as_float16(magnitude + (1 << 23)) - 0x1p-14f;
    magnitude = magnitude >= (143 << 23) ? magnitude + (112 << 23) : magnitude;
    magnitude = magnitude < (113 << 23) ? as_uint16(denormal) : magnitude;
    return as_float16(magnitude | (wide & 0x8000) << 16);
#endif
}

// To nearest even.
INLINE Stored16 narrowed(float16 values) {
    uint16 bits = as_uint16(values), magnitude = bits & 0x7FFFFFFF;
#if defined(F32)
    return bits;
#elif defined(BF16)
    uint16 rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return shortened(magnitude > 0x7F800000 ? (uint16)0x7FC0 : rounded);
#else
    uint16 normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    // Adding a half leaves the denormal's bits at the bottom of the sum, rounded.
    uint16 denormal = as_uint16(as_float16(magnitude) + 0.5f) - as_uint(0.5f);
    uint16 rounded = magnitude < (113 << 23) ? denormal : normal;
    rounded = magnitude >= (143 << 23) ? (uint16)0x7C00 : rounded;
    rounded = magnitude > 0x7F800000 ? (uint16)0x7E00 : rounded;
    return shortened(rounded | (bits >> 16 & 0x8000));
#endif
}

// With STREAM, `to` must be aligned to a vector.
INLINE void store(__global Stored* to, float16 values, int count) {
    Stored16 bits = narrowed(values);
    if (count < 16) {
        Stored lanes[16];
        *(Unaligned16*)lanes = bits;
        for (int lane = 0; lane < count; lane++) to[lane] = lanes[lane];
        return;
    }
#ifdef STREAM
    STORE_STREAMING(bits, (__global Stored16*)to);
#else
    *(__global Unaligned16*)to = bits;
#endif
}
