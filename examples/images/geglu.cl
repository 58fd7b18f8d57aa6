// A work-item takes one texel of y, which is four columns of a row. Its two inputs lie half a row
// apart in x. The image converts to and from float, so one kernel serves f32 and f16.
__constant sampler_t NEAREST = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

__kernel void geglu(read_only image2d_t x, write_only image2d_t y, int width, int height) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.x >= width || at.y >= height) return;
    float4 left = read_imagef(x, NEAREST, at);
    float4 right = read_imagef(x, NEAREST, at + (int2)(width, 0));
    write_imagef(y, at, left * (0.5f * right * (1 + erf(right * M_SQRT1_2_F))));
}
