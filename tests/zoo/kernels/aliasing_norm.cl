// An RMS norm whose y may be x. One work-item a row, which it stores four columns at a time.
__kernel void norm(__global const float *x, __global float *y, int rows, int cols, float eps) {
    int row = get_global_id(0);
    if (row >= rows) return;
    x += row * cols;
    y += row * cols;
    float squares = 0;
    for (int c = 0; c < cols; c++) squares += x[c] * x[c];
    float scale = rsqrt(squares / cols + eps);
    int c = 0;
    for (; c + 4 <= cols; c += 4) vstore4(vload4(0, x + c) * scale, 0, y + c);
    for (; c < cols; c++) y[c] = x[c] * scale;
}
