// Parts that are GATHERED in the launch that finds them, which saves a second one. Each group but a result's last
// hands in its words, and ends. The last one waits for them. Only for NVIDIA, where a group that waits holds up no
// other: the manifest has fewer of those than the device has multiprocessors.
//
// The slots are `zeroed` scratch. No word that is handed in is 0, and whoever takes one clears its slot.
#ifdef GATHERED
#define SLOTS_TO_GATHER(place) SHARED_WORDS(place, slots)
#define HAND_IN(at, bits) ATOMIC_OR(slots[at], bits)

#define TAKE(at, apart, count, words) { \
    ROLLED for (uint least = 0u; least == 0u;) { \
        EACH(word, count) words[word] = slots[(at) + word * (apart)]; \
        least = words[0]; \
        EACH(word, count) least = min(least, words[word]); \
    } \
    EACH(word, count) slots[(at) + word * (apart)] = 0u; \
}
#else
#define SLOTS_TO_GATHER(place)
#endif
