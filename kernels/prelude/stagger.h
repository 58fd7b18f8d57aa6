// Work groups that start together get their data together. Then they all compute or wait while the memory idles,
// and so do those that follow them. So the groups of the first STAGGERED threads start one after another. Each
// moves so many `bytes`, and they start at the `pace` of so many bytes a cycle, but for the first 8 MB.
#if defined(STAGGERED) && defined(CYCLES)
#define STAGGER(bytes, pace) if (GROUP_ID < to_uint(STAGGERED / LOCAL_SIZE) && to_uint(GROUP_ID) * (bytes) > 8000000u) { \
    uint wait = (to_uint(GROUP_ID) * (bytes) - 8000000u) / (pace); \
    if (LOCAL_ID == 0u) for (uint began = CYCLES; CYCLES - began < wait;) {} \
    BARRIER(); \
}
#else
#define STAGGER(bytes, pace)
#endif
