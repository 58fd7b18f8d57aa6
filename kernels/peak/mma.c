// NVIDIA's tensor cores, from Ampere on. `ones` is a register full of factors.
#include "../prelude/portable.h"

#define CHAINS 8
#if FORM == 2
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#elif FORM == 1
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#else
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#endif

KERNEL(peak_mma, OUTPUT(0, y, f32), VALUE(uint, rounds) AND VALUE(uint, ones)) {
    float sums[CHAINS][4];
    EACH(chain, CHAINS) EACH(place, 4) sums[chain][place] = to_float(chain);
    for (uint done = 0u; done < rounds; done++)
        EACH(chain, CHAINS)
            asm volatile(MMA " {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
                         : "+f"(sums[chain][0]), "+f"(sums[chain][1]), "+f"(sums[chain][2]), "+f"(sums[chain][3])
                         : "r"(ones));
    float count = 0.0f;
    EACH(chain, CHAINS) EACH(place, 4) count += sums[chain][place] - to_float(chain);
    PUT(f32, y, GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID, count);
}
