// With the channels last, a group of channels is too narrow to read alone, so a few neighbouring groups
// form a band. A work group takes `span` of the band's pixels, `lines` of them side by side, and each
// thread keeps one vector of channels. A band that is wider than a work group is also cut into slices.
//
// A vector has lanes of at most two groups: its two sides. A team for each group joins the sides that
// the threads have found. A band's parts exchange those results on a board, or as the PEERS of a cluster.
//
// A thread reads HELD vectors at a time. The first KEPT of them wait in shared memory, and the last
// ones in registers. Only those between are read again.
#include "../prelude/vectors.h"
#include "../prelude/board.h"
#include "../prelude/divisor.h"
#include "moments.h"

#define MOST_TEAMS 32
#ifdef PEERS
#include "peers.h"
#endif

#define TABLES \
    SHARED Moments sides[2 * LOCAL_SIZE]; SHARED float group_means[MOST_TEAMS], group_scales[MOST_TEAMS]; \
    SHARED Words4 kept[KEPT * LOCAL_SIZE + 1];
// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#ifdef VULKAN
TABLES
#undef TABLES
#define TABLES
#endif

#define OVER(number, divisor) to_uint(quotient(number, divisor))
// A part's pixels and channels.
#define BEGIN(part) (OVER(part, slices) * span)
#define END(part) min(BEGIN(part) + span, area)
#define LEFT(part) (first + ((part) - OVER(part, slices) * slices.size) * width.size * LANES)
#define RIGHT(part) min(LEFT(part) + width.size * LANES, last)
// Those of its channels that are in the team's group.
#define FROM(part) max(start, LEFT(part))
#define TO(part) min(start + share.size, RIGHT(part))
// The sides lie in the order of their channels, so a group's are neighbours.
#define SIDES_BEFORE(channel) ((((channel) - left) / LANES + ((channel) - left + LANES - 1u) / LANES) * lines.size)

#define AT(pixel, channel) ((image * area + (pixel)) * channels + (channel))
#define VECTOR(turn) (top + (turn) * stride)
#define LOAD(turn) EACH(v, HELD) if ((turn) + v < turns) { READ(X_TYPE, x, VECTOR((turn) + v), held[v]) }
#define KEEP(turn) kept[(turn) * to_uint(LOCAL_SIZE) + LOCAL_ID]
#define POSTS_OF(other) ((task.part - part) * teams + team * parts.size) * 3u + (other)

KERNEL(groupnorm_bands,
       INPUT(0, x, X_TYPE) INPUT(1, gamma, GAMMA_TYPE) INPUT(2, beta, BETA_TYPE) OUTPUT(3, y, Y_TYPE) BOARD(4),
       VALUE(uint, batch) AND VALUE(uint, area) AND VALUE(uint, channels) AND VALUE(uint, span) AND VALUE(Divisor, lines) AND
       VALUE(Divisor, share) AND VALUE(Divisor, bands) AND VALUE(Divisor, width) AND VALUE(Divisor, slices) AND
       VALUE(Divisor, parts) AND VALUE(uint, teams) AND VALUE(uint, team_log2) AND VALUE(uint, affine) AND
       VALUE(uint, silu) AND VALUE(float, eps) AND VALUE(uint, lag)) {
    JOIN_MEMORY
    TABLES
#ifdef PEERS
    SHARED Mailbox mailbox;
    open_mailbox(&mailbox, teams);
#endif
    Task task = task_of(GROUP_ID, to_index(batch) * bands.size * parts.size, lag);
    Index band = quotient(task.part, parts), image = quotient(band, bands);
    uint part = to_uint(task.part - band * parts.size);
    uint first = to_uint(band - image * bands.size) * teams * share.size, last = min(first + teams * share.size, channels);
    uint team = LOCAL_ID / to_uint(TEAM), start = first + min(team, teams) * share.size, left = LEFT(part);
    uint line = OVER(LOCAL_ID, width), column = LOCAL_ID - line * width.size, channel = left + column * LANES;
    uint pixel = BEGIN(part) + line, end = task.is_busy && line < lines.size && channel < last ? END(part) : 0u;
    uint turns = pixel < end ? OVER(end - 1u - pixel, lines) + 1u : 0u;
    channel = min(channel, last - LANES);
    uint group = OVER(channel - first, share), low_lanes = min(first + (group + 1u) * share.size - channel, LANES);
    Index top = AT(pixel, channel) / LANES, stride = to_index(lines.size) * (channels / LANES);

    uint held[HELD][WORDS(X_TYPE)], done = task.measures || turns == 0u ? 0u : (turns - 1u) / to_uint(HELD) * to_uint(HELD);
    LOAD(done)
    if (task.measures) {
        // Welford's update.
        float means[LANES], squares[LANES], count = 0.0f;
        EACH(k, LANES) means[k] = squares[k] = 0.0f;
        ROLLED for (bool goes_on = true; goes_on; done += goes_on ? to_uint(HELD) : 0u) {
            goes_on = done + to_uint(HELD) < turns;
#if KEPT > 0
            if (goes_on && done < to_uint(KEPT)) EACH(v, HELD) KEEP(done + v) = words4(held[v][0], held[v][1], held[v][2], held[v][3]);
#endif
            EACH(v, HELD) if (done + v < turns) {
                float weight = fast_reciprocal(count += 1.0f);
                EACH(k, LANES) {
                    float value = LANE(X_TYPE, held[v], k), ahead = value - means[k];
                    means[k] += ahead * weight;
                    squares[k] += ahead * (value - means[k]);
                }
            }
            LOAD(done + to_uint(HELD))
        }
        if (line < lines.size) EACH(side, 2) {
            float lanes = to_float(side == 0u ? low_lanes : LANES - low_lanes), total = 0.0f, spread = 0.0f;
            EACH(k, LANES) if ((k < low_lanes) == (side == 0u)) total += means[k];
            float mean = per(total, lanes);
            EACH(k, LANES) if ((k < low_lanes) == (side == 0u)) spread += squares_about(moments(means[k], squares[k], count), mean);
            sides[(2u * column + side) * lines.size + line] = moments(mean, spread, lanes * count);
        }
    }
    uint gammas[WORDS(GAMMA_TYPE)], betas[WORDS(BETA_TYPE)];
    READ(GAMMA_TYPE, gamma, channel / LANES, gammas)
    READ(BETA_TYPE, beta, channel / LANES, betas)
    BARRIER();
#ifdef PEERS
    __cluster_barrier_wait();
#endif

    MAY_SKIP_UNLESS(LOCAL_ID / to_uint(WAVE) * to_uint(WAVE) < teams * to_uint(TEAM)) {
        Moments seen = NO_MOMENTS;
        uint from = SIDES_BEFORE(FROM(part)) + MEMBER, to = task.measures && FROM(part) < TO(part) ? SIDES_BEFORE(TO(part)) : 0u;
        MAY_SKIP_UNLESS(task.measures) JOIN(seen, ROLLED for (uint at = from; at < to; at += to_uint(TEAM)), sides[at], 0u)
#ifdef PEERS
        seen = team < teams && MEMBER < PEERS ? exchanged(seen, &mailbox, team, part, MEMBER) : NO_MOMENTS;
        JOIN(seen, ONCE, seen, 2u)
#elif defined(PARTS)
        if (task.measures && task.is_busy && MEMBER == 0u && team < teams) POST(POSTS_OF(part), parts.size, 3, seen.of)
        seen = NO_MOMENTS;
        if (task.applies && task.is_busy && start < last) ROLLED for (uint other = MEMBER; other < parts.size; other += to_uint(TEAM)) {
            Moments posted;
            bool has_come;
            AWAIT(POSTS_OF(other), parts.size, 3, posted.of, has_come)
            if (has_come) seen = joined(seen, posted);
#if defined(RELAY) || defined(MEET)
            else ROLLED for (uint place = BEGIN(other); place < END(other); place++)
                ROLLED for (uint at = FROM(other); at < TO(other); at++)
                    seen = joined(seen, moments(GET(X_TYPE, x, AT(place, at)), 0.0f, 1.0f));
#endif
        }
        MAY_SKIP_UNLESS(task.applies) JOIN(seen, ONCE, seen, 2u)
#endif
        if (MEMBER == 0u && team < teams) {
            group_means[team] = seen.MEAN;
            group_scales[team] = inverse_sqrt(per(seen.SQUARES, seen.COUNT) + eps);
        }
    }
    if (!task.applies) return;
    BARRIER();

    float gains[LANES], shifts[LANES];
    uint high = low_lanes < LANES ? group + 1u : group;
    float low_mean = group_means[group], low_scale = group_scales[group], high_mean = group_means[high], high_scale = group_scales[high];
    EACH(k, LANES) {
        gains[k] = (k < low_lanes ? low_scale : high_scale) * (affine != 0u ? LANE(GAMMA_TYPE, gammas, k) : 1.0f);
        shifts[k] = (affine != 0u ? LANE(BETA_TYPE, betas, k) : 0.0f) - (k < low_lanes ? low_mean : high_mean) * gains[k];
    }
    // Backwards, so that writing begins with what is still in the registers, or in the cache.
    ROLLED for (; done < turns; done -= to_uint(HELD)) {
        EACH(v, HELD) if (done + v < turns) {
            float results[LANES];
            EACH(k, LANES) results[k] = LANE(X_TYPE, held[v], k) * gains[k] + shifts[k];
            if (silu != 0u) EACH(k, LANES) results[k] *= fast_reciprocal(1.0f + fast_exp2(-1.44269504f * results[k]));
            WRITE(Y_TYPE, y, VECTOR(done + v), results)
        }
        if (done == 0u) break;
        if (done > to_uint(KEPT)) EACH(v, HELD) { READ(X_TYPE, x, VECTOR(done - to_uint(HELD) + v), held[v]) }
#if KEPT > 0
        else EACH(v, HELD) {
            Words4 moved = KEEP(done - to_uint(HELD) + v);
            held[v][0] = moved.x, held[v][1] = moved.y, held[v][2] = moved.z, held[v][3] = moved.w;
        }
#endif
    }
}
