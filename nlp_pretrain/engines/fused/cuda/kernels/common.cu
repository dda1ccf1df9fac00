// What the kernels share. No header is included, since NVRTC has none.
//
// A scalar argument is an Int or a double, which is how CuPy passes Python's numbers. Every block has THREADS
// threads. Every sum is either made in a fixed order or is of integers, so results repeat exactly.

typedef long long Int;
typedef unsigned long long Bits;

#define KERNEL extern "C" __global__ void
#define HELPER __device__ inline

constexpr int THREADS = 256, LANES = 32;
enum Format { FP32, BF16, FP16 };

HELPER Int thread_item() { return Int(blockIdx.x) * THREADS + threadIdx.x; }
HELPER Int warp_row() { return thread_item() / LANES; }
HELPER int lane() { return threadIdx.x % LANES; }

HELPER float warp_sum(float value) {
    for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(0xffffffffu, value, step);
    return value;
}

// All the block's threads must call it, and all get the result.
template <class Value, class Combine> HELPER Value block_reduce(Value value, Combine combine) {
    __shared__ Value values[THREADS];
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    for (unsigned step = THREADS / 2; step; step /= 2) {
        if (threadIdx.x < step) values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + step]);
        __syncthreads();
    }
    return values[0];
}

HELPER double block_sum(double value) {
    return block_reduce(value, [](double first, double second) { return first + second; });
}

// Binary search: the first index below `count` at which a monotonic test holds, or else `count`.
template <class Test> HELPER Int first_where(Int count, Test holds) {
    Int low = 0;
    while (low < count) {
        Int middle = (low + count) / 2;
        if (holds(middle)) count = middle;
        else low = middle + 1;
    }
    return low;
}

#ifdef __CUDACC__
HELPER unsigned short half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// Write one value of a gemm's operand, in its format.
HELPER void store_operand(void* array, Int index, Int format, float value) {
    if (format == FP32) {
        static_cast<float*>(array)[index] = value;
        return;
    }
    unsigned bits = __float_as_uint(value);
    // To the nearest, ties to even. Rounding a NaN could carry it over to zero.
    unsigned bf16 = value != value ? 0x7FC0u : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
    static_cast<unsigned short*>(array)[index] = format == BF16 ? (unsigned short)bf16 : half_bits(value);
}

HELPER unsigned scramble_word(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x7FEB352Du;
    return (bits ^ bits >> 15) * 0x846CA68Bu;
}

// The same dropout as on a CPU.
struct RowDropout {
    unsigned key, threshold;
    float scale;

    HELPER float of(Int unit) const {
        return scramble_word(key + unsigned(unit) * 0x9E3779B9u) >= threshold ? scale : 0.0f;
    }
};

HELPER RowDropout row_dropout(Int row, Int key, float rate) {
    unsigned row_key = scramble_word(unsigned(key) + scramble_word(unsigned(row + 1)));
    return RowDropout{row_key, unsigned(double(rate) * 4294967295.0), 1.0f / (1.0f - rate)};
}

constexpr float MIN_LOG_PROBABILITY = -30.0f;

// A warp zeroes a row's gradient.
HELPER void leave_unscored(float* out, Int width) {
    for (Int j = lane(); j < width; j += LANES) out[j] = 0;
}

// What each token's gradient is multiplied by, to keep it above fp16's smallest numbers.
HELPER float loss_scale(const float* level) { return 128.0f * exp2f(floorf(*level)); }

// Gradients that many threads add to are fixed-point numbers, whose sum is the same in any order.
constexpr float FIXED_ONE = 16777216.0f, FIXED_LIMIT = 1e18f;

HELPER void add_fixed(Bits* sum, float value) {
    if (value != 0) atomicAdd(sum, Bits(llrintf(fminf(fmaxf(value * FIXED_ONE, -FIXED_LIMIT), FIXED_LIMIT))));
}
