// One source for OpenCL C, GLSL and HIP. The manifest defines LOCAL_SIZE; WIDE where an index may
// pass 2^31 (Vulkan's buffers end before that); and WAVE, the subgroup size, where the device has
// `subgroup_shuffle`. shuffle_xor exists where WAVE is above 1; on OpenCL the prelude decides.
//
//   KERNEL(name, INPUT(0, x, f16) OUTPUT(1, y, f32), VALUE(Index, size) AND VALUE(float, eps)) {...}
//
// A tensor's number is its place among the arguments. GLSL cannot pass a buffer to a function, so
// tensors are touched in the kernel's body only, by macros that count in units of their own size:
//
//   LOAD16 STORE16 (Words4)    LOAD8 STORE8 (Words2)    LOAD4 STORE4 (uint)
//   LOAD2 STORE2 (uint; 16-bit tensors only)
//   LOAD1 STORE1 (uint; 8-bit tensors only)
//
// types.h builds GET and PUT on these, and vectors.h READ and WRITE.
//
// Each language's header also gives FUNCTION, STRUCT, SHARED, BARRIER, UNROLL, ROLLED, LOCAL_ID,
// GROUP_ID (of a grid that may be folded), words4, words2, as_float, as_uint (the same bits), to_float,
// to_int, to_uint, to_index, to_offset (the same value), fabs, fmin, fmax, rint, inverse_sqrt, fast_exp2,
// fast_reciprocal (2.5 ulp at worst; denormals may flush), fast_sin and fast_cos (from -pi to pi),
// low_f16, high_f16, pack_f16, and ATOMIC_ADD and ATOMIC_OR, which give what the word held. That is a SHARED
// uint, or one of the SHARED_WORDS: an argument that work groups share while they run.
// CYCLES reads a clock in PTX, and in GLSL that is STAGGERED.
// EITHER is `?:` without a branch. ALL_LANES marks a condition on which a whole wave agrees.
#ifndef WAVE
#define WAVE 1
#endif

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
#include "portable_opencl.h"
#elif defined(VULKAN)
#include "portable_glsl.h"
#else
#include "portable_hip.h"
#endif

// Only on HIP may a group be launched with fewer threads than LOCAL_SIZE.
#ifndef LAUNCHED_SIZE
#define LAUNCHED_SIZE to_uint(LOCAL_SIZE)
#endif

// A thread that watches a word leaves the memory alone for a moment, where that pays.
#ifndef NAP
#define NAP() {}
#endif

#ifndef VULKAN
#define AND ,
#define ROLLED _Pragma("unroll 1")
#define VALUE(type, name) type name
#define EITHER(condition, a, b) ((condition) ? (a) : (b))
#define ALL_LANES(condition) (condition)
#define SHARED_WORDS(place, name) GLOBAL volatile uint* name,
#define to_float(value) ((float)(value))
#define to_int(value) ((int)(value))
#define to_uint(value) ((uint)(value))
#define to_index(value) ((Index)(value))
#define to_offset(value) ((size_t)(value))
#define LOAD16(tensor, at) (((GLOBAL const Words4*)tensor)[at])
#define LOAD8(tensor, at) (((GLOBAL const Words2*)tensor)[at])
#define LOAD4(tensor, at) (tensor[at])
#define LOAD2(tensor, at) ((uint)((GLOBAL const unsigned short*)tensor)[at])
#define LOAD1(tensor, at) ((uint)((GLOBAL const unsigned char*)tensor)[at])
#define STORE16(tensor, at, value) (((GLOBAL Words4*)tensor)[at] = (value))
#define STORE8(tensor, at, value) (((GLOBAL Words2*)tensor)[at] = (value))
#define STORE4(tensor, at, value) (tensor[at] = (value))
#define STORE2(tensor, at, value) (((GLOBAL unsigned short*)tensor)[at] = (unsigned short)(value))
#define STORE1(tensor, at, value) (((GLOBAL unsigned char*)tensor)[at] = (unsigned char)(value))
#endif

#define EACH(index, count) UNROLL for (uint index = 0u; index < to_uint(count); index++)

#include "types.h"
