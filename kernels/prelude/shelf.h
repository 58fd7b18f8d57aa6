// A SHELF of shared memory holds the second of a thread's two chunks, on CUDA. That doubles the row
// that a cluster can hold. A thread reads only what it has brought itself, so it needs no barrier.
extern __shared__ Words4 shelf[];

// The tensors lie one behind the other, and a vector of those before this one has so many words.
#define SHELVED(before) shelf[((before / 4u + piece) * HELD + v) * LOCAL_SIZE + LOCAL_ID]

// Starts the copy, and asks the cache for the first chunk, which is read after it.
#define SHELVE(type, tensor, before) EACH(piece, WORDS(type) / 4u) { \
    chunk = own.begin + CHUNK; \
    EACH(v, HELD) if (IS_OWN(v)) \
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address_of(&SHELVED(before))), \
                     "l"(&LOAD16(tensor, IN_TENSOR(v) * (WORDS(type) / 4u) + piece)) : "memory"); \
    chunk = own.begin; \
    EACH(v, HELD) if (IS_OWN(v)) PREFETCH16(tensor, IN_TENSOR(v) * (WORDS(type) / 4u) + piece); \
}

#define AWAIT_SHELF() asm volatile("cp.async.wait_all;" ::: "memory")

#define LOAD_SHELVED(type, tensor, before) EACH(v, HELD) EACH(piece, WORDS(type) / 4u) { \
    Words4 moved = SHELVED(before); \
    got_##tensor[v][4u * piece] = moved.x, got_##tensor[v][4u * piece + 1u] = moved.y; \
    got_##tensor[v][4u * piece + 2u] = moved.z, got_##tensor[v][4u * piece + 3u] = moved.w; \
}
