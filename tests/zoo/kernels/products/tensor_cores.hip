// A warp for each 16 x 8 outputs, on NVIDIA's tensor cores. A register holds PACKED terms.
#if FORM == 2
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
typedef unsigned Stored;
#elif FORM == 1
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
typedef unsigned short Stored;
#else
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
typedef unsigned short Stored;
#endif
#define PACKED (4 / (int)sizeof(Stored))

__device__ unsigned packed(const Stored* line, bool is_inside, int first, int k, long long stride) {
    unsigned word = 0;
    for (int i = 0; i < PACKED; i++)
        if (is_inside && first + i < k) word |= (unsigned)line[(first + i) * stride] << 16 * i;
    return word;
}

extern "C" __global__ void product(const Stored* a, const Stored* b, float* y, int m, int n, int k) {
    int across = (n + 7) / 8, quad = threadIdx.x / 4, member = threadIdx.x % 4;
    long long row = blockIdx.x / across * 16 + quad, left = blockIdx.x % across * 8, col = left + quad;
    float sums[4] = {0, 0, 0, 0};
    for (int done = 0; done < k; done += 8 * PACKED) {
        int low = done + member * PACKED, high = low + 4 * PACKED;
        unsigned a0 = packed(a + row * k, row < m, low, k, 1), a1 = packed(a + (row + 8) * k, row + 8 < m, low, k, 1);
        unsigned a2 = packed(a + row * k, row < m, high, k, 1), a3 = packed(a + (row + 8) * k, row + 8 < m, high, k, 1);
        unsigned b0 = packed(b + col, col < n, low, k, n), b1 = packed(b + col, col < n, high, k, n);
        __syncwarp();
        asm volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
    }
    for (int i = 0; i < 4; i++) {
        long long own_row = row + i / 2 * 8, own_col = left + 2 * member + i % 2;
        if (own_row < m && own_col < n) y[own_row * n + own_col] = sums[i];
    }
}
