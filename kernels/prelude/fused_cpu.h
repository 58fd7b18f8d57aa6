// What a generated kernel for a CPU is made of. This header leaves float, int, uint and bool defined as
// vectors of 16, so the formulas and functions.h are the same text as on a GPU. True is -1 in a lane.
#include "cpu.h"
#pragma clang diagnostic ignored "-Wmacro-redefined"

// A single value becomes a vector, and a vector stays as it is.
#define SPREAD(value) ((int16)-1 ? (value) : 0)
#define as_float(value) as_float16(SPREAD(value))
#define as_uint(value) as_uint16(SPREAD(value))
#define to_float(value) __builtin_convertvector(SPREAD(value), float16)
#define to_int(value) __builtin_convertvector(SPREAD(value), int16)
#define to_uint(value) __builtin_convertvector(SPREAD(value), uint16)
#define to_f16(value) widen_f16(narrow_f16(value))
#define to_bf16(value) widen_bf16(narrow_bf16(value))
#define to_i8(value) widen_i8(narrow_i8(value))
#define to_u8(value) widen_u8(narrow_u8(value))
#define with_sign_of(size, x) as_float(as_uint(size) | (as_uint(x) & 0x80000000u))

// The driver's own functions.
#define WIDEN(name) FUNCTION float16 wide_##name(float16 x) { return BY_HALVES(name, x); }
WIDEN(sqrt) WIDEN(log) WIDEN(log2) WIDEN(sin) WIDEN(cos)
WIDEN(atan) WIDEN(floor) WIDEN(ceil) WIDEN(trunc) WIDEN(rint)
#define sqrt wide_sqrt
#define log wide_log
#define log2 wide_log2
#define sin wide_sin
#define cos wide_cos
#define atan wide_atan
#define floor wide_floor
#define ceil wide_ceil
#define trunc wide_trunc
#define rint wide_rint
#define inverse_sqrt(x) (1.0f / sqrt(x))
#define isnan(x) ((x) != (x))
#define isinf(x) (fabs(x) == INFINITY)
#define min LESSER
#define max GREATER
#define fmax GREATER

// Within EACH_VECTOR, an element for each lane, with statements that find the first and the next.
#define BY_LANES(type, find_first, element, find_next) ({ \
    uint16 lanes = 0; \
    find_first \
    ROLLED for (int lane = 0; lane < count; lane++) { ((uint*)&lanes)[lane] = element; find_next } \
    PASTE(widen_, type)(lanes); \
})

#define IS_IN_HAND(pass) (first <= lead - pass && lead - pass < end)

// What a stage has merged in each lane. An extreme notes its NaNs apart, which keeps its chain short.
STRUCT(Tally, float16 merged; float16 nans;)
#define TALLY(neutral) {(float16)(neutral), (float16)-0.0f}
#define TIMES(a, b) ((a) * (b))
#define FOLD(merge, tally, term, neutral) { \
    float16 entrant = IS_NEW ? (term) : neutral; \
    tally.merged = merge(entrant, tally.merged); \
    tally.nans = isnan(entrant) ? entrant : tally.nans; \
}
#define TOTAL(merge, tally) FOLDED(float, tally.merged, merge)
#define EXTREME(merge, tally) (TOTAL(merge, tally) + FOLDED(float, tally.nans, PLUS))

// A work-item keeps two rows of terms: it fills one while it writes from the other.
#define KEPT(pass) (kept + (LESSER(share, 2) * get_global_id(0) + (lead - pass - first) % 2) * cols + column + at)
#define KEEP(to, terms) store_bits4(to, as_uint16(terms), count, 0)

#define true (-1)
#define false 0
#define float float16
#define int int16
#define uint uint16
#define bool int16
#include "functions.h"
