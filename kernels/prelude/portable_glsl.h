// The GLSL half of portable.h.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
// Only in a group of whole subgroups are all lanes there.
#if WAVE > 1
#if LOCAL_SIZE % WAVE != 0 || defined(DEVICE_LACKS_FULL_SUBGROUPS) || defined(DEVICE_LACKS_SUBGROUP_VOTE)
#undef WAVE
#define WAVE 1
#endif
#endif
#if WAVE > 1
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#define shuffle_xor subgroupShuffleXor
// Unless it knows that all lanes are there, NVIDIA's compiler spends 25 instructions on a shuffle.
#define ALL_LANES subgroupAll
// Vulkan does not promise that lanes follow the local id, so threads are numbered by their lanes.
#define LOCAL_ID (gl_SubgroupID * uint(WAVE) + gl_SubgroupInvocationID)
#else
#define LOCAL_ID gl_LocalInvocationID.x
#define ALL_LANES(condition) (condition)
#endif

#ifdef STAGGERED
#extension GL_ARB_shader_clock : require
#define CYCLES clock2x32ARB().x
#endif

layout(local_size_x = LOCAL_SIZE) in;

#define Words4 uvec4
#define Words2 uvec2
#define Index uint

#define FUNCTION
#define STRUCT(name, fields) struct name { fields };

// One binding is declared once for each width of access.
#define VIEW(place, access, type, view) layout(binding = place) access buffer view##_block { type view[]; };
#define VIEWS4(place, access, name) \
    VIEW(place, access, uvec4, name##_by16) VIEW(place, access, uvec2, name##_by8) VIEW(place, access, uint, name##_by4)
#define VIEWS(place, access, name, type) BY_SIZE(VIEWS, type)(place, access, name)
#define INPUT(place, name, type) VIEWS(place, restrict readonly, name, type)
#define OUTPUT(place, name, type) VIEWS(place, restrict OUTPUT_ACCESS, name, type)
#define SHARED_WORDS(place, name) VIEW(place, coherent volatile, uint, name)
#define EITHER(condition, a, b) mix(b, a, condition)
#define AND
#define ROLLED [[dont_unroll]]
#define VALUE(type, name) type name;
#define KERNEL(name, tensors, values) tensors layout(push_constant) uniform Values { values }; void main()

#define LOAD16(tensor, at) tensor##_by16[at]
#define LOAD8(tensor, at) tensor##_by8[at]
#define LOAD4(tensor, at) tensor##_by4[at]
#define STORE16(tensor, at, value) tensor##_by16[at] = (value)
#define STORE8(tensor, at, value) tensor##_by8[at] = (value)
#define STORE4(tensor, at, value) tensor##_by4[at] = (value)

// Without narrow storage, a value is cut out of its word, and put in by atomics, since other
// threads may be writing the rest of that word.
#define WORD_OF(words, at, bits) words[uint(at) / (32u / bits)]
#define SHIFT_OF(at, bits) (uint(at) * bits % 32u)
#define LOAD_PART(words, at, bits) (WORD_OF(words, at, bits) >> SHIFT_OF(at, bits) & (1u << bits) - 1u)
#define STORE_PART(words, at, bits, value) \
    (atomicAnd(WORD_OF(words, at, bits), ~((1u << bits) - 1u << SHIFT_OF(at, bits))), \
     atomicOr(WORD_OF(words, at, bits), (uint(value) & (1u << bits) - 1u) << SHIFT_OF(at, bits)))
#ifdef DEVICE_LACKS_STORAGE16
#define VIEWS2(place, access, name) VIEWS4(place, access, name)
#define LOAD2(tensor, at) LOAD_PART(tensor##_by4, at, 16u)
#define STORE2(tensor, at, value) STORE_PART(tensor##_by4, at, 16u, value)
#else
#define VIEWS2(place, access, name) VIEWS4(place, access, name) VIEW(place, access, uint16_t, name##_by2)
#define LOAD2(tensor, at) uint(tensor##_by2[at])
#define STORE2(tensor, at, value) tensor##_by2[at] = uint16_t(value)
#endif
#ifdef DEVICE_LACKS_STORAGE8
#define VIEWS1(place, access, name) VIEWS4(place, access, name)
#define LOAD1(tensor, at) LOAD_PART(tensor##_by4, at, 8u)
#define STORE1(tensor, at, value) STORE_PART(tensor##_by4, at, 8u, value)
#else
#define VIEWS1(place, access, name) VIEWS4(place, access, name) VIEW(place, access, uint8_t, name##_by1)
#define LOAD1(tensor, at) uint(tensor##_by1[at])
#define STORE1(tensor, at, value) tensor##_by1[at] = uint8_t(value)
#endif
#if defined(DEVICE_LACKS_STORAGE16) || defined(DEVICE_LACKS_STORAGE8)
#define OUTPUT_ACCESS
#else
#define OUTPUT_ACCESS writeonly
#endif

#define SHARED shared
#define BARRIER() barrier()
#ifdef DEVICE_IS_SWIFTSHADER
// Its compiler takes minutes and gigabytes over long unrolled code.
#define UNROLL
#else
#define UNROLL [[unroll]]
#endif
#define GROUP_ID (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define words4 uvec4
#define words2 uvec2
#define as_float uintBitsToFloat
#define as_uint floatBitsToUint
#define to_float float
#define to_int int
#define to_uint uint
#define to_index uint
#define to_offset uint
#define fabs abs
#define fmin min
#define fmax max
#define rint roundEven
#define inverse_sqrt inversesqrt
#define fast_exp2 exp2
#define fast_sin sin
#define fast_cos cos
#define ATOMIC_ADD atomicAdd
#define ATOMIC_OR atomicOr

float fast_reciprocal(float value) { return 1.0 / value; }
float low_f16(uint word) { return unpackHalf2x16(word).x; }
float high_f16(uint word) { return unpackHalf2x16(word).y; }
#ifdef DEVICE_IS_SWIFTSHADER
// Its packHalf2x16 gives stray bits for what f16 cannot hold.
uint f16_bits(float value) {
    if (isnan(value)) return 0x7E00u;
    if (abs(value) >= 65520.0) return value < 0.0 ? 0xFC00u : 0x7C00u;
    return packHalf2x16(vec2(value, 0.0));
}
uint pack_f16(float low, float high) { return f16_bits(low) | f16_bits(high) << 16; }
#else
// The driver chooses between rounding to nearest and towards zero.
uint pack_f16(float low, float high) { return packHalf2x16(vec2(low, high)); }
#endif
