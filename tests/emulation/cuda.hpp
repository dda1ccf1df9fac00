// Runs CUDA kernels on one CPU thread. A block's threads are fibers, which give way to each other at barriers.
//
// Between barriers, a fiber runs alone, and every other block takes its threads in reverse. So a kernel that lacks
// a barrier gives a wrong result, and one whose threads disagree about a barrier is reported.

#include <math.h>
#include <ucontext.h>

#include <bit>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static Index threadIdx, blockIdx;
// Only the kernels that `launch_alone` runs read these.
constexpr Index blockDim = {1}, gridDim = {1};

namespace emulation {
constexpr unsigned MAX_THREADS = 1024, WARP = 32;

// For the compiler's own setjmp, which is far quicker than the C library's or than swapcontext.
typedef void* Place[5];
struct Fiber { Place place; bool is_made, is_done; char stack[1 << 15]; };
struct Barrier { unsigned arrived, round; };

static Fiber fibers[MAX_THREADS];
static Barrier block_barrier, warp_barriers[MAX_THREADS / WARP];
static unsigned exchanged[2][MAX_THREADS], n_threads;
static bool has_progressed;
static Place scheduler;
static std::function<void()> kernel;

// It must not be in the function that calls setjmp.
[[gnu::noinline]] static void jump_to(Place place) { __builtin_longjmp(place, 1); }
static void give_way() { if (!__builtin_setjmp(fibers[threadIdx.x].place)) jump_to(scheduler); }

static void wait_at(Barrier& barrier, unsigned size) {
    unsigned round = barrier.round;
    has_progressed = true;
    if (++barrier.arrived == size) barrier = {0, round + 1};
    while (barrier.round == round) give_way();
}

static void serve() {
    for (;;) {
        kernel();
        has_progressed = fibers[threadIdx.x].is_done = true;
        give_way();
    }
}

static void resume(Fiber& fiber) {
    if (__builtin_setjmp(scheduler)) return;
    if (fiber.is_made) jump_to(fiber.place);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = sizeof fiber.stack;
    makecontext(&context, serve, 0);
    fiber.is_made = true;
    setcontext(&context);
}

static bool run_block(bool is_reversed) {
    for (unsigned thread = 0; thread < n_threads; thread++) fibers[thread].is_done = false;
    for (bool is_done = false; !is_done;) {
        is_done = true, has_progressed = false;
        for (unsigned turn = 0; turn < n_threads; turn++) {
            threadIdx.x = is_reversed ? n_threads - 1 - turn : turn;
            if (!fibers[threadIdx.x].is_done) resume(fibers[threadIdx.x]);
            is_done &= fibers[threadIdx.x].is_done;
        }
        if (!is_done && !has_progressed) return false;
    }
    return true;
}

// Like cuLaunchKernel, it takes a pointer to each argument.
template <class... Arguments> void call(void (*function)(Arguments...), void** arguments) {
    [&]<size_t... I>(std::index_sequence<I...>) {
        function(*static_cast<Arguments*>(arguments[I])...);
    }(std::index_sequence_for<Arguments...>{});
}

// For a kernel with a grid-stride loop, whose result is the same for any grid.
template <class Function> bool launch_alone(Function function, unsigned, unsigned, void** arguments) {
    call(function, arguments);
    return true;
}

// Returns false if threads are left waiting.
template <class... Arguments>
bool launch(void (*function)(Arguments...), unsigned n_blocks, unsigned size, void** arguments) {
    static unsigned blocks_run;
    kernel = [=] { call(function, arguments); };
    n_threads = size;
    for (blockIdx.x = 0; blockIdx.x < n_blocks; blockIdx.x++) {
        if (run_block(blocks_run++ % 2)) continue;
        for (Fiber& fiber : fibers) fiber.is_made = false;
        for (Barrier& barrier : warp_barriers) barrier = {};
        block_barrier = {};
        return false;
    }
    return true;
}
}  // namespace emulation

static void __syncthreads() { emulation::wait_at(emulation::block_barrier, emulation::n_threads); }

template <class Value> Value __shfl_xor_sync(unsigned, Value value, int step) {
    using namespace emulation;
    Barrier& barrier = warp_barriers[threadIdx.x / WARP];
    unsigned* values = exchanged[barrier.round % 2];
    values[threadIdx.x] = std::bit_cast<unsigned>(value);
    wait_at(barrier, WARP);
    return std::bit_cast<Value>(values[threadIdx.x ^ step]);
}

template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
static void atomicAdd(unsigned long long* sum, unsigned long long value) { *sum += value; }
static unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
static unsigned short half_bits(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }
