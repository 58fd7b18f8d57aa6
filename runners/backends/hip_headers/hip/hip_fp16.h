// hipRTC has __half built in, and no such file.
#ifdef __CUDACC_RTC__
#include <cuda_fp16.h>
#endif
