// LANES scans abreast, of the vectors that a thread reads down its columns. Include scan.h first.
#if defined(PAIRED) && CAPABILITY >= 90
// One instruction serves both halves of a word. The manifest says where a turn fits in a half.
#define MASK_OF(test, a, b) asm("set." test ".u32." WORD_TYPE " %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b))

STRUCT(Scans, uint best[LANE_COUNT / 2]; uint turns[LANE_COUNT / 2];)

FUNCTION Scans new_scans(uint order) {
    Scans scans;
    EACH(word, LANES / 2u) scans.best[word] = LOWEST_WORD, scans.turns[word] = NOWHERE;
    return scans;
}

FUNCTION uint leading_halves(uint word, uint best, uint order) {
    uint mask;
    if (SEEKS_MINIMUM) MASK_OF("le", word, best);
    else MASK_OF("ge", word, best);
    uint numbers = mask;
    if (PROPAGATES) MASK_OF("nan", word, word);
    return mask | numbers;
}

#define SCAN_VECTOR(scans, words, turn) EACH(word, LANES / 2u) { \
    uint mask = leading_halves(words[word], scans.best[word], order); \
    scans.best[word] = (words[word] & mask) | (scans.best[word] & ~mask); \
    scans.turns[word] = ((turn) * 0x10001u & mask) | (scans.turns[word] & ~mask); \
}

FUNCTION Scan scan_of(Scans scans, uint lane, uint order) {
    Scan scan;
    scan.best = SIGNED(LANE(X_TYPE, scans.best, lane)), scan.turn = scans.turns[lane / 2u] >> lane % 2u * 16u & 0xFFFFu;
    if (scan.turn == 0xFFFFu) scan.turn = NOWHERE;
    return scan;
}
#else
STRUCT(Scans, Scan at[LANE_COUNT];)

FUNCTION Scans new_scans(uint order) {
    Scans scans;
    EACH(lane, LANES) scans.at[lane] = new_scan();
    return scans;
}

#define SCAN_VECTOR(scans, words, turn) \
    EACH(lane, LANES) scans.at[lane] = scanned(scans.at[lane], LANE(X_TYPE, words, lane), turn, order);

FUNCTION Scan scan_of(Scans scans, uint lane, uint order) { return scans.at[lane]; }
#endif
