// Adam, by the formula in optim/adam.py. A chunk is a tensor's index, a start and a stop. A block takes one chunk.

enum { CLIP, STEP_SIZE, DECAY, AVERAGE_RATE, N_FACTORS };

HELPER bool is_finite(double value) { return value - value == 0; }

// Adds the L2 penalty to the gradients, and writes each chunk's sum of squares.
KERNEL sum_squares(const Int* chunks, const float* values, float* gradients, double penalty, double* sums) {
    const Int* chunk = chunks + 3 * Int(blockIdx.x);
    float sum = 0;
    for (Int i = chunk[1] + threadIdx.x; i < chunk[2]; i += THREADS) {
        if (penalty) gradients[i] += float(penalty) * values[i];
        sum += gradients[i] * gradients[i];
    }
    double total = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

// One block. Writes the whole gradient's norm, and each tensor's factors. A tensor's chunks run from its bound to the
// next, and a tensor with no chunks is left alone.
KERNEL plan_update(const double* sums, const Int* bounds, Int n_tensors, const double* rate_factors,
                   const double* decay_factors, double learn_rate, double decay, double beta1, double beta2,
                   double max_average_decay, double max_tensor_norm, double max_norm, Int* updates, float* factors,
                   double* norm) {
    double squares = 0;
    for (Int chunk = threadIdx.x; chunk < bounds[n_tensors]; chunk += THREADS) squares += sums[chunk];
    double whole = sqrt(block_sum(squares));
    if (threadIdx.x == 0) *norm = whole;
    if (!is_finite(whole)) return;
    double clip = max_norm && whole > max_norm ? max_norm / whole : 1;
    for (Int tensor = threadIdx.x; tensor < n_tensors; tensor += THREADS) {
        if (bounds[tensor] == bounds[tensor + 1]) continue;
        squares = 0;
        for (Int chunk = bounds[tensor]; chunk < bounds[tensor + 1]; chunk++) squares += sums[chunk];
        double own = clip * sqrt(squares), count = ++updates[tensor], rate = learn_rate * rate_factors[tensor];
        float* out = factors + tensor * N_FACTORS;
        out[CLIP] = max_tensor_norm && own > max_tensor_norm ? clip * max_tensor_norm / own : clip;
        out[STEP_SIZE] = rate * sqrt(1 - pow(beta2, count)) / (1 - pow(beta1, count));
        out[DECAY] = rate * decay_factors[tensor] * decay;
        out[AVERAGE_RATE] = 1 - fmin((1 + count) / (10 + count), max_average_decay);
    }
}

// Clears the gradients, and applies them unless their norm is not finite.
KERNEL apply_update(const Int* chunks, const float* factors, const double* norm, double beta1, double beta2,
                    double epsilon, float* values, float* gradients, float* mom1, float* mom2, float* averages) {
    const Int* chunk = chunks + 3 * Int(blockIdx.x);
    const float *own = factors + chunk[0] * N_FACTORS, b1 = beta1, b2 = beta2;
    bool is_applied = is_finite(*norm);
    for (Int i = chunk[1] + threadIdx.x; i < chunk[2]; i += THREADS) {
        float gradient = gradients[i] * own[CLIP];
        gradients[i] = 0;
        if (!is_applied) continue;
        float mean = mom1[i] = b1 * mom1[i] + (1 - b1) * gradient;
        float square = mom2[i] = b2 * mom2[i] + (1 - b2) * gradient * gradient;
        float moved = values[i] - own[STEP_SIZE] * mean / (sqrtf(square) + float(epsilon));
        float value = values[i] = moved - own[DECAY] * moved;
        if (averages) averages[i] += own[AVERAGE_RATE] * (value - averages[i]);
    }
}
