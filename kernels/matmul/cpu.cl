// A work-item owns ROWS rows and `width` columns of one product. Vectors run along b's rows as they are
// stored, four rows at a time. Items that share a part of b are neighbours, and find it in the cache.
#include "../prelude/cpu.h"

// 16 values of b from element `at` on. A block of ggml's is an f16 scale and the codes of 32 values.
#define WEIGHTS(at) PASTE(WEIGHTS_, B_TYPE)(ADDRESS(at), at)
#define WEIGHTS_f32(from, at) LOAD(f32, from)
#define WEIGHTS_f16(from, at) LOAD(f16, from)
#define WEIGHTS_bf16(from, at) LOAD(bf16, from)
#define WEIGHTS_q8_0(block, at) SCALED(block, widen_i8(CODES(block, at & 16)))
#define WEIGHTS_q4_0(block, at) SCALED(block, as_int16(CODES(block, 0) >> (uint)(at & 16) / 4 & 15) - 8)
#define CODES(block, skipped) whole_bits1((__global const uchar*)(block + 1) + (skipped))
#define SCALED(block, codes) (BROADCAST(f16, *block) * __builtin_convertvector(codes, float16))
#define BYTES_q8_0 2
#define BYTES_q4_0 2
#ifdef CODE_BITS
#define ADDRESS(at) (b + (at >> 5) * (1 + 2 * CODE_BITS))
#else
#define ADDRESS(at) (b + at)
#endif

#define MOST_COLUMNS 1024
typedef float16 __attribute__((aligned(4))) Floats;

#define EACH_ROW _Pragma("unroll") for (int row = 0; row < ROWS; row++)
#define EACH_LINE _Pragma("unroll") for (int line = 0; line < 4; line++)
// A row past the last is the last again, and gives the same values.
#define ROW (product * m + LESSER(top + row, m - 1))
#define FACTOR(term) (a + product * m * k + (ROW - product * m) * row_step + (term) * term_step)

__kernel void matmul_cpu(
    __global const Stored(A_TYPE)* restrict a, __global const Stored(B_TYPE)* restrict b,
    __global const Stored(BIAS_TYPE)* restrict bias, __global Stored(Y_TYPE)* restrict y,
    long group, long m, long n, long k, long width, int transpose_a, int has_bias) {
    long down = (m - 1) / ROWS + 1, across = (n - 1) / width + 1, item = get_global_id(0);
    long top = item % down * ROWS, left = item / down % across * width, product = item / down / across;
    long matrix = product / group * n * k, row_step = transpose_a ? 1 : k, term_step = transpose_a ? m : 1;
    width = LESSER(width, n - left);
    float sums[ROWS][MOST_COLUMNS] __attribute__((aligned(64)));
#ifdef TRANSPOSED
    // Four columns, each a row of b from a stretch of its own.
    long stretch = (width - 1) / 4 + 1;
#define COLUMN LESSER(lead + line * stretch, width - 1)
    for (long lead = 0; lead < stretch; lead++) {
        float16 lanes[ROWS][4] = {0};
        EACH_VECTOR(at, k,
            float16 factors[ROWS];
            EACH_ROW factors[row] = transpose_a ? GATHER(A_TYPE, FACTOR(at), m) : LOAD(A_TYPE, FACTOR(at));
            EACH_LINE {
                long place = matrix + (left + COLUMN) * k + at;
                PREFETCH(ADDRESS(place), AHEAD);
                float16 weights = WEIGHTS(place);
                EACH_ROW lanes[row][line] = IS_NEW ? lanes[row][line] + factors[row] * weights : lanes[row][line];
            })
        EACH_ROW EACH_LINE sums[row][COLUMN] = FOLDED(float, lanes[row][line], PLUS);
    }
#define SUMS *(Floats*)(sums[row] + at)
#else
    // A last vector that overlaps has sums of its own.
#define SUMS ((float16*)sums[row])[(at + 15) / 16]
    EACH_VECTOR(at, width, EACH_ROW SUMS = 0.0f;)
    for (long term = 0; term < k; term += 4) {
        float16 factors[ROWS][4];
        EACH_ROW EACH_LINE factors[row][line] = BROADCAST(A_TYPE, *FACTOR(LESSER(term + line, k - 1)));
        EACH_VECTOR(at, width,
            float16 lanes[ROWS];
            EACH_ROW lanes[row] = SUMS;
            EACH_LINE if (term + line < k) {
                long place = matrix + (term + line) * n + left + at;
                PREFETCH(b + place + 4 * n, AHEAD);
                float16 weights = WEIGHTS(place);
                EACH_ROW lanes[row] += factors[row][line] * weights;
            }
            EACH_ROW SUMS = lanes[row];)
    }
#endif
    EACH_VECTOR(at, width,
        float16 added = has_bias ? LOAD(BIAS_TYPE, bias + left + at) : 0.0f;
        ROLLED for (int row = 0; row < ROWS; row++) STORE(Y_TYPE, y + ROW * n + left + at, SUMS + added);)
}
