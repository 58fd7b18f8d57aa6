// One cell is read back, and the compiler cannot know which, so it must keep every write.
#include "../prelude/portable.h"

#ifdef VULKAN
SHARED uint cells[WORDS];
#endif

KERNEL(fill_shared, OUTPUT(0, y, u32), VALUE(uint, word) AND VALUE(uint, place)) {
#ifndef VULKAN
    SHARED uint cells[WORDS];
#endif
    for (uint at = LOCAL_ID; at < to_uint(WORDS); at += to_uint(LOCAL_SIZE)) cells[at] = word;
    BARRIER();
    if (LOCAL_ID == 0u) STORE4(y, GROUP_ID, cells[place]);
}
