// A team is TEAM neighbouring threads that share one row. TEAM_MERGE(part, slot) gives each of them
// the merge of all their parts. Every thread of the group must call it, and each call in a kernel
// needs a slot of its own, which saves a barrier between them.
//
// Define first: Part, merged(Part, Part), shuffled(Part, mask) where WAVE > 1, and TEAM_SLOTS.
// Where the manifest defines no TEAM, it is 2 to the power of the kernel's argument `team_log2`.
// A kernel whose slots merge in different ways defines MERGED in place of merged.
#ifndef MERGED
#define MERGED(a, b, slot) merged(a, b)
#endif

#ifdef TEAM
#define LARGEST_TEAM TEAM
#define GROUP_TEAMS to_uint(LOCAL_SIZE / TEAM)
#if TEAM == LOCAL_SIZE
#define HAS_ONE_TEAM
#endif
#else
#define TEAM (1u << team_log2)
#define LARGEST_TEAM LOCAL_SIZE
#define GROUP_TEAMS (LAUNCHED_SIZE >> team_log2)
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
// A compiler does not see that a whole group has one team, and would work out its row in every thread.
#ifdef HAS_ONE_TEAM
#define MEMBER LOCAL_ID
#define TEAM_ID GROUP_ID
#else
#define MEMBER (LOCAL_ID % to_uint(TEAM))
#define TEAM_ID (GROUP_ID * GROUP_TEAMS + LOCAL_ID / to_uint(TEAM))
#endif
#define GROUP_WAVES (LOCAL_SIZE / WAVE)

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#if defined(VULKAN) && LARGEST_TEAM > WAVE
SHARED Part team_parts[TEAM_SLOTS * GROUP_WAVES];
#endif
#if defined(VULKAN) || LARGEST_TEAM <= WAVE
#define TEAM_MEMORY
#define TEAM_MERGE(part, slot) team_merge(part, slot, to_uint(TEAM))
#define TEAM_PARAMETERS Part part, uint slot, uint team
#else
#define TEAM_MEMORY SHARED Part team_parts[TEAM_SLOTS * GROUP_WAVES];
#define TEAM_MERGE(part, slot) team_merge(part, slot, to_uint(TEAM), team_parts)
#define TEAM_PARAMETERS Part part, uint slot, uint team, SHARED_POINTER Part* team_parts
#endif

FUNCTION Part team_merge(TEAM_PARAMETERS) {
#if LARGEST_TEAM > WAVE
    if (WAVE == 1 || team > to_uint(WAVE)) {
        part = wave_merge(part, to_uint(WAVE), slot);
        uint own = slot * to_uint(GROUP_WAVES) + LOCAL_ID / to_uint(WAVE), member = LOCAL_ID & (team - 1u);
        uint first = own - member / to_uint(WAVE), waves = team / to_uint(WAVE);
        if (LOCAL_ID % to_uint(WAVE) == 0u) team_parts[own] = part;
        BARRIER();
        // A tree in shared memory, until what is left fits in one wave.
        UNROLL for (uint left = to_uint(LARGEST_TEAM / WAVE) / 2u; left >= to_uint(WAVE); left /= 2u) {
            uint at = first + member;
            if (member < left && left < waves) team_parts[at] = MERGED(team_parts[at], team_parts[at + left], slot);
            BARRIER();
        }
        team = min(waves, to_uint(WAVE));
        part = team_parts[first + (LOCAL_ID & (team - 1u))];
    }
#endif
    return wave_merge(part, team, slot);
}
#endif
