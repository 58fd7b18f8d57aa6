// For a reduction down the columns of a matrix. A group is WIDTH vectors wide, so that neighbouring
// threads read neighbouring memory, and SLICES threads high, which take the rows in turn.
//
// Each thread leaves a Part for each of its lanes. Then teams merge a column each, and neighbouring
// teams have neighbouring columns to write. The manifest defines TEAM as SLICES / LANE_COUNT, or 1.
// Include team.h first.
#define WIDTH to_uint(LOCAL_SIZE / SLICES)
#define SLICE (LOCAL_ID / WIDTH)
#define ACROSS (LOCAL_ID % WIDTH)

// OpenCL wants local memory declared in the kernel, and GLSL outside it. The 4 spreads lanes over the banks.
#ifdef VULKAN
SHARED Part lane_parts[LANE_COUNT][LOCAL_SIZE + 4];
#define SLICE_MEMORY
#else
#define SLICE_MEMORY TEAM_MEMORY SHARED Part lane_parts[LANE_COUNT][LOCAL_SIZE + 4];
#endif
#define LEAVE(lane, part) lane_parts[lane][LOCAL_ID] = part

// Runs `body` once for each of the group's WIDTH * LANES columns, with `whole` the merge of its parts.
#define EACH_COLUMN(column, whole, body) \
    BARRIER(); \
    EACH(turn, LANE_COUNT * TEAM / SLICES) { \
        uint column = (turn * to_uint(LOCAL_SIZE) + LOCAL_ID) / to_uint(TEAM), own = MEMBER * WIDTH + column / LANES; \
        Part whole = lane_parts[column % LANES][own]; \
        EACH(next, SLICES / TEAM - 1) \
            whole = merged(whole, lane_parts[column % LANES][own + (next + 1u) * to_uint(TEAM) * WIDTH]); \
        whole = TEAM_MERGE(whole, 0u); \
        if (MEMBER == 0u) body \
    }
