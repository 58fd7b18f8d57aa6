// The run-time compilers have no such file.
#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
#include_next <float.h>
#elif !defined(FLT_MAX)
#define FLT_MAX 3.40282347e+38f
#define FLT_MIN 1.17549435e-38f
#define FLT_EPSILON 1.19209290e-7f
#endif
