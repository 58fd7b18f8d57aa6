// NVIDIA's instructions take a word as the tensor has it: one f32, or two 16-bit values at once.
// CAPABILITY is 80 from Ampere on, 90 from Hopper on, and 0 where PTX does not compile.
#if !defined(PREFETCH16)
#define CAPABILITY 0
#elif defined(__CUDA_ARCH__)
#define CAPABILITY (__CUDA_ARCH__ / 10)
#else
#define CAPABILITY DEVICE_COMPUTE_CAPABILITY
#endif

#define WORD_TYPE PASTE(WORD_TYPE_, X_TYPE)
#define WORD_TYPE_f32 "f32"
#define WORD_TYPE_f16 "f16x2"
#define WORD_TYPE_bf16 "bf16x2"

#define INFINITIES_f32 0x7F800000u
#define INFINITIES_f16 0x7C007C00u
#define INFINITIES_bf16 0x7F807F80u
#define SIGNS (BYTES(X_TYPE) == 2 ? 0x80008000u : 0x80000000u)
#define LOWEST_WORD (PASTE(INFINITIES_, X_TYPE) | (SEEKS_MINIMUM ? 0u : SIGNS))
