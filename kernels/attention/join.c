// A team puts together one output from the parts that decode.c left.
#define LANE_COUNT 8
#include "../prelude/vectors.h"
#include "../prelude/functions.h"
#include "softmax.h"

STRUCT(Part, float largest; float total; float sum;)
#define TEAM_SLOTS 1

FUNCTION Part part_of(float largest, float total, float sum) {
    Part part;
    part.largest = largest, part.total = total, part.sum = sum;
    return part;
}

FUNCTION Part merged(Part a, Part b) {
    float most = fmax(a.largest, b.largest), of_a = weight_of(a.largest, most), of_b = weight_of(b.largest, most);
    return part_of(most, a.total * of_a + b.total * of_b, a.sum * of_a + b.sum * of_b);
}

#if WAVE > 1
#define OTHER(value) as_float(shuffle_xor(as_uint(value), mask))
FUNCTION Part shuffled(Part part, uint mask) {
    return part_of(OTHER(part.largest), OTHER(part.total), OTHER(part.sum));
}
#endif

#include "../prelude/team.h"

KERNEL(attention_join, INPUT(0, left, f32) OUTPUT(1, y, Y_TYPE),
       VALUE(uint, heads) AND VALUE(uint, v_dim) AND VALUE(uint, parts)) {
    TEAM_MEMORY
    Index head = TEAM_ID / v_dim;
    Part whole = part_of(-F32_INF, 0.0f, 0.0f);
    for (uint part = MEMBER; head < heads && part < parts; part += to_uint(TEAM)) {
        Index at = LEFT_BY(head, part);
        Words2 weights = LOAD8(left, (at + v_dim) / 2u);
        whole = merged(whole, part_of(as_float(weights.x), as_float(weights.y), GET(f32, left, at + TEAM_ID % v_dim)));
    }
    whole = TEAM_MERGE(whole, 0u);
    if (MEMBER == 0u && head < heads) PUT(Y_TYPE, y, TEAM_ID, whole.sum * share_of(whole.total));
}
