// A row of b as pieces of PIECE_WORDS words, each of which holds RUNS runs of four neighbouring weights.
//
//   FETCH(piece, start, at)      issues the loads of piece `at` in the row that begins at `start`
//   ROW_LENGTH(k)                how far apart those starts are
//   first_term(at, run)          where in the row a run begins
//   weight(piece, index, magic)  one of the piece's weights, without factor(piece)
STRUCT(Piece, uint words[PIECE_WORDS + 1]; uint scale;)

#ifndef CODE_BITS
#define RUNS to_uint(PIECE_WORDS / BYTES(B_TYPE))
#define ROW_LENGTH(k) ((k) / (4u * RUNS))
#define FETCH(piece, start, at) { \
    Words4 got = LOAD16(b, (start) + (at)); \
    piece.words[0] = got.x, piece.words[1] = got.y, piece.words[2] = got.z, piece.words[3] = got.w; \
}

FUNCTION uint first_term(uint at, uint run) { return 4u * (at * RUNS + run); }
FUNCTION Piece aligned(Piece piece, uint at) { return piece; }
FUNCTION float weight(Piece piece, uint index, uint magic) { return LANE(B_TYPE, piece.words, index); }
FUNCTION float factor(Piece piece) { return 1.0f; }

#else
// A row has an even number of blocks, so it begins on a word. The codes of every other block begin
// in the middle of one, and take a word more.
#define RUNS to_uint(PIECE_WORDS * 8 / CODE_BITS)
#define PIECES_IN_A_BLOCK to_uint(CODE_BITS / PIECE_WORDS)
#define BLOCK_HALVES to_uint(1 + 2 * CODE_BITS)
#define ROW_LENGTH(k) ((k) / 64u * BLOCK_HALVES)
#define SCALE_HALF(at) ((at) / PIECES_IN_A_BLOCK * BLOCK_HALVES)
#define CODES_HALF(at) (SCALE_HALF(at) + 1u + (at) % PIECES_IN_A_BLOCK * to_uint(2 * PIECE_WORDS))
#define FETCH(piece, start, at) { \
    Index first = (start) + CODES_HALF(at) / 2u; \
    piece.scale = LOAD2(b, 2u * (start) + SCALE_HALF(at)); \
    EACH(word, PIECE_WORDS) piece.words[word] = LOAD4(b, first + word); \
    piece.words[PIECE_WORDS] = CODES_HALF(at) % 2u != 0u ? LOAD4(b, first + to_uint(PIECE_WORDS)) : 0u; \
}

// With four bits, the runs of the words' low nibbles come first, and those of the high ones lie 16 on.
FUNCTION uint first_term(uint at, uint run) {
    uint word = at % PIECES_IN_A_BLOCK * to_uint(PIECE_WORDS) + run % to_uint(PIECE_WORDS);
    return at / PIECES_IN_A_BLOCK * 32u + 4u * word + run / to_uint(PIECE_WORDS) * 16u;
}

FUNCTION Piece aligned(Piece piece, uint at) {
    EACH(word, PIECE_WORDS) {
        uint shifted = piece.words[word] >> 16 | piece.words[word + 1u] << 16;
        piece.words[word] = CODES_HALF(at) % 2u != 0u ? shifted : piece.words[word];
        // Raises signed bytes by 128, as nibbles are raised by 8.
        if (CODE_BITS == 8) piece.words[word] ^= 0x80808080u;
    }
    return piece;
}

// Converting integers would take longer than the memory does. `magic` holds the bits of 2^23, in whose
// mantissa a code counts as it stands. As an argument it stays in a register, which saves an instruction.
FUNCTION float weight(Piece piece, uint index, uint magic) {
    uint bits = piece.words[index / 4u % to_uint(PIECE_WORDS)] >> index % 4u / 2u * 16u;
    uint shift = index % 2u * 8u + index / to_uint(4 * PIECE_WORDS) * 4u;
    float raised = as_float((bits & to_uint((1 << CODE_BITS) - 1) << shift) | magic);
    float step = 1.0f / to_float(1u << shift);
    PRECISE float code = fma(raised, step, -8388608.0f * step - to_float(1 << CODE_BITS - 1));
    return code;
}

FUNCTION float factor(Piece piece) { return low_f16(piece.scale); }
#endif
