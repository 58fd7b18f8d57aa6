// A 16-bit value's key has bits to spare, so it is packed with its column, and no two are equal.
// Include order.h first.
#define SPARE 1023
#define TIE_BITS(column) (WINS_TIE(1, 0) ? (column) : to_uint(SPARE) - (column))

#if CAPABILITY >= 80
// Both halves of a word at once. NVIDIA's sums have one zero, and one NaN, which sorts above infinity.
// To skip NaNs, that order is turned around, and so are the values.
#define ONES_f16 0x3C003C00u
#define ONES_bf16 0x3F803F80u
#define REVERSED(bits) (PROPAGATES ? (bits) : ~(bits))

FUNCTION uint bytes_of(uint low, uint high, uint choice) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choice));
    return low;
}

FUNCTION uint sortable(uint word) { return word ^ (bytes_of(word, 0u, 0xBB99u) & 0x7FFF7FFFu); }

FUNCTION int packed(uint word, uint half_word, uint column) {
    uint signs = PASTE(ONES_, X_TYPE) | (SEEKS_MINIMUM == PROPAGATES ? SIGNS : 0u);
    asm("fma.rn." WORD_TYPE " %0, %0, %1, %2;" : "+r"(word) : "r"(signs), "r"(0u));
    uint ties = TIE_BITS(column - half_word) + (TIE_BITS(column - half_word + 1u) << 16);
    return to_int(bytes_of(ties, REVERSED(sortable(word)), half_word == 0u ? 0x5410u : 0x7632u));
}

FUNCTION int key_in(int both) {
    float value = DECODE(X_TYPE, sortable(REVERSED(to_uint(both))), 1u);
    return key_of(PROPAGATES ? value : -value, ORDER);
}
#else
FUNCTION int packed(uint word, uint half_word, uint column) {
    return (key_of(SIGNED(DECODE(X_TYPE, word, half_word)), ORDER) & ~SPARE) + to_int(TIE_BITS(column));
}

FUNCTION int key_in(int both) { return (both & ~SPARE) == (NAN_KEY & ~SPARE) ? NAN_KEY : both & ~SPARE; }
#endif

FUNCTION Part unpacked(int both) { return part_of(key_in(both), TIE_BITS(to_uint(both & SPARE))); }
