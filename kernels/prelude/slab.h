// For rows that begin and end inside vectors. A work group's rows form a slab, which comes into shared
// memory as it lies, in aligned vectors. Teams work on it there by single elements, ROUNDS rows each,
// and it leaves as it came. Its elements all have SLAB_BYTES, and an output takes an input's place.
#define SLAB_ROWS to_uint(LOCAL_SIZE / TEAM * ROUNDS)
#define SLAB_VECTORS (LOCAL_SIZE * ROUNDS * EDGES / LANE_COUNT + 1)
#define SLAB_HELD ((ROUNDS * EDGES + LANE_COUNT - 1) / LANE_COUNT)

// Counted from vector `first` of the tensor, the slab has the elements from `begin` to `end`.
STRUCT(Slab, Index first; uint begin; uint end;)

FUNCTION Slab slab_of(Index row, Index rows, uint cols) {
    Slab slab;
    slab.first = row * cols / LANES;
    slab.begin = to_uint(row * cols) % LANES;
    slab.end = slab.begin + to_uint(min(rows - row, to_index(SLAB_ROWS))) * cols;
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

// The threads share out the slab's whole vectors, and the first ones take an element at either end.
#define EACH_SLAB_VECTOR \
    EACH(v, SLAB_HELD) if (WHOLE_VECTOR < slab.end / LANES)
#define WHOLE_VECTOR ((slab.begin + LANES - 1u) / LANES + LOCAL_ID + v * to_uint(LOCAL_SIZE))
#define LOOSE_ELEMENT (LOCAL_ID < LANES ? LOCAL_ID : slab.end / LANES * LANES + LOCAL_ID - LANES)
#define HAS_LOOSE_ELEMENT (LOOSE_ELEMENT >= slab.begin && LOOSE_ELEMENT < slab.end && \
    (LOCAL_ID < LANES ? slab.begin != 0u : LOOSE_ELEMENT >= LANES || slab.begin == 0u))

#define FETCH_SLAB(type, tensor) \
    Words4 moved_##tensor[SLAB_HELD]; \
    EACH(v, SLAB_HELD) moved_##tensor[v] = words4(0u, 0u, 0u, 0u); \
    EACH_SLAB_VECTOR moved_##tensor[v] = LOAD16(tensor, slab.first + WHOLE_VECTOR); \
    uint loose_##tensor = HAS_LOOSE_ELEMENT ? BY_SIZE(LOAD, type)(tensor, slab.first * LANES + LOOSE_ELEMENT) : 0u;
#define FILL_SLAB(tensor) \
    EACH_SLAB_VECTOR { SET_SLAB_VECTOR(slab_##tensor, WHOLE_VECTOR, moved_##tensor[v]) } \
    if (HAS_LOOSE_ELEMENT) { SET_SLAB_ELEMENT(slab_##tensor, LOOSE_ELEMENT, loose_##tensor) }
#define DRAIN_SLAB(type, tensor, name) \
    EACH_SLAB_VECTOR { Words4 moved = SLAB_VECTOR(name, WHOLE_VECTOR); STORE16(tensor, slab.first + WHOLE_VECTOR, moved); } \
    if (HAS_LOOSE_ELEMENT) BY_SIZE(STORE, type)(tensor, slab.first * LANES + LOOSE_ELEMENT, SLAB_ELEMENT(name, LOOSE_ELEMENT));

#if defined(AHEAD) && defined(PREFETCH16)
#define FETCH_SLAB_AHEAD(tensor) if (slab.first + to_uint(SLAB_VECTORS + AHEAD) <= rows * cols / LANES) \
    EACH_SLAB_VECTOR PREFETCH16(tensor, slab.first + WHOLE_VECTOR + AHEAD);
#else
#define FETCH_SLAB_AHEAD(tensor)
#endif

// A thread has EDGES elements of a row, of which only the last may lie past its end.
#define IS_IN_ROW (e + 1u < to_uint(EDGES) || EDGE < cols)
#define SLAB_COLUMN (IS_IN_ROW ? EDGE : MEMBER)
#define ENCODED2(type, value) ENCODE_##type(value, 0.0f)
#define ENCODED4(type, value) ENCODE_##type(value)
