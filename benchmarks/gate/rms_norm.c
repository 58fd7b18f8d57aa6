// RMS norm, a work group to a row. Groups past the last row do the first rows again, so a larger
// grid plants a slowdown of any size and changes no result.
#include "portable.h"

#ifdef VULKAN
SHARED float partial[LOCAL_SIZE];
#endif

KERNEL(rms_norm, INPUT(0, x, f32) OUTPUT(1, y, f32),
       VALUE(uint, rows) AND VALUE(uint, vectors) AND VALUE(float, eps)) {
#ifndef VULKAN
    SHARED float partial[LOCAL_SIZE];
#endif
    Index first = GROUP_ID % rows * vectors;
    float squares = 0.0f;
    for (uint at = LOCAL_ID; at < vectors; at += LOCAL_SIZE) {
        Words4 words = LOAD16(x, first + at);
        float a = as_float(words.x), b = as_float(words.y), c = as_float(words.z), d = as_float(words.w);
        squares += (a * a + b * b) + (c * c + d * d);
    }
    partial[LOCAL_ID] = squares;
    BARRIER();
    for (uint reach = LOCAL_SIZE / 2; reach > 0u; reach /= 2u) {
        if (LOCAL_ID < reach) partial[LOCAL_ID] += partial[LOCAL_ID + reach];
        BARRIER();
    }
    float scale = inverse_sqrt(partial[0] / to_float(4u * vectors) + eps);
    for (uint at = LOCAL_ID; at < vectors; at += LOCAL_SIZE) {
        Words4 words = LOAD16(x, first + at);
        STORE16(y, first + at, words4(as_uint(as_float(words.x) * scale), as_uint(as_float(words.y) * scale),
                                      as_uint(as_float(words.z) * scale), as_uint(as_float(words.w) * scale)));
    }
}
