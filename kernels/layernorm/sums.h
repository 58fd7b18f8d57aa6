// Sums of floats over a team.
#define Part float
#define TEAM_SLOTS 2

FUNCTION float merged(float a, float b) { return a + b; }
#if WAVE > 1
FUNCTION float shuffled(float value, uint mask) { return as_float(shuffle_xor(as_uint(value), mask)); }
#endif

#include "../prelude/team.h"
