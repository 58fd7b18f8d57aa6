// The OpenCL C half of portable.h.
typedef uint4 Words4;
typedef uint2 Words2;
#ifdef WIDE
typedef ulong Index;
#else
typedef uint Index;
#endif

// Given local memory in a function that is not inlined, PoCL shares it between work groups.
#define FUNCTION static inline __attribute__((always_inline))
#define STRUCT(name, fields) typedef struct { fields } name;
#define GLOBAL __global
#define INPUT(place, name, type) __global const uint* restrict name,
#define OUTPUT(place, name, type) __global uint* restrict name,
#define KERNEL(name, tensors, values) \
    __kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1))) void name(tensors values)
#define SHARED __local
#define SHARED_POINTER __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLL _Pragma("unroll")
#define LOCAL_ID ((uint)get_local_id(0))
#define GROUP_ID ((Index)get_group_id(1) * (Index)get_num_groups(0) + (Index)get_group_id(0))
#define words4(a, b, c, d) ((uint4)(a, b, c, d))
#define words2(a, b) ((uint2)(a, b))
#define inverse_sqrt rsqrt
#define ATOMIC_ADD(word, step) atomic_add(&(word), step)
#define ATOMIC_OR(word, bits) atomic_or(&(word), bits)

// NVIDIA's OpenCL has no subgroup functions and no half type, but takes PTX.
#undef WAVE
#if defined(__NV_CL_C_VERSION) || defined(cl_nv_pragma_unroll)
#define WAVE 32
#include "portable_ptx.h"
#else
#define WAVE 1
// The native functions have no stated accuracy.
#define fast_exp2 exp2
#define fast_sin sin
#define fast_cos cos
FUNCTION float fast_reciprocal(float value) { return 1.0f / value; }

FUNCTION float low_f16(uint word) {
    ushort bits = (ushort)word;
    return vload_half(0, (const half*)&bits);
}

FUNCTION float high_f16(uint word) { return low_f16(word >> 16); }

FUNCTION uint pack_f16(float low, float high) {
    ushort bits[2];
    vstore_half(low, 0, (half*)bits);
    vstore_half(high, 1, (half*)bits);
    return bits[0] | (uint)bits[1] << 16;
}
#endif
