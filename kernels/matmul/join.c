// Adds up the sums that columns.c left for each of its `parts`. A thread owns one output.
#include "../prelude/portable.h"
#include "form.h"

KERNEL(matmul_join, INPUT(0, sums, f32) INPUT(1, bias, BIAS_TYPE) OUTPUT(2, y, Y_TYPE),
       VALUE(uint, outputs) AND VALUE(uint, n) AND VALUE(uint, has_bias)) {
    uint own = to_uint(GROUP_ID) * to_uint(LOCAL_SIZE) + LOCAL_ID;
    if (own >= outputs) return;
    float sum = 0.0f;
    EACH(part, PARTS) sum += GET(f32, sums, part * outputs + own);
    FINISH(own / n, own % n, sum);
}
