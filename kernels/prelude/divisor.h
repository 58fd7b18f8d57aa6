// Division by a size that is known only at run time. A GPU has no instruction for it, and a small kernel
// would spend a tenth of its time there before its first load. The manifest passes `u32(size, fastdiv(size))`.
// Include portable.h first.
STRUCT(Divisor, uint size; uint multiplier; uint shift;)

// Unless an Index is WIDE, it must be under 2^31.
FUNCTION Index quotient(Index number, Divisor divisor) {
#ifdef VULKAN
    uint high, low;
    umulExtended(number, divisor.multiplier, high, low);
    return (high + number) >> divisor.shift;
#elif defined(WIDE)
    return number / divisor.size;
#elif defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
    return (mul_hi(number, divisor.multiplier) + number) >> divisor.shift;
#else
    return (to_uint((unsigned long long)number * divisor.multiplier >> 32) + number) >> divisor.shift;
#endif
}
