// Chains of f32 multiply-adds that do not wait for each other, enough to fill every pipeline.
#include "../prelude/portable.h"

#define CHAINS 12
#if LANES > 1
#define Real PASTE(float, LANES)
#else
#define Real float
#endif

KERNEL(peak_fma, OUTPUT(0, y, f32), VALUE(uint, rounds) AND VALUE(float, factor) AND VALUE(float, addend)) {
    // Chains that began alike would be worked out only once.
    Real chains[CHAINS];
    EACH(chain, CHAINS) chains[chain] = to_float(LOCAL_ID + chain);
#if LANES > 1
    EACH(chain, CHAINS) chains[chain] += PASTE(vload, LANES)(0, (float[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
#endif
    for (uint done = 0u; done < rounds; done++)
        EACH(turn, 16) EACH(chain, CHAINS) chains[chain] = chains[chain] * factor + addend;

    Real gained = 0.0f;
    EACH(chain, CHAINS) gained += chains[chain] - to_float(LOCAL_ID + chain);
#if LANES > 1
    float count = 0.0f;
    EACH(lane, LANES) count += gained[lane] - to_float(CHAINS * lane);
#else
    float count = gained;
#endif
    PUT(f32, y, GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, count);
}
