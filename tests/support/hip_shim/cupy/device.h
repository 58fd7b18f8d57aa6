// HIP's device language on the host. Each thread of a block is a coroutine that runs until it must
// wait for its wave or its block, so a missing barrier or a wrong wave size gives a wrong result.
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static constexpr int warpSize = SHIM_WAVE;
using __half = _Float16;

namespace shim {
constexpr unsigned MOST = 1024, STACK = 32 << 10;

struct Barrier { unsigned members, arrived, round; };
static Barrier block, waves[MOST / warpSize];
static ucontext_t scheduler, threads[MOST];
static bool ended[MOST];
static unsigned current;
static unsigned long long offered[2][MOST];
static void (*body)(void**);
static void** arguments;

static void open_if_full(Barrier& barrier) {
    if (barrier.arrived == barrier.members) barrier.arrived = 0, barrier.round++;
}

static void wait_at(Barrier& barrier) {
    unsigned round = barrier.round;
    barrier.arrived++;
    open_if_full(barrier);
    while (barrier.round == round) swapcontext(&threads[current], &scheduler);
}

static void leave(Barrier& barrier) { barrier.members--, open_if_full(barrier); }

static void run_thread() {
    body(arguments);
    ended[current] = true;
    leave(block), leave(waves[current / warpSize]);
}

static void run_block(char* stacks, unsigned count) {
    block = {count, 0, 0};
    for (Barrier& wave : waves) wave = {};
    for (unsigned thread = 0; thread < count; thread++) {
        waves[thread / warpSize].members++, ended[thread] = false;
        getcontext(&threads[thread]);
        threads[thread].uc_stack = {stacks + thread * STACK, 0, STACK};
        threads[thread].uc_link = &scheduler;
        makecontext(&threads[thread], run_thread, 0);
    }
    while (block.members)
        for (current = 0; current < count; current++) {
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            if (!ended[current]) swapcontext(&scheduler, &threads[current]);
        }
}

static void run_grid(const dim3* sizes) {
    gridDim = sizes[0], blockDim = sizes[1];
    unsigned count = blockDim.x * blockDim.y * blockDim.z;
    char* stacks = (char*)malloc(count * STACK);
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block(stacks, count);
    free(stacks);
}

template <class... T, size_t... I>
static void spread(void (*kernel)(T...), void** values, std::index_sequence<I...>) { kernel(*(T*)values[I]...); }
template <class... T>
static void call(void (*kernel)(T...), void** values) { spread(kernel, values, std::index_sequence_for<T...>{}); }

// A lane outside the wave gives the caller's own value back, as on a GPU.
template <class T> static T exchange(T value, unsigned lane) {
    Barrier& wave = waves[current / warpSize];
    unsigned long long* row = offered[wave.round % 2];
    __builtin_memcpy(row + current, &value, sizeof value);
    wait_at(wave);
    if (lane < warpSize) __builtin_memcpy(&value, row + current / warpSize * warpSize + lane, sizeof value);
    return value;
}
}  // namespace shim

static void __syncthreads() { shim::wait_at(shim::block); }
template <class T> static T __shfl_xor(T value, int mask) { return shim::exchange(value, shim::current % warpSize ^ mask); }
template <class T> static T __shfl_down(T value, int by) { return shim::exchange(value, shim::current % warpSize + by); }
template <class T> static T min(T a, T b) { return b < a ? b : a; }
template <class T> static T max(T a, T b) { return b > a ? b : a; }
static unsigned __popc(unsigned bits) { return __builtin_popcount(bits); }
static unsigned atomicMax(unsigned* most, unsigned value) {
    unsigned before = *most;
    *most = value > before ? value : before;
    return before;
}
static unsigned atomicAdd(unsigned* counter, unsigned step) { return (*counter += step) - step; }
static unsigned atomicOr(unsigned* word, unsigned bits) { return std::exchange(*word, *word | bits); }
static float rsqrtf(float value) { return 1.0f / sqrtf(value); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float __half2float(__half value) { return value; }

#define SHIM_LAUNCHER(kernel) \
    extern "C" void shim_launch(const dim3* sizes, void** values) { \
        shim::body = [](void** given) { shim::call(&kernel, given); }; \
        shim::arguments = values; \
        shim::run_grid(sizes); \
    }
