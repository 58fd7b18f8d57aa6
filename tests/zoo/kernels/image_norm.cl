// A work-item takes one row of an image, whose texels hold four columns each.

__constant sampler_t EDGE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define TEXEL(image, t, row) read_imagef(image, EDGE, (int2)(t, row))

__kernel void norm(read_only image2d_t x, write_only image2d_t y,
#ifdef AFFINE
                   read_only image2d_t gamma, read_only image2d_t beta,
#endif
                   int rows, int texels, int rms, float eps) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float4 total = 0, squares = 0;
    for (int t = 0; t < texels; t++) total += TEXEL(x, t, row);
    float mean = rms ? 0 : dot(total, (float4)1) / (4 * texels);
    for (int t = 0; t < texels; t++) {
        float4 d = TEXEL(x, t, row) - mean;
        squares += d * d;
    }
    float scale = rsqrt(dot(squares, (float4)1) / (4 * texels) + eps);
    for (int out = 0; out < texels; out++) {
        float4 value = (TEXEL(x, out, row) - mean) * scale;
#ifdef AFFINE
        value = value * TEXEL(gamma, out, 0) + TEXEL(beta, out, 0);
#endif
        write_imagef(y, (int2)(out, row), value);
    }
}
