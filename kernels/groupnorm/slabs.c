// With the channels last, a thread takes a run of channels down a slab of pixels, DEPTH at a time.
// The kernel runs twice: to MEASURE each channel's mean and squared deviations in the slab, and
// then to apply the moments that groups.c has made of those.
#include "../prelude/vectors.h"

#ifdef MEASURE
#define TENSORS INPUT(0, x, X_TYPE) OUTPUT(1, found, f32)
#else
#define TENSORS \
    INPUT(0, x, X_TYPE) INPUT(1, moments, f32) INPUT(2, gamma, GAMMA_TYPE) INPUT(3, beta, BETA_TYPE) OUTPUT(4, y, Y_TYPE)
#endif

KERNEL(groupnorm_slabs, TENSORS,
       VALUE(uint, batch) AND VALUE(uint, area) AND VALUE(uint, channels) AND VALUE(uint, groups) AND
       VALUE(uint, slabs) AND VALUE(uint, affine) AND VALUE(uint, silu)) {
    uint runs = channels / RUN;
    Index thread = GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, threads = to_index(batch) * slabs * runs;
    if (thread >= threads) return;
#ifndef MEASURE
    thread = threads - 1u - thread;  // What was measured last is still in the cache.
#endif
    Index slab = thread / runs, image = slab / slabs;
    uint channel = to_uint(thread % runs) * RUN;
    uint begin = to_uint(slab % slabs) * to_uint(SLAB), end = min(begin + to_uint(SLAB), area);
#define START(pixel) ((image * area + min(pixel, end - 1u)) * channels + channel)

    float means[RUN];
#ifdef MEASURE
    float squares[RUN];
    EACH(k, RUN) means[k] = squares[k] = 0.0f;
#else
    float gains[RUN], shifts[RUN];
    EACH(k, RUN) {
        Words2 known = LOAD8(moments, image * groups + (channel + k) / (channels / groups));
        means[k] = as_float(known.x);
        gains[k] = as_float(known.y) * (affine != 0u ? GET(GAMMA_TYPE, gamma, channel + k) : 1.0f);
        shifts[k] = affine != 0u ? GET(BETA_TYPE, beta, channel + k) : 0.0f;
    }
#endif

    for (uint pixel = begin; pixel < end; pixel += to_uint(DEPTH)) {
        float held[DEPTH][RUN];
        EACH(d, DEPTH) READ_RUN(X_TYPE, x, START(pixel + d), held[d])
        EACH(d, DEPTH) {
            bool is_inside = pixel + d < end;
#ifdef MEASURE
            // Welford's update.
            float weight = fast_reciprocal(to_float(pixel + d - begin + 1u));
            EACH(k, RUN) {
                float ahead = is_inside ? held[d][k] - means[k] : 0.0f;
                means[k] += ahead * weight;
                squares[k] += ahead * (held[d][k] - means[k]);
            }
#else
            EACH(k, RUN) {
                float value = (held[d][k] - means[k]) * gains[k] + shifts[k];
                held[d][k] = silu != 0u ? value * fast_reciprocal(1.0f + fast_exp2(-1.44269504f * value)) : value;
            }
            if (is_inside) WRITE_RUN(Y_TYPE, y, START(pixel + d), held[d])
#endif
        }
    }
#ifdef MEASURE
    EACH(k, RUN) STORE8(found, slab * channels + channel + k, words2(as_uint(means[k]), as_uint(squares[k])));
#endif
}
