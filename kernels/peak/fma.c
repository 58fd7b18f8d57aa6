// Chains of f32 multiply-adds that do not wait for each other, enough to fill every pipeline.
#include "../prelude/portable.h"

#define CHAINS 12
#if LANES > 1
#define Real PASTE(float, LANES)
#define JOINED(values) PASTE(vload, LANES)(0, values)
#define SPLIT(real, values) PASTE(vstore, LANES)(real, 0, values)
#else
#define Real float
#define JOINED(values) values[0]
#define SPLIT(real, values) values[0] = real
#endif

KERNEL(peak_fma, OUTPUT(0, y, f32), VALUE(uint, rounds) AND VALUE(float, factor) AND VALUE(float, addend)) {
    // Chains that began alike would be worked out only once.
    float lanes[LANES], count = 0.0f;
    EACH(lane, LANES) lanes[lane] = to_float(LOCAL_ID + lane);
    Real start = JOINED(lanes), chains[CHAINS], gained = 0.0f;
    EACH(chain, CHAINS) chains[chain] = start + to_float(chain);
    for (uint done = 0u; done < rounds; done++)
        EACH(turn, 16) EACH(chain, CHAINS) chains[chain] = chains[chain] * factor + addend;

    EACH(chain, CHAINS) gained += chains[chain] - start - to_float(chain);
    SPLIT(gained, lanes);
    EACH(lane, LANES) count += lanes[lane];
    PUT(f32, y, GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, count);
}
