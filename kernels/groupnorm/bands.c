// With the channels last, a group of channels is too narrow to read alone, so a few neighbouring groups
// form a band. A work group takes `span` of the band's pixels, `lines` of them side by side, and each
// thread keeps one vector of channels. A band that is wider than a work group is also cut into slices.
// Then a team for each group of channels joins what the threads have found. If the band has several
// parts, the kernel runs twice: to MEASURE each, and to APPLY what all have posted.
#include "../prelude/vectors.h"
#include "../prelude/board.h"
#include "moments.h"

#define TABLES SHARED float own_means[LANES][LOCAL_SIZE + 1], own_squares[LANES][LOCAL_SIZE + 1], \
    own_counts[LOCAL_SIZE], group_means[LOCAL_SIZE / TEAM], group_scales[LOCAL_SIZE / TEAM];
// OpenCL wants local memory declared in the kernel, and GLSL outside it.
#ifdef VULKAN
TABLES
#undef TABLES
#define TABLES
#endif

KERNEL(groupnorm_bands,
       INPUT(0, x, X_TYPE) INPUT(1, gamma, GAMMA_TYPE) INPUT(2, beta, BETA_TYPE) OUTPUT(3, y, Y_TYPE) BOARD(4),
       VALUE(uint, batch) AND VALUE(uint, area) AND VALUE(uint, channels) AND VALUE(uint, share) AND
       VALUE(uint, band) AND VALUE(uint, bands) AND VALUE(uint, width) AND VALUE(uint, slices) AND
       VALUE(uint, span) AND VALUE(uint, parts) AND VALUE(uint, affine) AND VALUE(uint, silu) AND VALUE(float, eps)) {
    TEAM_MEMORY
    TABLES
    // Work groups past the last stay for the barriers, with no pixels.
    Index total = to_index(batch) * bands * parts, own = min(GROUP_ID, total - 1u);
#ifdef APPLY
    own = total - 1u - own;  // What was measured last is still in the cache.
#endif
    Index image = own / parts / bands;
    uint part = to_uint(own % parts), first = to_uint(own / parts % bands) * band, last = min(first + band, channels);
#define BEGIN(part) ((part) / slices * span)
#define END(part) min(BEGIN(part) + span, area)
#define LEFT(part) (first + (part) % slices * width * LANES)
#define RIGHT(part) min(LEFT(part) + width * LANES, last)
#define AT(pixel, channel) ((image * area + (pixel)) * channels + (channel))
#define PIXEL(v) (chunk + line + (v) * lines)
#define VECTOR(v) (AT(PIXEL(0u), channel) / LANES + (v) * (lines * (channels / LANES)))
#define LOAD_CHUNK EACH(v, HELD) if (PIXEL(v) < end) { READ(X_TYPE, x, VECTOR(v), held[v]) }
    uint lines = to_uint(LOCAL_SIZE) / width, line = LOCAL_ID / width, channel = LEFT(part) + LOCAL_ID % width * LANES;
    uint begin = BEGIN(part), end = GROUP_ID < total && line < lines && channel < last ? END(part) : begin;
    channel = min(channel, last - LANES);
    uint held[HELD][WORDS(X_TYPE)], chunk = begin, step = lines * to_uint(HELD);
    EACH(v, HELD) EACH(word, WORDS(X_TYPE)) held[v][word] = 0u;

    // The channels of the team's group that lie in a part.
    uint team = LOCAL_ID / to_uint(TEAM), start = first + team * share;
#define FROM(part) max(start, LEFT(part))
#define TO(part) max(min(start + share, RIGHT(part)), FROM(part))
#define POSTS_OF(other) (((own - part) * to_uint(LOCAL_SIZE / TEAM) + team * parts) * 3u + (other))
    Moments seen = moments(0.0f, 0.0f, 0.0f);

#ifndef APPLY
    // Welford's update. Backwards, so that writing begins with what is still in the registers.
    float means[LANES], squares[LANES], count = 0.0f;
    EACH(k, LANES) means[k] = squares[k] = 0.0f;
    for (uint left = (end - begin + step - 1u) / step; left > 0u; left--) {
        chunk = begin + (left - 1u) * step;
        LOAD_CHUNK
        EACH(v, HELD) if (PIXEL(v) < end) {
            float weight = fast_reciprocal(count += 1.0f);
            EACH(k, LANES) {
                float value = LANE(X_TYPE, held[v], k), ahead = value - means[k];
                means[k] += ahead * weight;
                squares[k] += ahead * (value - means[k]);
            }
        }
    }
    EACH(k, LANES) own_means[k][LOCAL_ID] = means[k], own_squares[k][LOCAL_ID] = squares[k];
    own_counts[LOCAL_ID] = count;
    BARRIER();

    // Down each channel, into the first line's place, and then across each group.
#define OF_LINE(table, line) table[column % LANES][(line) * width + column / LANES]
    float pixels = to_float(END(part) - begin);
    ROLLED for (uint column = LOCAL_ID; column < width * LANES; column += to_uint(LOCAL_SIZE)) {
        float sum = 0.0f, spread = 0.0f;
        ROLLED for (uint l = 0u; l < lines; l++) sum += OF_LINE(own_means, l) * own_counts[l * width];
        float mean = per(sum, pixels);
        ROLLED for (uint l = 0u; l < lines; l++) {
            float apart = OF_LINE(own_means, l) - mean;
            spread += OF_LINE(own_squares, l) + apart * own_counts[l * width] * apart;
        }
        OF_LINE(own_means, 0u) = sum, OF_LINE(own_squares, 0u) = spread;
    }
    BARRIER();
    ROLLED for (uint column = FROM(part) - LEFT(part) + MEMBER; column < TO(part) - LEFT(part); column += to_uint(TEAM))
        seen = merged(seen, moments(OF_LINE(own_means, 0u), OF_LINE(own_squares, 0u), pixels));
#else
    ROLLED for (uint other = MEMBER; other < parts && start < last; other += to_uint(TEAM)) {
        Moments posted;
        EACH(post, 3) posted.of[post] = as_float(board[POSTS_OF(other) + post * parts]);
        seen = merged(seen, posted);
    }
#endif
    seen = TEAM_MERGE(seen, 0u);

#ifdef MEASURE
    if (MEMBER == 0u && GROUP_ID < total) EACH(post, 3) POST(POSTS_OF(part) + post * parts, seen.of[post]);
#else
    float centres[LANES], gains[LANES], shifts[LANES];
    EACH(k, LANES) {
        gains[k] = affine != 0u ? GET(GAMMA_TYPE, gamma, channel + k) : 1.0f;
        shifts[k] = affine != 0u ? GET(BETA_TYPE, beta, channel + k) : 0.0f;
    }
    if (MEMBER == 0u)
        group_means[team] = per(seen.TOTAL, seen.COUNT), group_scales[team] = inverse_sqrt(per(seen.SQUARES, seen.COUNT) + eps);
    BARRIER();
    EACH(k, LANES) {
        uint group = (channel + k - first) / share;
        centres[k] = group_means[group], gains[k] *= group_scales[group];
    }
    for (chunk = begin; chunk < end; chunk += step) {
        if (chunk != begin || HOLDS_NOTHING) LOAD_CHUNK
        EACH(v, HELD) if (PIXEL(v) < end) {
            float results[LANES];
            EACH(k, LANES) results[k] = (LANE(X_TYPE, held[v], k) - centres[k]) * gains[k] + shifts[k];
            if (silu != 0u) EACH(k, LANES) results[k] *= fast_reciprocal(1.0f + fast_exp2(-1.44269504f * results[k]));
            WRITE(Y_TYPE, y, VECTOR(v), results)
        }
    }
#endif
}
