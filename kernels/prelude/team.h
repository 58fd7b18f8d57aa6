// A team is TEAM neighbouring threads that share one row. TEAM_MERGE(part, slot) gives each of them
// the merge of all their parts. Every thread of the group must call it, and each call in a kernel
// needs a slot of its own, which saves a barrier between them.
//
// Define first: Part, merged(Part, Part), shuffled(Part, mask) where WAVE > 1, and TEAM_SLOTS.
// A kernel whose slots merge in different ways defines MERGED in place of merged.
#ifndef MERGED
#define MERGED(a, b, slot) merged(a, b)
#endif

#ifndef OWN_WAVE_MERGE
FUNCTION Part wave_merge(Part part, uint lanes, uint slot) {
#if WAVE > 1
    UNROLL for (uint mask = 1u; mask < to_uint(WAVE); mask *= 2u)
        if (mask < lanes) part = MERGED(part, shuffled(part, mask), slot);
#endif
    return part;
}
#endif

#ifdef CLUSTER
#include "cluster.h"
#else
#define MEMBER (LOCAL_ID % to_uint(TEAM))
#define TEAM_ID (GROUP_ID * to_uint(LOCAL_SIZE / TEAM) + LOCAL_ID / to_uint(TEAM))
#define GROUP_WAVES (LOCAL_SIZE / WAVE)
#define TEAM_WAVES (TEAM / WAVE)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#if defined(VULKAN) && TEAM > WAVE
SHARED Part team_parts[TEAM_SLOTS * GROUP_WAVES];
#endif
#if defined(VULKAN) || TEAM <= WAVE
#define TEAM_MEMORY
#define TEAM_MERGE(part, slot) team_merge(part, slot)
#define TEAM_PARAMETERS Part part, uint slot
#else
#define TEAM_MEMORY SHARED Part team_parts[TEAM_SLOTS * GROUP_WAVES];
#define TEAM_MERGE(part, slot) team_merge(part, slot, team_parts)
#define TEAM_PARAMETERS Part part, uint slot, SHARED_POINTER Part* team_parts
#endif

FUNCTION Part team_merge(TEAM_PARAMETERS) {
    part = wave_merge(part, to_uint(TEAM), slot);
#if TEAM > WAVE
    uint own = slot * to_uint(GROUP_WAVES) + LOCAL_ID / to_uint(WAVE);
    uint first = own - MEMBER / to_uint(WAVE);
    if (LOCAL_ID % to_uint(WAVE) == 0u) team_parts[own] = part;
    BARRIER();
    // A tree in shared memory, until what is left fits in one wave.
    UNROLL for (uint left = to_uint(TEAM_WAVES) / 2u; left >= to_uint(WAVE); left /= 2u) {
        uint at = first + MEMBER;
        if (MEMBER < left) team_parts[at] = MERGED(team_parts[at], team_parts[at + left], slot);
        BARRIER();
    }
    uint lanes = to_uint(TEAM_WAVES < WAVE ? TEAM_WAVES : WAVE);
    part = wave_merge(team_parts[first + LOCAL_ID % lanes], lanes, slot);
#endif
    return part;
}
#endif
