// NVIDIA's own instructions, for its OpenCL and for HIP on CUDA alike.
FUNCTION uint shuffle_xor(uint value, uint mask) {
    uint other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}

// Brings LOAD16's vector into the cache. No other target defines it.
#define PREFETCH16(tensor, vector) \
    asm volatile("prefetch.global.L2 [%0];" :: "l"((GLOBAL const Words4*)tensor + (vector)))

#define CYCLES cycles()
FUNCTION uint cycles() {
    uint now;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
    return now;
}

FUNCTION float fast_exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

FUNCTION float fast_sin(float value) {
    float result;
    asm("sin.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

FUNCTION float fast_cos(float value) {
    float result;
    asm("cos.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

FUNCTION float fast_reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

FUNCTION float low_f16(uint word) {
    float value;
    asm("{.reg .f16 lo, hi; mov.b32 {lo, hi}, %1; cvt.f32.f16 %0, lo;}" : "=f"(value) : "r"(word));
    return value;
}

FUNCTION float high_f16(uint word) {
    float value;
    asm("{.reg .f16 lo, hi; mov.b32 {lo, hi}, %1; cvt.f32.f16 %0, hi;}" : "=f"(value) : "r"(word));
    return value;
}

FUNCTION uint pack_f16(float low, float high) {
    uint word;
    asm("{.reg .f16 lo, hi; cvt.rn.f16.f32 lo, %1; cvt.rn.f16.f32 hi, %2; mov.b32 %0, {lo, hi};}"
        : "=r"(word)
        : "f"(low), "f"(high));
    return word;
}

// From Ampere on.
#if __CUDA_ARCH__ >= 800 || DEVICE_COMPUTE_CAPABILITY >= 80
#define ENCODE_bf16 pack_bf16
FUNCTION uint pack_bf16(float low, float high) {
    uint word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
}
#endif
