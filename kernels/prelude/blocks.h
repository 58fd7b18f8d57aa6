// ggml's block types, and ELEMENT(type, tensor, at), which reads one value of any float or block type.
// A block is an f16 scale and the codes of 32 values. It lies on a boundary of two bytes, so places
// here count such halves. Include portable.h first.
#define ELEMENT(type, tensor, at) PASTE(ELEMENT_, type)(tensor, (at))
#define ELEMENT_f32(tensor, at) GET(f32, tensor, at)
#define ELEMENT_f16(tensor, at) GET(f16, tensor, at)
#define ELEMENT_bf16(tensor, at) GET(bf16, tensor, at)

#define SCALE(tensor, at, halves) low_f16(LOAD2(tensor, at / 32u * halves))
#define CODE_BYTE(tensor, at, halves, bytes) \
    to_int(LOAD2(tensor, at / 32u * halves + 1u + at % bytes / 2u) >> 8u * to_uint(at % 2u))

// q8_0: a signed byte for each value.
#define BYTES_q8_0 2
#define ELEMENT_q8_0(tensor, at) (SCALE(tensor, at, 17u) * to_float(to_i8(CODE_BYTE(tensor, at, 17u, 32u))))

// q4_0: the first 16 values in the low four bits of 16 bytes, and the rest in the high ones, raised by 8.
#define BYTES_q4_0 2
#define ELEMENT_q4_0(tensor, at) \
    (SCALE(tensor, at, 9u) * to_float((CODE_BYTE(tensor, at, 9u, 16u) >> to_int(at & 16u) / 4 & 15) - 8))
