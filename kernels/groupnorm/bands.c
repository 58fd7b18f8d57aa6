// With the channels last, a group of channels is too narrow to read alone, so TEAMS neighbouring groups
// form a band. A work group takes SPAN of the band's pixels, `lines` of them side by side, and each
// thread keeps one vector of channels. A band that is wider than a work group is also cut into slices.
//
// A vector has lanes of at most two groups: its two sides. A team for each group joins the sides that
// the threads have found. A band's parts exchange those results on a board.
//
// A thread reads HELD vectors a round. The first round may wait on a SHELF of shared memory, and the last
// one stays in registers. The others are read again.
//
// The sizes in capitals are numbers in large cases, and otherwise the arguments that begin with `any`.
#define POST_WORDS 2
#define READERS to_uint(TEAM)
#define MOST_POSTS (TEAMS * PEERS)
#include "../prelude/vectors.h"
#include "../prelude/board.h"
#include "../prelude/shelf.h"
#include "moments.h"

#define MOST_TEAMS 32
// So many neighbouring lanes are always in one group.
#define RUNS (LANE_COUNT / RUN)
#define SIDES (RUNS > 1 ? 2u : 1u)

#ifdef SHELF
#define SHELF_MEMORY SHARED Words4 shelf[HELD * LOCAL_SIZE];
#else
#define SHELF_MEMORY
#endif
#define TABLES SHARED Moments sides[SIDES * LOCAL_SIZE]; SHARED float group_means[MOST_TEAMS], group_scales[MOST_TEAMS]; SHELF_MEMORY
// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#ifdef VULKAN
TABLES
#undef TABLES
#define TABLES
#endif

#ifdef ROUNDS
#define BY_ROUNDS UNROLL
#else
#define BY_ROUNDS ROLLED
#define ROUNDS TO_COVER(span, lines * to_uint(HELD))
#endif

#define TO_COVER(all, each) (((all) + (each) - 1u) / (each))
// A part's pixels and channels.
#define BEGIN(part) ((part) / slices * span)
#define END(part) min(BEGIN(part) + span, area)
#define LEFT(part) (first + (part) % slices * width * LANES)
#define RIGHT(part) min(LEFT(part) + width * LANES, last)
// Those of its channels that are in the team's group.
#define FROM(part) max(start, LEFT(part))
#define TO(part) max(min(start + share, RIGHT(part)), FROM(part))
#define VALUES_IN(part) (to_float(END(part) - BEGIN(part)) * to_float(TO(part) - FROM(part)))
// The sides lie in the order of their channels, so a group's are neighbours.
#define SIDES_BEFORE(channel) ((((channel) - left) / LANES * (SIDES - 1u) + TO_COVER((channel) - left, LANES)) * lines)
#define EACH_SIDE for (uint turn = 0u, at = from; turn * to_uint(TEAM) < min(SIDES * TO_COVER(share, LANES) + SIDES - 1u, SIDES * width) * lines; \
    turn++, at += to_uint(TEAM)) if (at < to)

#define AT(pixel, channel) ((image * area + (pixel)) * channels + (channel))
#define TURN(round) ((round) * to_uint(HELD) + v)
#define EACH_OWN(round) EACH(v, HELD) if (pixel + TURN(round) * lines < end)
#define VECTOR(round) (top + to_offset(TURN(round)) * (lines * (channels / LANES)))
#define LOAD(round) EACH_OWN(round) { READ(X_TYPE, x, VECTOR(round), held[v]) }
#define IS_LOW(lane) (RUNS == 1 || (lane) / to_uint(RUN) * to_uint(RUN) < low_lanes)

KERNEL(groupnorm_bands,
       INPUT(0, x, X_TYPE) INPUT(1, gamma, GAMMA_TYPE) INPUT(2, beta, BETA_TYPE) OUTPUT(3, y, Y_TYPE) BOARD(4),
       VALUE(uint, batch) AND VALUE(uint, any_area) AND VALUE(uint, any_channels) AND VALUE(uint, any_share) AND
       VALUE(uint, any_teams) AND VALUE(uint, any_span) AND VALUE(uint, team_log2) AND VALUE(uint, any_affine) AND
       VALUE(uint, any_silu) AND VALUE(float, eps) AND VALUE(uint, is_second)) {
    JOIN_MEMORY
    TABLES
    uint area = to_uint(AREA), channels = to_uint(CHANNELS), share = to_uint(SHARE), teams = to_uint(TEAMS), span = to_uint(SPAN);
    uint band_vectors = min(teams * share, channels) / LANES, bands = TO_COVER(channels, teams * share);
    uint width = min(band_vectors, to_uint(LOCAL_SIZE)), lines = to_uint(LOCAL_SIZE) / width;
    uint slices = TO_COVER(band_vectors, to_uint(LOCAL_SIZE)), parts = slices * TO_COVER(area, span);
    uint rounds = to_uint(ROUNDS);

    Task task = task_of(GROUP_ID, to_index(batch) * bands * parts, is_second);
    Index band = task.part / parts, image = band / bands;
    OPEN_BOARD(band, teams * parts)
    uint part = to_uint(task.part % parts), first = to_uint(band % bands) * teams * share;
    uint last = channels % (teams * share) == 0u ? first + teams * share : min(first + teams * share, channels);
    uint team = LOCAL_ID / to_uint(TEAM), start = first + min(team, teams) * share, left = LEFT(part);
    uint line = LOCAL_ID / width, column = LOCAL_ID % width, channel = left + column * LANES;
    uint pixel = BEGIN(part) + line, end = task.is_busy && line < lines && channel < last ? END(part) : 0u;
    channel = min(channel, last - LANES);
    uint group = (channel - first) / share, low_lanes = min(first + (group + 1u) * share - channel, LANES);
    Index top = AT(pixel, channel) / LANES;

    uint held[HELD][WORDS(X_TYPE)];
    EACH(v, HELD) EACH(word, WORDS(X_TYPE)) held[v][word] = 0u;
    LOAD(task.measures ? 0u : rounds - 1u)
    // The weights come to the cache now, and take up registers only later. Compilers would put off these loads,
    // unless they go into a zero that they cannot see.
    uint warmed = BY_SIZE(LOAD, GAMMA_TYPE)(gamma, channel) | BY_SIZE(LOAD, BETA_TYPE)(beta, channel);
    EACH(v, HELD) warmed |= held[v][0];
    end += warmed & any_silu >> 31;
    if (task.measures) {
        // Welford's update, a round at a time. The first run's own mean keeps the first round's squares small.
        float means[RUNS], squares[RUNS], count = 0.0f;
        EACH(run, RUNS) means[run] = squares[run] = 0.0f;
        EACH(k, LANES) means[k / to_uint(RUN)] += LANE(X_TYPE, held[0], k) * (1.0f / to_float(RUN));
        BY_ROUNDS for (uint round = 0u; round < rounds; round++) {
            float totals[RUNS];
            EACH(run, RUNS) totals[run] = 0.0f;
            EACH_OWN(round) {
                count += to_float(RUN);
                EACH(k, LANES) {
                    float ahead = LANE(X_TYPE, held[v], k) - means[k / to_uint(RUN)];
                    totals[k / to_uint(RUN)] += ahead;
                    squares[k / to_uint(RUN)] += ahead * ahead;
                }
            }
            EACH(run, RUNS) {
                float step = per(totals[run], count);
                means[run] += step;
                squares[run] -= step * totals[run];
            }
#ifdef SHELF
            if (round == 0u) SHELVE(X_TYPE, held, 0u)
#endif
            if (round + 1u < rounds) LOAD(round + 1u)
        }
        if (line < lines) EACH(side, SIDES) {
            float runs = 0.0f, total = 0.0f, spread = 0.0f;
            EACH(run, RUNS) if (IS_LOW(run * to_uint(RUN)) == (side == 0u)) total += means[run], runs += 1.0f;
            float mean = per(total, runs);
            EACH(run, RUNS) if (IS_LOW(run * to_uint(RUN)) == (side == 0u)) spread += squares_about(moments(means[run], squares[run], count), mean);
            sides[(SIDES * column + side) * lines + line] = moments(mean, spread, runs * count);
        }
    }
    uint gammas[WORDS(GAMMA_TYPE)], betas[WORDS(BETA_TYPE)];
    READ(GAMMA_TYPE, gamma, channel / LANES, gammas)
    READ(BETA_TYPE, beta, channel / LANES, betas)
    BARRIER();
    GREET_PEERS

    MAY_SKIP_UNLESS(LOCAL_ID / to_uint(WAVE) * to_uint(WAVE) < teams * to_uint(TEAM)) {
        Moments seen = NO_MOMENTS;
        uint from = SIDES_BEFORE(FROM(part)) + MEMBER, to = task.measures && FROM(part) < TO(part) ? SIDES_BEFORE(TO(part)) : 0u;
        MAY_SKIP_UNLESS(task.measures) JOIN(seen, VALUES_IN(part), to_uint(TEAM), EACH_SIDE, sides[at], 0u)
#ifdef PARTS
        bool takes_part = task.is_busy && team < teams;
        if (task.measures && takes_part) POST(team * parts, part, seen.of)
        seen = NO_MOMENTS;
        if (task.applies && takes_part) {
            AWAIT(team * parts)
            if (have_come) EACH_POST {
                Moments other;
                READ_POST(team * parts, other.of)
                other.COUNT = VALUES_IN(POSTER);
                seen = turn == 0u ? other : joined(seen, other);
            }
            if (!have_come) ROLLED for (uint other = MEMBER; other < parts; other += READERS)
                ROLLED for (uint place = BEGIN(other); place < END(other); place++)
                    ROLLED for (uint at = FROM(other); at < TO(other); at++)
                        seen = joined(seen, moments(GET(X_TYPE, x, AT(place, at)), 0.0f, 1.0f));
        }
        MAY_SKIP_UNLESS(task.applies) JOIN(seen, to_float(area) * to_float(share), parts, ONCE, seen, 2u)
#endif
        if (MEMBER == 0u && team < teams) {
            group_means[team] = seen.MEAN;
            group_scales[team] = inverse_sqrt(per(seen.SQUARES, seen.COUNT) + eps);
        }
    }
    if (!task.applies) return;
    BARRIER();
    LEAVE_BOARD(task)

    float gains[LANES], shifts[LANES];
    uint high = low_lanes < LANES ? group + 1u : group;
    float low_mean = group_means[group], low_scale = group_scales[group], high_mean = group_means[high], high_scale = group_scales[high];
    EACH(k, LANES) {
        gains[k] = EITHER(IS_LOW(k), low_scale, high_scale) * (to_uint(AFFINE) != 0u ? LANE(GAMMA_TYPE, gammas, k) : 1.0f);
        shifts[k] = (to_uint(AFFINE) != 0u ? LANE(BETA_TYPE, betas, k) : 0.0f) - EITHER(IS_LOW(k), low_mean, high_mean) * gains[k];
    }
    // Backwards, so that writing begins with what is still in the registers, or in the cache.
    BY_ROUNDS for (uint left_over = rounds; left_over > 0u; left_over--) {
        EACH_OWN(left_over - 1u) {
            float results[LANES];
            EACH(k, LANES) results[k] = LANE(X_TYPE, held[v], k) * gains[k] + shifts[k];
            if (to_uint(SILU) != 0u) EACH(k, LANES) results[k] *= fast_reciprocal(1.0f + fast_exp2(-1.44269504f * results[k]));
            WRITE(STORED_TYPE, y, VECTOR(left_over - 1u), results)
        }
#ifdef SHELF
        if (left_over == 2u) { LOAD_SHELVED(X_TYPE, held, 0u) } else
#endif
        if (left_over > 1u) LOAD(left_over - 2u)
    }
    WIPE_BOARD
}
