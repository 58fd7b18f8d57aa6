// Gamma and beta for rows.c. READ_BESIDE gives those of one of `row`'s vectors.
//
// They are needed last. Asked for only then, and cold, they queue behind all the rows that the
// device has begun, and the first groups wait for memory twice. So they are fetched early: STAGED
// in shared memory where a group's threads can bring one vector each, and else into the cache.
// Weights with types of their own are just read where they are needed.
#ifdef ALIGNED
#define LOAD_BESIDE(tensor, vector) LOAD16(tensor, vector)
#else
// Three 8-byte loads leave less to shift than two vectors would.
FUNCTION Words4 joined(Words2 a, Words2 b, Words2 c, uint lanes) {
    return shifted(words4(a.x, a.y, b.x, b.y), words4(c.x, c.y, 0u, 0u), lanes % (LANES / 2u));
}
#define HALF(tensor, vector, n) LOAD8(tensor, 2u * (vector) + row.head / (LANES / 2u) + n)
#define LOAD_BESIDE(tensor, vector) \
    joined(HALF(tensor, vector, 0u), HALF(tensor, vector, 1u), HALF(tensor, vector, 2u), row.head)
#endif

#ifdef STAGED
#define STAGE SHARED Words4 staged_gamma[LOCAL_SIZE], staged_beta[LOCAL_SIZE];
#define BESIDE(tensor, vector) staged_##tensor[vector]
#else
#define STAGE
#define BESIDE(tensor, vector) LOAD_BESIDE(tensor, vector)
#endif

#ifdef OWN_WEIGHT_TYPES
#define READ_BESIDE(type, tensor, vector, lanes) READ_FROM(type, tensor, row.head + (vector) * LANES, lanes.at)
#else
#define READ_BESIDE(type, tensor, vector, lanes) lanes = unpack(BESIDE(tensor, vector));
#endif

#ifdef NO_BETA
#define EACH_WEIGHT(step) step(gamma)
#else
#define EACH_WEIGHT(step) step(gamma) step(beta)
#endif

// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#ifdef VULKAN
STAGE
#define AFFINE_MEMORY
#else
#define AFFINE_MEMORY STAGE
#endif
