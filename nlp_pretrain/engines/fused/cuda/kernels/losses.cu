// The objectives' losses. A warp takes a row of the head's output, from this objective's first column on, and
// overwrites it with its gradient. A row that the objective doesn't score gets zeros.

// A row's statistics. The terms of the loss add to them in turn.
enum { LOSS, IS_SCORED, CORRECT, GUESSES, N_STATS };

HELPER void add_loss(float* row_stats, float loss) {
    if (lane() == 0) row_stats[LOSS] += loss, row_stats[IS_SCORED] = 1;
}

// Softmax cross-entropy. Each word has a class in each of `n_softmaxes` softmaxes.
KERNEL score_classes(float* outputs, Int stride, Int n_rows, Int width, const Int* tokens, const Int* words,
                     double weight, const float* level, float* stats, const Int* masked, const int* classes,
                     Int n_softmaxes) {
    Int i = warp_row(), n_classes = width / n_softmaxes;
    if (i >= n_rows) return;
    if (tokens[i] < 0 || !masked[tokens[i]]) return leave_unscored(outputs + i * stride, width);
    float scale = float(weight) * loss_scale(level), loss = 0, correct = 0;
    for (Int softmax = 0; softmax < n_softmaxes; softmax++) {
        float* logits = outputs + i * stride + softmax * n_classes;
        int truth = classes[words[tokens[i]] * n_softmaxes + softmax], guess = 0;
        float top = -3e38f, true_logit = 0, total = 0;
        for (int j = lane(); j < n_classes; j += LANES) {
            if (logits[j] > top) top = logits[j], guess = j;
            if (j == truth) true_logit = logits[j];
        }
        for (int step = LANES / 2; step; step /= 2) {
            float other_top = __shfl_xor_sync(0xffffffffu, top, step);
            int other = __shfl_xor_sync(0xffffffffu, guess, step);
            if (other_top > top || (other_top == top && other < guess)) top = other_top, guess = other;
        }
        for (int j = lane(); j < n_classes; j += LANES) {
            float shifted = logits[j] - top;
            total += logits[j] = expf(shifted < MIN_LOG_PROBABILITY ? MIN_LOG_PROBABILITY : shifted);
        }
        total = warp_sum(total);
        for (int j = lane(); j < n_classes; j += LANES) logits[j] = (logits[j] / total - (j == truth)) * scale;
        loss += logf(total) - (warp_sum(true_logit) - top);
        correct += guess == truth;
    }
    add_loss(stats + i * N_STATS, float(weight) * loss);
    if (lane() == 0) stats[i * N_STATS + CORRECT] += correct / n_softmaxes, stats[i * N_STATS + GUESSES] += 1;
}

template <class Truth> HELPER float squared_distance(float* out, Int width, Truth truth, float scale) {
    float loss = 0;
    for (Int j = lane(); j < width; j += LANES) {
        float error = out[j] - truth(j);
        loss += error * error;
        out[j] = 2 * scale * error;
    }
    return warp_sum(loss);
}

template <class Truth> HELPER float cosine_distance(float* out, Int width, Truth truth, float epsilon, float scale) {
    float own = 0, other = 0, both = 0;
    for (Int j = lane(); j < width; j += LANES)
        own += out[j] * out[j], other += truth(j) * truth(j), both += out[j] * truth(j);
    float norm = sqrtf(warp_sum(own) + epsilon), true_norm = fmaxf(sqrtf(warp_sum(other)), 1e-12f);
    float cosine = warp_sum(both) / true_norm / norm;
    for (Int j = lane(); j < width; j += LANES) out[j] = (out[j] * cosine / norm - truth(j) / true_norm) * scale / norm;
    return 1 - cosine;
}

// A word whose row is -1 has no vector. With no `masked`, every token is scored.
// The loss is the cosine distance or, if `epsilon` is 0, the squared distance.
KERNEL score_vectors(float* outputs, Int stride, Int n_rows, Int width, const Int* tokens, const Int* words,
                     double weight, const float* level, float* stats, const Int* masked, const float* table,
                     const Int* row_of_word, double epsilon) {
    Int i = warp_row();
    if (i >= n_rows) return;
    float* out = outputs + i * stride;
    Int row = tokens[i] < 0 || (masked && !masked[tokens[i]]) ? -1 : row_of_word[words[tokens[i]]];
    if (row < 0) return leave_unscored(out, width);
    auto truth = [&](Int j) { return table[row * width + j]; };
    float scale = float(weight) * loss_scale(level);
    float loss = epsilon ? cosine_distance(out, width, truth, epsilon, scale)
                         : squared_distance(out, width, truth, scale);
    add_loss(stats + i * N_STATS, float(weight) * loss);
}

// The target is the token's state at unit length, less its word's discount. A state of zeros means no target.
KERNEL score_states(float* outputs, Int stride, Int n_rows, Int width, const Int* tokens, const Int* words,
                    double weight, const float* level, float* stats, const signed char* states,
                    const float* discounts, const Int* row_of_word, double epsilon) {
    Int i = warp_row();
    if (i >= n_rows) return;
    float* out = outputs + i * stride;
    if (tokens[i] < 0) return leave_unscored(out, width);
    const signed char* state = states + tokens[i] * width;
    const float* discount = discounts + row_of_word[words[tokens[i]]] * width;
    float squares = 0;
    for (Int j = lane(); j < width; j += LANES) squares += float(state[j]) * float(state[j]);
    float norm = sqrtf(warp_sum(squares));
    if (norm == 0) return leave_unscored(out, width);
    auto truth = [&](Int j) { return state[j] / norm - discount[j]; };
    float loss = cosine_distance(out, width, truth, epsilon, float(weight) * loss_scale(level));
    add_loss(stats + i * N_STATS, float(weight) * loss);
}

// A block for each statistic, which it sums over the rows.
KERNEL sum_stats(const float* stats, Int n_rows, double* sums) {
    double sum = 0;
    for (Int i = threadIdx.x; i < n_rows; i += THREADS) sum += stats[i * N_STATS + blockIdx.x];
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
