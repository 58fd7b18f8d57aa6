// team.h for a team of CLUSTER groups, on CUDA devices with `clusters`. Those groups run at the same
// time and can write one another's shared memory, so a long row gets several multiprocessors in one
// launch. A Part is a float.
//
// Each wave posts its part to every group's mailbox.
#include "mailbox.h"

#define MEMBER (to_uint(GROUP_ID % CLUSTER) * to_uint(LOCAL_SIZE) + LOCAL_ID)
#define TEAM_ID (GROUP_ID / CLUSTER)
#define TEAM_WAVES (TEAM / WAVE)

struct Mailbox { Barrier barrier; Part parts[TEAM_WAVES]; };

#define TEAM_MEMORY SHARED Mailbox mailboxes[TEAM_SLOTS]; open_mailboxes(mailboxes);
#define TEAM_MERGE(part, slot) team_merge(part, slot, mailboxes + (slot))

FUNCTION void open_mailboxes(Mailbox* boxes) {
    if (LOCAL_ID < TEAM_SLOTS) open_barrier(&boxes[LOCAL_ID].barrier);
    __syncwarp();
    __cluster_barrier_arrive_relaxed();
}

FUNCTION Part team_merge(Part part, uint slot, Mailbox* box) {
    uint lane = LOCAL_ID % WAVE;
    part = wave_merge(part, WAVE, slot);
    // Every mailbox is open once this returns. A grid has one layer, but without a test ptxas would wait before the loads.
    if (slot == 0u && gridDim.z == 1u) __cluster_barrier_wait();
    if (LOCAL_ID == 0u) expect_bytes(&box->barrier, sizeof box->parts);
    if (lane < CLUSTER) send(part, lane, box->parts + MEMBER / WAVE, &box->barrier);
    while (!is_full(&box->barrier)) {}
    part = box->parts[lane];
    UNROLL for (uint at = WAVE; at < TEAM_WAVES; at += WAVE) part = MERGED(part, box->parts[at + lane], slot);
    return wave_merge(part, WAVE, slot);
}

static_assert(TEAM == CLUSTER * LOCAL_SIZE && TEAM_WAVES % WAVE == 0, "a lane takes whole rounds of parts");
