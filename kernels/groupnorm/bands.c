// With the channels last, a group of channels is too narrow to read alone, so a few neighbouring groups
// form a band. A work group takes `span` of the band's pixels, `lines` of them side by side, and each
// thread keeps one vector of channels. A band that is wider than a work group is also cut into slices.
//
// A vector has lanes of at most two groups: its two sides. A team for each group joins the sides that
// the threads have found. If the band has several parts, they exchange those results on a board.
#include "../prelude/vectors.h"
#include "../prelude/board.h"
#include "../prelude/divisor.h"
#include "moments.h"

#define MOST_TEAMS 32
#define TABLES SHARED Moments sides[2][LOCAL_SIZE]; SHARED float group_means[MOST_TEAMS], group_scales[MOST_TEAMS];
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

#define AT(pixel, channel) ((image * area + (pixel)) * channels + (channel))
#define PIXEL(chunk, v) ((chunk) + line + (v) * lines)
#define VECTOR(chunk, v) (AT(PIXEL(chunk, 0u), channel) / LANES + (v) * (lines * (channels / LANES)))
#define LOAD(chunk, v) if (PIXEL(chunk, v) < end) { READ(X_TYPE, x, VECTOR(chunk, v), held[v]) }
#define POSTS_OF(other) ((task.part - part) * GROUP_TEAMS + team * parts.size) * 3u + (other)

KERNEL(groupnorm_bands,
       INPUT(0, x, X_TYPE) INPUT(1, gamma, GAMMA_TYPE) INPUT(2, beta, BETA_TYPE) OUTPUT(3, y, Y_TYPE) BOARD(4),
       VALUE(uint, batch) AND VALUE(uint, area) AND VALUE(uint, channels) AND VALUE(uint, span) AND VALUE(uint, lines) AND
       VALUE(Divisor, share) AND VALUE(Divisor, bands) AND VALUE(Divisor, width) AND VALUE(Divisor, slices) AND
       VALUE(Divisor, parts) AND VALUE(uint, team_log2) AND VALUE(uint, affine) AND VALUE(uint, silu) AND
       VALUE(float, eps) AND VALUE(uint, lag)) {
    TEAM_MEMORY
    TABLES
    Task task = task_of(GROUP_ID, to_index(batch) * bands.size * parts.size, lag);
    Index band = quotient(task.part, parts), image = quotient(band, bands);
    uint part = to_uint(task.part - band * parts.size);
    uint first = to_uint(band - image * bands.size) * GROUP_TEAMS * share.size, last = min(first + GROUP_TEAMS * share.size, channels);
    uint team = LOCAL_ID / TEAM, start = first + team * share.size;
    uint line = OVER(LOCAL_ID, width), channel = LEFT(part) + (LOCAL_ID - line * width.size) * LANES;
    uint begin = BEGIN(part), end = task.is_busy && line < lines && channel < last ? END(part) : begin;
    channel = min(channel, last - LANES);
    uint group = OVER(channel - first, share), low_lanes = min(first + (group + 1u) * share.size - channel, LANES);

    // Backwards, so that writing begins with what is still in the registers.
    uint held[HELD][WORDS(X_TYPE)], step = lines * to_uint(HELD), chunk = begin;
    EACH(v, HELD) EACH(word, WORDS(X_TYPE)) held[v][word] = 0u;
    if (task.measures) while (chunk + step < end) chunk += step;
    EACH(v, HELD) LOAD(chunk, v)
    if (task.measures) {
        // Welford's update.
        float means[LANES], squares[LANES], count = 0.0f;
        EACH(k, LANES) means[k] = squares[k] = 0.0f;
        ROLLED for (;; chunk -= step) {
            EACH(v, HELD) if (PIXEL(chunk, v) < end) {
                float weight = fast_reciprocal(count += 1.0f);
                EACH(k, LANES) {
                    float value = LANE(X_TYPE, held[v], k), ahead = value - means[k];
                    means[k] += ahead * weight;
                    squares[k] += ahead * (value - means[k]);
                }
            }
            if (chunk == begin) break;
            EACH(v, HELD) LOAD(chunk - step, v)
        }
        EACH(side, 2) {
            float lanes = to_float(side == 0u ? low_lanes : LANES - low_lanes), total = 0.0f, spread = 0.0f;
            EACH(k, LANES) if ((k < low_lanes) == (side == 0u)) total += means[k];
            float mean = per(total, lanes);
            EACH(k, LANES) if ((k < low_lanes) == (side == 0u)) spread += squares[k] + (means[k] - mean) * count * (means[k] - mean);
            sides[side][LOCAL_ID] = moments(total * count, spread, lanes * count);
        }
    }
    BARRIER();

    Moments seen = moments(0.0f, 0.0f, 0.0f);
    if (task.measures && FROM(part) < TO(part)) {
        uint leftmost = (FROM(part) - LEFT(part)) / LANES, across = (TO(part) - LEFT(part) - 1u) / LANES + 1u - leftmost;
        ROLLED for (uint at = MEMBER; at < across * lines; at += TEAM) {
            uint column = leftmost + at % across;
            seen = merged(seen, sides[LEFT(part) + column * LANES < start ? 1 : 0][at / across * width.size + column]);
        }
    }
    uint gammas[WORDS(GAMMA_TYPE)], betas[WORDS(BETA_TYPE)];
    READ(GAMMA_TYPE, gamma, channel / LANES, gammas)
    READ(BETA_TYPE, beta, channel / LANES, betas)
#ifdef PARTS
    if (!task.measures && task.is_busy && start < last) ROLLED for (uint other = MEMBER; other < parts.size; other += TEAM) {
        Moments posted;
        bool has_come;
        AWAIT(POSTS_OF(other), parts.size, 3, posted.of, has_come)
        if (has_come) seen = merged(seen, posted);
#ifdef RELAY
        else ROLLED for (uint pixel = BEGIN(other); pixel < END(other); pixel++)
            ROLLED for (uint at = FROM(other); at < TO(other); at++)
                seen = merged(seen, moments(GET(X_TYPE, x, AT(pixel, at)), 0.0f, 1.0f));
#endif
    }
#endif
    seen = TEAM_MERGE(seen, 0u);
    if (MEMBER == 0u) {
#ifdef PARTS
        if (!task.applies && task.is_busy) POST(POSTS_OF(part), parts.size, 3, seen.of)
#endif
        group_means[team] = per(seen.TOTAL, seen.COUNT);
        group_scales[team] = inverse_sqrt(per(seen.SQUARES, seen.COUNT) + eps);
    }
    if (!task.applies) return;
    BARRIER();

    float centres[LANES], gains[LANES], shifts[LANES];
    uint high = low_lanes < LANES ? group + 1u : group;
    float low_mean = group_means[group], low_scale = group_scales[group], high_mean = group_means[high], high_scale = group_scales[high];
    EACH(k, LANES) {
        centres[k] = k < low_lanes ? low_mean : high_mean;
        gains[k] = (k < low_lanes ? low_scale : high_scale) * (affine != 0u ? LANE(GAMMA_TYPE, gammas, k) : 1.0f);
        shifts[k] = affine != 0u ? LANE(BETA_TYPE, betas, k) : 0.0f;
    }
    ROLLED for (; chunk < end; chunk += step) {
        if (chunk != begin) EACH(v, HELD) LOAD(chunk, v)
        EACH(v, HELD) if (PIXEL(chunk, v) < end) {
            float results[LANES];
            EACH(k, LANES) results[k] = (LANE(X_TYPE, held[v], k) - centres[k]) * gains[k] + shifts[k];
            if (silu != 0u) EACH(k, LANES) results[k] *= fast_reciprocal(1.0f + fast_exp2(-1.44269504f * results[k]));
            WRITE(Y_TYPE, y, VECTOR(chunk, v), results)
        }
    }
}
