// What a generated kernel is made of. It defines LANE_COUNT, the elements in one of its vectors; the
// manifest defines VECTORS, how many of them a thread owns.
#include "vectors.h"
#include "functions.h"

#define TILE (LOCAL_SIZE * VECTORS * LANES)
// Neighbouring threads own neighbouring vectors.
#define OWN_VECTOR(v) ((GROUP_ID * to_uint(VECTORS) + (v)) * to_uint(LOCAL_SIZE) + LOCAL_ID)

// Two vectors, of which a view takes every other element.
#define READ_PAIRS(type, tensor, vector, words) EACH(second, 2) READ(type, tensor, (vector) + second, words[second])
#define OF_PAIRS(type, words, k) LANE(type, words[(k) / LANES], (k) % LANES)
