// Work that is cut into PARTS, each of which needs what all the others have found. A team measures a
// part and posts its results on a board of floats. Later another reads all the posts, and applies them.
//
// That takes two launches, or one in which the groups RELAY: those that apply follow `lag` parts behind
// those that measure, so they find their data in the cache. Or they MEET: each team measures its part, waits
// for the others, and applies. Both need blank.c to have run before. No device promises an order, so the
// wait for a post is bounded, and a kernel works out what has not come.
#ifndef PARTS
#define BOARD(place)
#elif defined(VULKAN)
#define BOARD(place) VIEW(place, coherent volatile, uint, board)
#else
#define BOARD(place) GLOBAL volatile uint* board,
#endif

// A team past the last stays for the barriers, and is not busy.
STRUCT(Task, Index part; bool is_busy; bool measures; bool applies;)

// Of two launches, the first has a lag of 0.
FUNCTION Task task_of(Index team, Index parts, uint lag) {
    Task task;
#ifdef RELAY
    task.is_busy = team < 2u * parts;
    bool is_last = team >= 2u * parts - lag;
    task.applies = is_last || (team >= lag && (team - lag) % 2u == 0u);
    task.measures = !task.applies;
    task.part = team < lag ? team : is_last ? team - parts : (team - lag) / 2u + (task.applies ? 0u : lag);
#elif defined(PARTS) && !defined(MEET)
    task.is_busy = team < parts, task.measures = lag == 0u, task.applies = lag != 0u;
    task.part = task.applies ? parts - 1u - team : team;  // What was measured last is still in the cache.
#else
    task.is_busy = team < parts, task.measures = task.applies = true, task.part = team;
#endif
    if (!task.is_busy) task.part = 0u;
    return task;
}

// How often a thread looks for a post.
#if defined(RELAY) || defined(MEET)
#define PATIENCE 4096
#else
#define PATIENCE 1
#endif

// A NaN that no post holds.
#define BLANK 0xFFFFFFFFu
// A part has `count` posts, which lie `parts` apart so that neighbouring threads read neighbouring ones.
#define POST(at, parts, count, values) \
    EACH(post, count) board[(at) + post * (parts)] = min(as_uint(values[post]), BLANK - 1u);

// Reads them, and says whether all have come.
#define AWAIT(at, parts, count, values, has_come) { \
    has_come = false; \
    ROLLED for (uint tries = 0u; !has_come && tries < to_uint(PATIENCE); tries++) { \
        has_come = true; \
        EACH(post, count) { \
            uint word = board[(at) + post * (parts)]; \
            values[post] = as_float(word); \
            has_come = word != BLANK && has_come; \
        } \
    } \
}
