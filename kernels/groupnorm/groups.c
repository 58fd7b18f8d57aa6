// A team joins what slabs.c found for one group's channels into its mean and inverse deviation.
#include "../prelude/portable.h"
#include "../layernorm/sums.h"

KERNEL(groupnorm_groups, INPUT(0, found, f32) OUTPUT(1, moments, f32),
       VALUE(uint, rows) AND VALUE(uint, area) AND VALUE(uint, channels) AND VALUE(uint, groups) AND
       VALUE(uint, slabs) AND VALUE(float, eps)) {
    TEAM_MEMORY
    uint share = channels / groups, parts = TEAM_ID < rows ? slabs * share : 0u;
    Index first = TEAM_ID / groups * slabs * channels + TEAM_ID % groups * share;
#define FOUND(part) LOAD8(found, first + to_index((part) / share) * channels + (part) % share)
#define PIXELS(part) to_float(min(area - (part) / share * to_uint(SLAB), to_uint(SLAB)))

    float total = 0.0f, squares = 0.0f, count = to_float(area) * to_float(share);
    for (uint part = MEMBER; part < parts; part += to_uint(TEAM))
        total += as_float(FOUND(part).x) * PIXELS(part);
    float mean = TEAM_MERGE(total, 0u) / count;
    for (uint part = MEMBER; part < parts; part += to_uint(TEAM)) {
        Words2 known = FOUND(part);
        float offset = as_float(known.x) - mean;
        squares += as_float(known.y) + PIXELS(part) * offset * offset;
    }
    float scale = inverse_sqrt(TEAM_MERGE(squares, 1u) / count + eps);
    if (MEMBER == 0u && TEAM_ID < rows) STORE8(moments, TEAM_ID, words2(as_uint(mean), as_uint(scale)));
}
