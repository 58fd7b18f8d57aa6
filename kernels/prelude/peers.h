// board.h for parts that MEET as a cluster of PEERS groups. Each has a copy of their section, of up to MOST_POSTS.
#include "mailbox.h"

#undef CLUSTERED
#define CLUSTERED __cluster_dims__(PEERS, 1, 1)

#define OPEN_BOARD(section, posts) \
    SHARED Barrier barrier; SHARED float mailbox[MOST_POSTS][POST_WORDS]; \
    uint mail_bytes = (posts) * sizeof mailbox[0]; \
    if (LOCAL_ID == 0u) open_barrier(&barrier); \
    __syncwarp(); \
    __cluster_barrier_arrive_relaxed();

// Every thread comes here before its team posts. All mailboxes are open then.
#define GREET_PEERS __cluster_barrier_wait(); if (LOCAL_ID == 0u) expect_bytes(&barrier, mail_bytes);

#define POST(first, part, values) ROLLED for (uint peer = MEMBER; peer < PEERS; peer += READERS) \
    EACH(word, POST_WORDS) send(values[word], peer, &mailbox[(first) + (part)][word], &barrier);
#define AWAIT(first) while (!is_full(&barrier)) {} bool have_come = true;
#define READ_POST(first, values) EACH(word, POST_WORDS) values[word] = mailbox[(first) + POSTER][word];
