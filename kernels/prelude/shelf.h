// A SHELF of shared memory holds the second of a thread's two chunks. That doubles the part that a work group
// can hold. A thread reads only what it has brought itself, so it needs no barrier.

// The tensors lie one behind the other, and a vector of those before this one has so many words.
#define SHELVED(before) shelf[((before / 4u + piece) * HELD + v) * LOCAL_SIZE + LOCAL_ID]

#define SHELVE(type, tensor, before) EACH(v, HELD) EACH(piece, WORDS(type) / 4u) { \
    SHELVED(before) = words4(got_##tensor[v][4u * piece], got_##tensor[v][4u * piece + 1u], \
                             got_##tensor[v][4u * piece + 2u], got_##tensor[v][4u * piece + 3u]); \
}

#define LOAD_SHELVED(type, tensor, before) EACH(v, HELD) EACH(piece, WORDS(type) / 4u) { \
    Words4 moved = SHELVED(before); \
    got_##tensor[v][4u * piece] = moved.x, got_##tensor[v][4u * piece + 1u] = moved.y; \
    got_##tensor[v][4u * piece + 2u] = moved.z, got_##tensor[v][4u * piece + 3u] = moved.w; \
}
