// A work-item owns `share` whole rows, and keeps a sorted list of the best elements so far. Few vectors
// hold one that beats the list's k-th, so most take a single comparison.
#include "../prelude/cpu.h"

// A key is an integer that sorts as its value should. These lie outside those of all numbers.
#define UNBEATEN INT_MAX
#define NAN_FIRST (INT_MAX - 1)
#define NAN_LAST (INT_MIN + 1)
#define EMPTY INT_MIN
// Of equals, the later element takes over only if the last is to win.
#define TAKES_OVER(later, earlier) ((later) + last_wins > (earlier))

typedef struct { int16 keys, columns; } Stretch;

FUNCTION int16 keys_of(float16 values, int sign, int nan_key) {
    int16 size = as_int16(fabs(values));
    return values != values ? nan_key : (as_int16(values) ^ sign) < 0 ? -size : size;
}

FUNCTION int16 moved_up(int16 lanes, int lowest) { return (int16)(lowest, lanes.s012, lanes.s3456, lanes.s789abcde); }

// Each entry that the key takes over from moves up by one, with no branch to mispredict.
FUNCTION void insert(__global Stretch* list, int stretches, int key, int column, int last_wins) {
    int key_before = UNBEATEN, column_before = 0;
    for (int stretch = 0; stretch < stretches; stretch++) {
        Stretch old = list[stretch];
        int16 before = moved_up(old.keys, key_before);
        int16 changes = TAKES_OVER(key, old.keys), moves = TAKES_OVER(key, before);
        list[stretch].keys = moves ? before : changes ? key : old.keys;
        list[stretch].columns = moves ? moved_up(old.columns, column_before) : changes ? column : old.columns;
        key_before = old.keys.sf, column_before = old.columns.sf;
    }
}

__kernel void topk_cpu(__global const Stored(X_TYPE)* restrict x, __global Stored(VALUE_TYPE)* restrict values,
                       __global int* restrict indices, __global Stretch* restrict lists, long rows, long cols,
                       long share, int k, int largest, int propagates, int last_wins) {
    int stretches = (k - 1) / 16 + 1, sign = largest ? 0 : INT_MIN;
    __global Stretch* list = lists + get_global_id(0) * stretches;
    long first = get_global_id(0) * share, end = LESSER(first + share, rows);
    for (long row = first; row < end; row++) {
        __global const Stored(X_TYPE)* from = x + row * cols;
        for (int stretch = 0; stretch < stretches; stretch++) list[stretch] = (Stretch){(int16)EMPTY, (int16)0};
        int bar = EMPTY;
        EACH_VECTOR(at, cols,
            PREFETCH(from + at, AHEAD);
            int16 keys = keys_of(LOAD(X_TYPE, from + at), sign, propagates ? NAN_FIRST : NAN_LAST);
            ulong2 passes = as_ulong2(__builtin_convertvector(IS_NEW & TAKES_OVER(keys, bar), char16));
            if (passes.x | passes.y) {
                for (int side = 0; side < 2; side++)
                    for (ulong left = passes[side] & 0x0101010101010101; left; left &= left - 1) {
                        int lane = 8 * side + popcount(~left & (left - 1)) / 8;
                        insert(list, stretches, keys[lane], at + lane, last_wins);
                    }
                bar = list[(k - 1) / 16].keys[(k - 1) % 16];
            })
        // A row of nothing but skipped NaNs gives its first places, even where the last of equals wins.
        bool is_void = list->keys.x == NAN_LAST;
        for (int rank = 0; rank < k; rank++) {
            int column = is_void ? rank : list[rank / 16].columns[rank % 16];
            indices[row * k + rank] = column;
            values[row * k + rank] = PASTE(narrow_, VALUE_TYPE)(BROADCAST(X_TYPE, from[column])).x;
        }
    }
}
