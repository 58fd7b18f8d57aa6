#ifdef HALF
#extension GL_EXT_shader_16bit_storage : require
#define STORED float16_t
#else
#define STORED float
#endif

// For planted bugs: what f16 arithmetic would make of a value.
float as_f16(float value) { return unpackHalf2x16(packHalf2x16(vec2(value))).x; }
