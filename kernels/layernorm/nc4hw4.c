// Memory is [blocks of 4 channels][positions][4]. A team owns a position and shares out its blocks;
// neighbouring teams read neighbouring positions. The second and third pass come from the cache.
#include "../prelude/vectors.h"
#include "sums.h"

// The last step of the formula, in the case's form.
#ifdef ONE_PLUS_GAMMA
#define GAIN(gamma) (1.0f + (gamma))
#else
#define GAIN(gamma) (gamma)
#endif

#ifdef NO_BETA
#define AFFINE(normal, gamma, beta) ((normal) * GAIN(gamma))
#else
#define AFFINE(normal, gamma, beta) ((normal) * GAIN(gamma) + (beta))
#endif

#ifdef RESIDUAL
#define READ_INPUT(at) \
    float values[4], addends[4]; \
    READ_VALUES(X_TYPE, x, at, values) \
    READ_VALUES(R_TYPE, r, at, addends) \
    EACH(lane, 4) values[lane] += addends[lane];
#else
#define READ_INPUT(at) float values[4]; READ_VALUES(X_TYPE, x, at, values)
#endif

KERNEL(layernorm_nc4hw4,
       INPUT(0, x, X_TYPE) INPUT(1, r, R_TYPE) INPUT(2, gamma, GAMMA_TYPE) INPUT(3, beta, BETA_TYPE)
       OUTPUT(4, y, Y_TYPE) OUTPUT(5, sum, SUM_TYPE),
       VALUE(uint, positions) AND VALUE(uint, channels) AND VALUE(uint, rms) AND
       VALUE(uint, affine) AND VALUE(float, eps) AND VALUE(uint, team_log2)) {
    TEAM_MEMORY
    Index position = TEAM_ID, blocks = position < positions ? (channels + 3u) / 4u : 0u;
#define EACH_BLOCK for (Index block = MEMBER; block < blocks; block += to_uint(TEAM))
#define IS_REAL(lane) (block * 4u + (lane) < channels)

    float total = 0.0f, squares = 0.0f;
    if (rms == 0u) EACH_BLOCK {
        READ_INPUT(block * positions + position)
        EACH(lane, 4) if (IS_REAL(lane)) total += values[lane];
    }
    float mean = TEAM_MERGE(total, 0u) / to_float(channels);
    EACH_BLOCK {
        READ_INPUT(block * positions + position)
        EACH(lane, 4) if (IS_REAL(lane)) squares += (values[lane] - mean) * (values[lane] - mean);
    }
    float scale = inverse_sqrt(TEAM_MERGE(squares, 1u) / to_float(channels) + eps);
    EACH_BLOCK {
        Index at = block * positions + position;
        READ_INPUT(at)
        float result[4];
        EACH(lane, 4) {
            Index channel = block * 4u + lane;
            if (IS_REAL(lane)) {
                result[lane] = (values[lane] - mean) * scale;
                if (affine != 0u)
                    result[lane] = AFFINE(result[lane], GET(GAMMA_TYPE, gamma, channel), GET(BETA_TYPE, beta, channel));
            } else {
                result[lane] = values[lane] = 0.0f;
            }
        }
        WRITE(Y_TYPE, y, at, result)
#ifdef RESIDUAL
        WRITE(SUM_TYPE, sum, at, values)
#endif
    }
}
