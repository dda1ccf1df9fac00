// What the kernels of a pipeline's components share, and the softmax on each token.
//
// `targets` has a row of `n_columns` for each token, and starts at the component's first column. A kernel overwrites
// scores with their gradient times the loss scale. As in spaCy, a row's loss is the squared norm of that gradient.

// As in engines/fused/components/.
constexpr int UNKNOWN = -1, FIRST_NEGATIVE = UNKNOWN - 1, ABSENT = -2147483647 - 1;

HELPER float warp_max(float value) {
    for (int step = LANES / 2; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(0xffffffffu, value, step));
    return value;
}

struct Softmax {
    float top, total;

    HELPER float of(float score) const {
        float shifted = score - top;
        return expf(shifted < MIN_LOG_PROBABILITY ? MIN_LOG_PROBABILITY : shifted) / total;
    }
};

// Over the classes that pass a test. A whole warp calls it, and a lane reads only its own scores.
template <class Test> HELPER Softmax softmax_where(const float* scores, Int n_classes, Test counts) {
    float top = -3e38f, total = 0;
    for (Int j = lane(); j < n_classes; j += LANES) top = counts(j) ? fmaxf(top, scores[j]) : top;
    Softmax unscaled{warp_max(top), 1.0f};
    for (Int j = lane(); j < n_classes; j += LANES) total += counts(j) ? unscaled.of(scores[j]) : 0.0f;
    return Softmax{unscaled.top, warp_sum(total)};
}

HELPER Softmax softmax_of(const float* scores, Int n_classes) {
    return softmax_where(scores, n_classes, [](Int) { return true; });
}

HELPER void set_loss(float* loss, float lane_squares) {
    float squares = warp_sum(lane_squares);
    if (lane() == 0) *loss = squares;
}

HELPER void leave_unlabelled(float* scores, Int n_classes, float* loss) {
    leave_unscored(scores, n_classes);
    if (lane() == 0) *loss = 0;
}

// A warp for each token. The gradient is softmax(scores) - targets. A negative target has one for its own class only.
KERNEL token_gradients(float* scores, Int n_tokens, Int n_classes, const int* targets, Int n_columns, double smoothing,
                       const float* level, float* losses) {
    Int i = warp_row();
    if (i >= n_tokens) return;
    float* row = scores + i * n_classes;
    int target = targets[i * n_columns];
    if (target == UNKNOWN || target == ABSENT) return leave_unlabelled(row, n_classes, losses + i);
    Softmax softmax = softmax_of(row, n_classes);
    float kept = 1 - smoothing, share = smoothing / (n_classes > 1 ? n_classes - 1 : 1);
    float scale = loss_scale(level), squares = 0;
    for (Int j = lane(); j < n_classes; j += LANES) {
        float gradient = softmax.of(row[j]);
        if (target >= 0) gradient -= j == target ? kept : share;
        else if (j != FIRST_NEGATIVE - target) gradient = 0;
        squares += gradient * gradient;
        row[j] = gradient * scale;
    }
    set_loss(losses + i, squares);
}

// One block. Adds the rows' losses to the total.
KERNEL sum_losses(const float* losses, Int n_rows, double* total) {
    double sum = 0;
    for (Int i = threadIdx.x; i < n_rows; i += THREADS) sum += losses[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *total += sum;
}

// A thread for each value. Adds a gradient from Thinc's layers, which lacks the loss scale, to one of ours.
KERNEL add_unscaled(const float* gradient, Int count, const float* level, float* total) {
    if (thread_item() < count) total[thread_item()] += gradient[thread_item()] * loss_scale(level);
}
