// Work that is cut into parts, each of which needs what all the others have found. They post it on a
// board of floats. Either the kernel runs twice, to MEASURE and then to APPLY, or its groups MEET.
//
// To meet, a group keeps its data in registers and waits for the others' posts, so memory is read once.
// blank.c must have run before. No device promises that the others are running, so the wait is bounded,
// and a kernel works out for itself what has not come.
#if defined(MEASURE) || defined(MEET)
#define POSTS
#endif
#if defined(APPLY) || defined(MEET)
#define READS_POSTS
#endif

#ifdef APPLY
#define HOLDS_NOTHING true
#else
#define HOLDS_NOTHING false
#endif

#if !defined(POSTS) && !defined(READS_POSTS)
#define BOARD(place)
#elif defined(VULKAN)
#define BOARD(place) VIEW(place, coherent volatile, uint, board)
#else
#define BOARD(place) GLOBAL volatile uint* board,
#endif

// How often a thread looks for a post.
#ifdef MEET
#define PATIENCE 4096
#else
#define PATIENCE 1
#endif

// A NaN that no post holds.
#define BLANK 0xFFFFFFFFu
#define POST(at, value) board[at] = min(as_uint(value), BLANK - 1u)

// Reads `count` posts from `at` on, and says whether all have come.
#define AWAIT(at, count, values, has_come) { \
    has_come = false; \
    for (uint tries = 0u; !has_come && tries < to_uint(PATIENCE); tries++) { \
        has_come = true; \
        EACH(post, count) { \
            uint word = board[(at) + post]; \
            values[post] = as_float(word); \
            has_come = word != BLANK && has_come; \
        } \
    } \
}
