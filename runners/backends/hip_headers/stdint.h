// NVRTC has no such file. The system's clashes with hipRTC's own types, which ROCm 7 hides.
#if defined(__HIPCC_RTC__)
using __hip_internal::int8_t;
using __hip_internal::uint8_t;
using __hip_internal::int16_t;
using __hip_internal::uint16_t;
using __hip_internal::int32_t;
using __hip_internal::uint32_t;
using __hip_internal::int64_t;
using __hip_internal::uint64_t;
typedef __UINTPTR_TYPE__ uintptr_t;
#elif defined(__CUDACC_RTC__)
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef unsigned long long uintptr_t;
#else
#include_next <stdint.h>
#endif
