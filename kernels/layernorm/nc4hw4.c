// Memory is [blocks of 4 channels][positions][4]. A team owns a position and shares out its blocks;
// neighbouring teams read neighbouring positions. The second and third pass come from the cache.
#include "../common/lanes.h"
#include "sums.h"

#ifdef F32
#define LOAD_BLOCK(tensor, at) unpack(LOAD16(tensor, at))
#define STORE_BLOCK(tensor, at, lanes) STORE16(tensor, at, pack(lanes))
#else
FUNCTION Words4 widened(Words2 words) { return words4(words.x, words.y, 0u, 0u); }
FUNCTION Words2 narrowed(Words4 words) { return words2(words.x, words.y); }
#define LOAD_BLOCK(tensor, at) unpack(widened(LOAD8(tensor, at)))
#define STORE_BLOCK(tensor, at, lanes) STORE8(tensor, at, narrowed(pack(lanes)))
#endif

#ifdef RESIDUAL
#define LOAD_INPUT(at) added(LOAD_BLOCK(x, at), LOAD_BLOCK(r, at))
#else
#define LOAD_INPUT(at) LOAD_BLOCK(x, at)
#endif

KERNEL(layernorm_nc4hw4,
       INPUT(0, x, DTYPE) INPUT(1, r, DTYPE) INPUT(2, gamma, DTYPE) INPUT(3, beta, DTYPE)
       OUTPUT(4, y, DTYPE) OUTPUT(5, sum, DTYPE),
       VALUE(uint, positions) AND VALUE(uint, channels) AND VALUE(uint, rms) AND
       VALUE(uint, affine) AND VALUE(float, eps)) {
    TEAM_MEMORY
    Index position = TEAM_ID, blocks = position < positions ? (channels + 3u) / 4u : 0u;
#define EACH_BLOCK for (Index block = MEMBER; block < blocks; block += to_uint(TEAM))
#define IS_REAL(lane) (block * 4u + (lane) < channels)

    float total = 0.0f, squares = 0.0f;
    if (rms == 0u) EACH_BLOCK {
        Lanes values = LOAD_INPUT(block * positions + position);
        EACH(lane, 4) if (IS_REAL(lane)) total += values.at[lane];
    }
    float mean = TEAM_MERGE(total, 0u) / to_float(channels);
    EACH_BLOCK {
        Lanes values = LOAD_INPUT(block * positions + position);
        EACH(lane, 4) if (IS_REAL(lane)) squares += (values.at[lane] - mean) * (values.at[lane] - mean);
    }
    float scale = inverse_sqrt(TEAM_MERGE(squares, 1u) / to_float(channels) + eps);
    EACH_BLOCK {
        Index at = block * positions + position;
        Lanes values = LOAD_INPUT(at), result = unpack(NO_WORDS);
        EACH(lane, 4) {
            Index channel = block * 4u + lane;
            if (IS_REAL(lane)) {
                result.at[lane] = (values.at[lane] - mean) * scale;
                if (affine != 0u)
                    result.at[lane] = result.at[lane] * LOAD_ONE(gamma, channel) + LOAD_ONE(beta, channel);
            } else {
                values.at[lane] = 0.0f;
            }
        }
        STORE_BLOCK(y, at, result);
#ifdef RESIDUAL
        STORE_BLOCK(sum, at, values);
#endif
    }
}
