// A row's last team waits for the parts of the others, which saves the launch of merge.c. CUDA only.
//
// The others never wait, and the manifest leaves them a multiprocessor, so they always get to run.
// A slot is zero until it is filled, and is emptied again for the next launch, which must not overlap.
static __device__ volatile unsigned long long slots[GATHERED];

FUNCTION void leave_part(Index slot, Part part) {
    // No index has every bit set, so this is never zero.
    slots[slot] = (unsigned long long)to_uint(part.key) << 32 | ~part.index;
}

FUNCTION Part take_part(Index slot) {
    unsigned long long bits;
    do bits = slots[slot];
    while (bits == 0);
    slots[slot] = 0;
    return part_of(to_int(bits >> 32), ~to_uint(bits));
}
