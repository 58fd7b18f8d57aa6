// Wipes the board on which the groups of the next launch meet.
#include "portable.h"
#include "board.h"

KERNEL(blank, OUTPUT(0, posts, u32), VALUE(uint, count)) {
    Index at = GROUP_ID * to_uint(LOCAL_SIZE) + LOCAL_ID;
    if (at < count) STORE4(posts, at, BLANK);
}
