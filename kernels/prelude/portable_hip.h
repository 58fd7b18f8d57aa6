// The HIP half of portable.h, for ROCm and CUDA.
#include <hip/hip_runtime.h>

// Not every form of a kernel reads all that it sets, and that is no news for its log.
#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 186, 550
#endif

typedef unsigned int uint;
struct alignas(16) Words4 { uint x, y, z, w; };
struct alignas(8) Words2 { uint x, y; };
#ifdef WIDE
typedef unsigned long long Index;
#else
typedef uint Index;
#endif

#define FUNCTION static __device__ __forceinline__
#define STRUCT(name, fields) struct name { fields };
#define GLOBAL
#define INPUT(place, name, type) const uint* __restrict__ name,
#define OUTPUT(place, name, type) uint* __restrict__ name,
#ifdef CLUSTER
#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTERED
#endif
// A manifest for CUDA may give a thread so many REGISTERS. Left to itself, ptxas can take one more than lets
// another group in, or save a few by waiting for one load before it issues the next.
#ifdef REGISTERS
#define BOUNDED __launch_bounds__(LOCAL_SIZE, 65536 / REGISTERS / LOCAL_SIZE)
#else
#define BOUNDED __launch_bounds__(LOCAL_SIZE)
#endif
#define KERNEL(name, tensors, values) extern "C" __global__ void CLUSTERED BOUNDED name(tensors values)
#define SHARED __shared__
#define SHARED_POINTER
#define BARRIER() __syncthreads()
#define UNROLL _Pragma("unroll")
#define LOCAL_ID ((uint)threadIdx.x)
#define LAUNCHED_SIZE ((uint)blockDim.x)
// CUDA folds a grid only past 2^31 groups. To read its size would hold up a kernel's first load.
#if defined(__CUDA_ARCH__) && !defined(WIDE)
#define GROUP_ID ((Index)blockIdx.x)
#else
#define GROUP_ID ((Index)blockIdx.y * gridDim.x + blockIdx.x)
#endif
#define inverse_sqrt rsqrtf
#define ATOMIC_ADD(word, step) atomicAdd((uint*)&(word), step)
#define ATOMIC_OR(word, bits) atomicOr((uint*)&(word), bits)

FUNCTION Words4 words4(uint a, uint b, uint c, uint d) { return {a, b, c, d}; }
FUNCTION Words2 words2(uint a, uint b) { return {a, b}; }
FUNCTION float as_float(uint bits) { return __uint_as_float(bits); }
FUNCTION uint as_uint(float value) { return __float_as_uint(value); }

#ifdef __CUDA_ARCH__
#include "portable_ptx.h"
#if __CUDA_ARCH__ >= 700
#define NAP() __nanosleep(300u)
#endif
#else
FUNCTION uint shuffle_xor(uint value, uint mask) { return __shfl_xor(value, (int)mask); }
FUNCTION float fast_exp2(float value) { return exp2f(value); }
#define fast_sin sinf
#define fast_cos cosf
FUNCTION float fast_reciprocal(float value) { return 1.0f / value; }

FUNCTION float low_f16(uint word) { return __builtin_bit_cast(_Float16, (unsigned short)word); }
FUNCTION float high_f16(uint word) { return low_f16(word >> 16); }
FUNCTION uint f16_bits(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
FUNCTION uint pack_f16(float low, float high) { return f16_bits(low) | f16_bits(high) << 16; }
#endif
