// A SHELF of shared memory holds the second of a thread's two chunks. That doubles the part that a work group
// can hold. A thread reads only what it has brought itself, so it needs no barrier.

// The tensors lie one behind the other, and a vector of those before this one has so many words.
#define SHELVED(before) shelf[((before / 4u + piece) * HELD + v) * LOCAL_SIZE + LOCAL_ID]

#define SHELVE(type, held, before) EACH(v, HELD) EACH(piece, WORDS(type) / 4u) { \
    SHELVED(before) = words4(held[v][4u * piece], held[v][4u * piece + 1u], \
                             held[v][4u * piece + 2u], held[v][4u * piece + 3u]); \
}

#define LOAD_SHELVED(type, held, before) EACH(v, HELD) EACH(piece, WORDS(type) / 4u) { \
    Words4 moved = SHELVED(before); \
    held[v][4u * piece] = moved.x, held[v][4u * piece + 1u] = moved.y; \
    held[v][4u * piece + 2u] = moved.z, held[v][4u * piece + 3u] = moved.w; \
}
