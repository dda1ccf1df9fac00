// The span categorizer. Row `start * n_sizes + k` is the span of `sizes[k]` tokens from `start` on. One that crosses
// the end of its text, or whose text is not annotated, is no candidate: its row is zeros, and so is its gradient.

// As in engines/fused/components/spans.py.
constexpr int LABELS_PER_COLUMN = 31;
// The parts of a pooled row.
enum { POOLED_LAST, POOLED_FIRST, POOLED_MEAN, POOLED_MAX, N_POOLED };

// A warp for each span, which it writes as a gemm's operand. `winners` has each maximum's offset in its span.
KERNEL pool_spans(const float* states, Int n_rows, Int width, const Int* sizes, Int n_sizes, const Int* ends,
                  Int n_texts, const int* targets, Int n_columns, Int format, void* pooled, int* winners,
                  unsigned char* is_candidate) {
    Int i = warp_row();
    if (i >= n_rows) return;
    Int start = i / n_sizes, size = sizes[i % n_sizes];
    Int end = ends[first_where(n_texts, [&](Int text) { return ends[text] > start; })];
    bool counts = start + size <= end && targets[start * n_columns] != ABSENT;
    if (lane() == 0) is_candidate[i] = counts;
    for (Int j = lane(); j < width; j += LANES) {
        float first = counts ? states[start * width + j] : 0.0f, last = first, total = first, largest = first;
        int winner = 0;
        for (int offset = 1; counts && offset < size; offset++) {
            total += last = states[(start + offset) * width + j];
            if (last > largest) largest = last, winner = offset;
        }
        winners[i * width + j] = winner;
        Int at = i * N_POOLED * width + j;
        store_operand(pooled, at + POOLED_LAST * width, format, last);
        store_operand(pooled, at + POOLED_FIRST * width, format, first);
        store_operand(pooled, at + POOLED_MEAN * width, format, total / size);
        store_operand(pooled, at + POOLED_MAX * width, format, largest);
    }
}

// A warp for each token, which gathers its gradient from the spans that hold it.
KERNEL backprop_pool_spans(const float* d_pooled, Int n_tokens, Int width, const Int* sizes, Int n_sizes,
                           const int* winners, float* d_states) {
    Int token = warp_row();
    if (token >= n_tokens) return;
    for (Int j = lane(); j < width; j += LANES) {
        float sum = 0;
        for (Int k = 0; k < n_sizes; k++) {
            for (Int offset = 0; offset < sizes[k] && offset <= token; offset++) {
                Int i = (token - offset) * n_sizes + k;
                const float* parts = d_pooled + i * N_POOLED * width + j;
                sum += parts[POOLED_MEAN * width] / sizes[k];
                if (offset == winners[i * width + j]) sum += parts[POOLED_MAX * width];
                if (offset == 0) sum += parts[POOLED_FIRST * width];
                if (offset == sizes[k] - 1) sum += parts[POOLED_LAST * width];
            }
        }
        d_states[token * width + j] = sum;
    }
}

// A warp for each span. The gradient is p - targets. As in spaCy, a logistic's is then multiplied by p * (1 - p).
// An output after the labels' is for the spans that have none.
KERNEL span_gradients(float* scores, Int n_rows, Int n_outputs, Int n_labels, Int n_sizes, Int columns_per_size,
                      const unsigned char* is_candidate, const int* targets, Int n_columns, Int is_exclusive,
                      double negative_weight, const float* level, float* losses) {
    Int i = warp_row();
    if (i >= n_rows) return;
    float* row = scores + i * n_outputs;
    if (!is_candidate[i]) return leave_unlabelled(row, n_outputs, losses + i);
    const int* bits = targets + i / n_sizes * n_columns + i % n_sizes * columns_per_size;
    bool is_negative = true;
    for (Int column = 0; column < columns_per_size; column++) is_negative = is_negative && !bits[column];
    Softmax softmax = is_exclusive ? softmax_of(row, n_outputs) : Softmax{};
    float weight = is_negative ? float(negative_weight) : 1.0f, scale = loss_scale(level), squares = 0;
    for (Int j = lane(); j < n_outputs; j += LANES) {
        // The clipping is Thinc's. It keeps a NaN.
        float clipped = row[j] < -20 ? -20.0f : row[j] > 20 ? 20.0f : row[j];
        float p = is_exclusive ? softmax.of(row[j]) : 1 / (1 + expf(-clipped));
        int target = j == n_labels ? is_negative : bits[j / LABELS_PER_COLUMN] >> j % LABELS_PER_COLUMN & 1;
        float gradient = (p - target) * weight;
        squares += gradient * gradient;
        row[j] = (is_exclusive ? gradient : gradient * p * (1 - p)) * scale;
    }
    set_loss(losses + i, squares);
}
