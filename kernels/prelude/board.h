// Work that is cut into PARTS, each of which needs what all the others have found. A team measures a
// part, and posts POST_WORDS floats on a board. Then a team's first READERS read all the posts, and it applies them.
//
// In two launches, the first measures and the second applies. In one, the teams MEET: each measures its part,
// waits for the others, and applies while the part is still on chip. No device promises that the others
// run meanwhile, so the wait is bounded, and a kernel works out for itself what has not come. PEERS meet in
// a cluster instead, which does promise that.
//
// Parts that belong together share a section of the board, in which their posts follow a `first`. MEET is their
// number. A kernel goes through these in order:
//
//   OPEN_BOARD(section, posts)
//   GREET_PEERS                              in every thread
//   POST(first, part, values)                in every reader
//   AWAIT(first)                             says whether a reader's share of the posts `have_come`
//   EACH_POST READ_POST(first, values)       of the part POSTER
//   LEAVE_BOARD(task)                        after a barrier
//   WIPE_BOARD                               last of all
#define POSTER (MEMBER + turn * READERS)
#ifdef MEET
#define POSTS_EACH ((to_uint(MEET) + READERS - 1u) / READERS)
#define EACH_POST EACH(turn, POSTS_EACH) if (POSTER < to_uint(MEET))
#else
#define EACH_POST ROLLED for (uint turn = 0u; POSTER < parts; turn++)
#endif

#ifdef PARTS
#define BOARD(place) SHARED_WORDS(place, board)
#else
#define BOARD(place)
#define OPEN_BOARD(section, posts)
#endif

#ifdef PEERS
#include "peers.h"
#else
#define GREET_PEERS
#endif

#if defined(PARTS) && !defined(PEERS)
// A section's first words count the groups that have left it. Each section has cache lines of its own.
#define WIPERS 8u
#define OPEN_BOARD(section, posts) \
    uint board_words = WIPERS + (posts) * to_uint(POST_WORDS); \
    Index board_at = (section) * ((board_words + 31u) / 32u * 32u); \
    WARM_BOARD
#define POSTED(post) board[board_at + WIPERS + (post) * to_uint(POST_WORDS) + word]
#define POST(first, part, values) if (MEMBER == (part) % READERS) EACH(word, POST_WORDS) PIN(POSTED((first) + (part)), never_zero(values[word]));
#endif

#if defined(MEET) && !defined(PEERS)
// On Hopper, plain stores to words that others watch slow the whole kernel by a tenth.
#define PIN ATOMIC_OR
// The section comes to the cache while the part does.
#define WARM_BOARD if (LOCAL_ID == 0u) PIN(board[board_at + GROUP_ID * 8u % ((board_words + 7u) / 8u * 8u)], 0u);

// A word is 0 until its post has come.
#define PATIENCE 4096u
#define AWAIT(first) \
    uint posted[POSTS_EACH][POST_WORDS]; \
    bool have_come = false; \
    ROLLED for (uint tries = 0u; !have_come && tries < PATIENCE; tries++) { \
        uint least = 1u; \
        EACH(turn, POSTS_EACH) EACH(word, POST_WORDS) { \
            posted[turn][word] = POSTED((first) + min(POSTER, to_uint(MEET) - 1u)); \
            least = min(least, posted[turn][word]); \
        } \
        have_come = least != 0u; \
        if (!have_come) NAP(); \
    }
#define READ_POST(first, values) EACH(word, POST_WORDS) values[word] = as_float(~posted[turn][word]);

// The board is `zeroed`, so the last group to leave a section wipes it. No post can come later, since the
// thread that makes one also reads it.
#define LEAVE_BOARD(task) uint earlier_leavers = LOCAL_ID < WIPERS && task.is_busy ? ATOMIC_ADD(board[board_at + LOCAL_ID], 1u) : 0u;
// With a constant in place of `is_second`, which is 0, a compiler would compare at once, and hold up the writing.
#define WIPE_BOARD if (earlier_leavers == to_uint(MEET) - 1u + is_second) \
    ROLLED for (uint word = LOCAL_ID; word < board_words; word += WIPERS) board[board_at + word] = 0u;
#else
#define LEAVE_BOARD(task)
#define WIPE_BOARD
#endif

#if defined(PARTS) && !defined(MEET)
#define PIN(word, bits) word = (bits)
#define WARM_BOARD
#define AWAIT(first) bool have_come = true;
#define READ_POST(first, values) EACH(word, POST_WORDS) values[word] = as_float(~POSTED((first) + POSTER));
#endif

// A team past the last stays for the barriers, and is not busy.
STRUCT(Task, Index part; bool is_busy; bool measures; bool applies;)

FUNCTION Task task_of(Index team, Index parts, uint is_second) {
    Task task;
    task.is_busy = team < parts;
#if defined(PARTS) && !defined(MEET)
    task.measures = is_second == 0u, task.applies = !task.measures;
    task.part = task.applies ? parts - 1u - team : team;  // What was measured last is still in the cache.
#else
    task.measures = task.applies = true, task.part = team;
#endif
    if (!task.is_busy) task.part = 0u;
    return task;
}
