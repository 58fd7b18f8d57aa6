// A thread for each output, which sums its terms in four parts.
#include "../storage.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#ifdef CODE_BITS
float weight(__global const STORED* b, long at) {
    __global const uchar* block = (__global const uchar*)b + at / 32 * (2 + 4 * CODE_BITS);
    int place = at % 32;
    int nibble = (block[2 + place % 16] >> place / 16 * 4 & 15) - 8;
    return vload_half(0, (__global const half*)block) * (CODE_BITS == 8 ? (char)block[2 + place] : nibble);
}
#else
float weight(__global const STORED* b, long at) { return LOAD(b, at); }
#endif

float factor(float x) { return x; }

float rounding(float sum, const double* terms, int count) {
    for (int i = 0; i < count; i++) sum += (float)terms[i];
    return sum;
}

// As tensor cores add: exact products, cut off 25 bits below the largest, and a truncated result.
float truncating(float sum, const double* terms, int count) {
    double largest = fabs(sum);
    for (int i = 0; i < count; i++) largest = fmax(largest, fabs(terms[i]));
    if (largest == 0) return rounding(sum, terms, count);
    double unit = as_double(as_ulong(largest) & 0x7FF0000000000000ul) * 0x1p-24, total = trunc(sum / unit);
    for (int i = 0; i < count; i++) total += trunc(terms[i] / unit);
    return convert_float_rtz(total * unit);
}

__kernel void product(__global const STORED* a, __global const STORED* b, __global const STORED* bias,
                      __global STORED* y, int m, int n, int k, int b_batch, int group,
                      int transpose_a, int transpose_b, int has_bias) {
    long own = get_global_id(0), col = own % n, row = own / n % m, place = own / n / m;
    long matrix = place / group;
    int share = (k + 3) / 4;
    float total = 0;
    for (int part = 0; part < 4; part++) {
        float sum = has_bias && part == 0 ? LOAD(bias, col) : 0;
        int stop = min(k, (part + 1) * share);
        for (int first = part * share; first < stop; first += 8) {
            double terms[8];
            int count = min(stop - first, 8);
            for (int i = 0; i < count; i++) {
                long t = first + i;
                float left = LOAD(a, place * m * k + (transpose_a ? t * m + row : row * k + t));
                float right = weight(b, matrix * n * k + (transpose_b ? col * k + t : t * n + col));
                terms[i] = (double)factor(left) * factor(right);
            }
            sum = rounding(sum, terms, count); // the adder
        }
        total += sum;
    }
    STORE(y, own, total);
}
