// For rows that begin and end inside vectors. A work group's rows form a slab, which comes into shared
// memory as it lies, in aligned vectors. Teams work on it there by single elements, ROUNDS rows each,
// and it leaves as it came. Its elements all have SLAB_BYTES, and an output takes an input's place.
#define SLAB_ROWS to_uint(LOCAL_SIZE / TEAM * ROUNDS)
#define SLAB_VECTORS (LOCAL_SIZE * ROUNDS * EDGES / LANE_COUNT)
#define SLAB_HELD ((ROUNDS * EDGES + LANE_COUNT - 1) / LANE_COUNT)

// SLAB_ROWS is a multiple of LANES, so a slab's `size` elements begin with a vector, the tensor's `first`.
STRUCT(Slab, Index first; uint size;)

FUNCTION Slab slab_of(Index row, Index rows, uint cols) {
    Slab slab;
    slab.first = row / LANES * cols;
    slab.size = to_uint(min(rows - min(row, rows), to_index(SLAB_ROWS))) * cols;
    return slab;
}

#ifndef VULKAN
#define SLAB_MEMORY(name) SHARED Words4 name[SLAB_VECTORS];
#define SLAB_VECTOR(name, at) name[at]
#define SET_SLAB_VECTOR(name, at, moved) name[at] = moved;
#if SLAB_BYTES == 2
#define SLAB_ELEMENT(name, at) ((SHARED_POINTER unsigned short*)name)[at]
#else
#define SLAB_ELEMENT(name, at) ((SHARED_POINTER uint*)name)[at]
#endif
#define SET_SLAB_ELEMENT(name, at, bits) SLAB_ELEMENT(name, at) = bits;
#elif SLAB_BYTES == 2
// GLSL has no second view of shared memory.
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define SLAB_MEMORY(name) shared uint16_t name[8 * SLAB_VECTORS];
#define SLAB_WORD(name, at) packUint2x16(u16vec2(name[2u * (at)], name[2u * (at) + 1u]))
#define SET_SLAB_VECTOR(name, at, moved) EACH(k, 8) name[8u * (at) + k] = unpackUint2x16(moved[k / 2u])[k % 2u];
#define SET_SLAB_ELEMENT(name, at, bits) name[at] = uint16_t(bits);
#else
#define SLAB_MEMORY(name) shared uint name[4 * SLAB_VECTORS];
#define SLAB_WORD(name, at) name[at]
#define SET_SLAB_VECTOR(name, at, moved) EACH(k, 4) name[4u * (at) + k] = moved[k];
#define SET_SLAB_ELEMENT(name, at, bits) name[at] = bits;
#endif
#ifdef VULKAN
#define SLAB_ELEMENT(name, at) uint(name[at])
#define SLAB_VECTOR(name, at) uvec4(SLAB_WORD(name, 4u * (at)), SLAB_WORD(name, 4u * (at) + 1u), \
                                    SLAB_WORD(name, 4u * (at) + 2u), SLAB_WORD(name, 4u * (at) + 3u))
#endif

// The threads share out the slab's whole vectors. In the last slab, the first threads take what is left over.
#define EACH_SLAB_VECTOR EACH(v, SLAB_HELD) if (WHOLE_VECTOR < slab.size / LANES)
#define WHOLE_VECTOR (LOCAL_ID + v * to_uint(LOCAL_SIZE))
#define VECTOR_IN_TENSOR (to_offset(slab.first + LOCAL_ID) + v * to_uint(LOCAL_SIZE))
#define LOOSE_ELEMENT (slab.size / LANES * LANES + LOCAL_ID)
#define HAS_LOOSE_ELEMENT (LOCAL_ID < slab.size % LANES)

#define FETCH_SLAB(type, tensor) \
    Words4 moved_##tensor[SLAB_HELD]; \
    EACH(v, SLAB_HELD) moved_##tensor[v] = words4(0u, 0u, 0u, 0u); \
    EACH_SLAB_VECTOR moved_##tensor[v] = LOAD16(tensor, VECTOR_IN_TENSOR); \
    uint loose_##tensor = HAS_LOOSE_ELEMENT ? BY_SIZE(LOAD, type)(tensor, slab.first * LANES + LOOSE_ELEMENT) : 0u;
#define FILL_SLAB(tensor) \
    EACH_SLAB_VECTOR { SET_SLAB_VECTOR(slab_##tensor, WHOLE_VECTOR, moved_##tensor[v]) } \
    if (HAS_LOOSE_ELEMENT) { SET_SLAB_ELEMENT(slab_##tensor, LOOSE_ELEMENT, loose_##tensor) }
#define DRAIN_SLAB(type, tensor, name) \
    EACH_SLAB_VECTOR { Words4 moved = SLAB_VECTOR(name, WHOLE_VECTOR); STORE16(tensor, VECTOR_IN_TENSOR, moved); } \
    if (HAS_LOOSE_ELEMENT) BY_SIZE(STORE, type)(tensor, slab.first * LANES + LOOSE_ELEMENT, SLAB_ELEMENT(name, LOOSE_ELEMENT));

#define FETCH_SLAB_AHEAD(type, tensor) FETCH_LINES_AHEAD(type, tensor, slab.first, slab.size / LANES, SLAB_HELD, LOCAL_ID, LOCAL_SIZE)

// The teams of a wave take rows that are APART, which begin in different banks of shared memory.
#define WAVE_TEAMS to_uint(TEAM < 32 ? 32 / TEAM : 1)
#define SLAB_LINE(team) ((team) / (WAVE_TEAMS * APART) * (WAVE_TEAMS * APART) + (team) % WAVE_TEAMS * APART + (team) / WAVE_TEAMS % APART)

// A thread has EDGES elements of a row, of which only the last may lie past its end.
#define IS_IN_ROW (e + 1u < to_uint(EDGES) || EDGE < cols)
#define SLAB_COLUMN (IS_IN_ROW ? EDGE : MEMBER)
// In this form, they share one address register.
#define SLAB_PLACE (to_offset(start + MEMBER) + (IS_IN_ROW ? e * to_uint(TEAM) : 0u))
#define ENCODED2(type, value) ENCODE_##type(value, 0.0f)
#define ENCODED4(type, value) ENCODE_##type(value)
