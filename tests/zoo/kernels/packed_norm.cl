// An RMS norm of rows that are packed four to a vector. One work-item a pack.
__kernel void norm(__global const float4 *x, __global float4 *y, int rows, int cols, int pitch,
                   float eps) {
    int pack = get_global_id(0);
    int4 is_row = 4 * pack + (int4)(0, 1, 2, 3) < rows;
    float4 squares = 0;
    for (int c = 0; c < cols; c++) squares += x[pack * pitch + c] * x[pack * pitch + c];
    float4 scale = rsqrt(squares / cols + eps);
    for (int c = 0; c < pitch; c++)
        y[pack * pitch + c] = is_row && c < cols ? x[pack * pitch + c] * scale : 0;
}
