// What a generated kernel is made of. It defines LANE_COUNT, the elements in one of its vectors; the
// manifest defines VECTORS, how many of them a thread owns.
#include "vectors.h"
#include "functions.h"

#define TILE (LOCAL_SIZE * VECTORS * LANES)
// Neighbouring threads own neighbouring vectors.
#define OWN_VECTOR(v) ((GROUP_ID * to_uint(VECTORS) + (v)) * to_uint(LOCAL_SIZE) + LOCAL_ID)
