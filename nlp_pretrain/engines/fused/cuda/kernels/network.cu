// The passes between the gemms. A warp takes a row, unless a kernel says otherwise. A maxout's pieces
// are in Thinc's order, (unit, piece).

constexpr int WARPS = THREADS / LANES;
// The rows that one block takes, where it also sums over them.
constexpr int STRIP = 16;
constexpr float NORM_EPSILON = 1e-8f;

// `hashes` has four of the table's rows for each key. `out` starts at this table's first column.
KERNEL embed(const float* table, const unsigned* hashes, const Int* keys, const float* mask, Int n_rows, Int width,
             Int stride, float* out) {
    Int i = warp_row();
    if (i >= n_rows) return;
    const unsigned* rows = hashes + 4 * (keys[i] < 0 ? 0 : keys[i]);
    for (Int j = lane(); j < width; j += LANES) {
        float sum = 0;
        for (int k = 0; k < 4; k++) sum += table[rows[k] * width + j];
        out[i * stride + j] = sum * mask[j];
    }
}

KERNEL backprop_embed(const float* d_out, const unsigned* hashes, const Int* keys, const float* mask, Int n_rows,
                      Int width, Int stride, Bits* d_table) {
    Int i = warp_row();
    if (i >= n_rows) return;
    const unsigned* rows = hashes + 4 * (keys[i] < 0 ? 0 : keys[i]);
    for (Int j = lane(); j < width; j += LANES)
        for (int k = 0; k < 4; k++) add_fixed(d_table + rows[k] * width + j, d_out[i * stride + j] * mask[j]);
}

// `rows_of_word` has, for each word, the `count` rows of the table that are set side by side.
KERNEL embed_characters(const float* table, const int* rows_of_word, const Int* words, Int n_rows, Int count, Int width,
                        Int stride, float* out) {
    Int i = warp_row();
    if (i >= n_rows) return;
    for (Int j = lane(); j < count * width; j += LANES)
        out[i * stride + j] = table[rows_of_word[words[i] * count + j / width] * width + j % width];
}

KERNEL backprop_embed_characters(const float* d_out, const int* rows_of_word, const Int* words, Int n_rows, Int count,
                                 Int width, Int stride, Bits* d_table) {
    Int i = warp_row();
    if (i >= n_rows) return;
    for (Int j = lane(); j < count * width; j += LANES)
        add_fixed(d_table + rows_of_word[words[i] * count + j / width] * width + j % width, d_out[i * stride + j]);
}

// In place: applies dropout, and zeroes the rows of padding. It is its own backward pass.
KERNEL mask_rows(float* states, const Int* tokens, const Int* rows, Int key, double rate, Int n_rows, Int width) {
    Int i = warp_row();
    if (i >= n_rows) return;
    RowDropout dropout = row_dropout(rows[i], key, rate);
    for (Int j = lane(); j < width; j += LANES)
        states[i * width + j] = tokens[i] < 0 ? 0.0f : states[i * width + j] * dropout.of(j);
}

// Output row i is the `size` input rows from `starts[i]` on, side by side. Rows outside the inputs are zeros.
KERNEL windows(const float* inputs, Int n_inputs, const Int* starts, Int n_rows, Int size, Int width, Int format,
               void* out) {
    Int i = warp_row();
    if (i >= n_rows) return;
    for (Int k = 0; k < size; k++) {
        Int row = starts[i] + k;
        for (Int j = lane(); j < width; j += LANES) {
            float value = row >= 0 && row < n_inputs ? inputs[row * width + j] : 0.0f;
            store_operand(out, (i * size + k) * width + j, format, value);
        }
    }
}

// A warp for each input row, which gathers its gradient from the windows that hold it, and from the residual.
KERNEL backprop_windows(const float* d_windows, const float* d_out, const Int* starts, Int n_rows, Int size,
                        Int width, Int n_inputs, float* d_inputs) {
    Int row = warp_row();
    if (row >= n_inputs) return;
    Int first = first_where(n_rows, [&](Int i) { return starts[i] > row - size; });
    for (Int j = lane(); j < width; j += LANES) {
        float sum = 0;
        for (Int i = first; i < n_rows && starts[i] <= row; i++) {
            sum += d_windows[(i * size + row - starts[i]) * width + j];
            if (starts[i] + size / 2 == row) sum += d_out[i * width + j];
        }
        d_inputs[row * width + j] = sum;
    }
}

// Bias, maxout, layer norm, dropout and, if there are `starts`, adding the residual's row `starts[i]`.
// With `slopes`, mish follows the maxout, and its derivative is saved there.
KERNEL maxout_norm(const float* pieces, const float* bias, const float* gain, const float* shift,
                   const float* residual, Int n_residuals, const Int* starts, const Int* rows, Int key, double rate,
                   Int n_rows, Int n_pieces, Int width, unsigned char* winners, float* normalized,
                   float* inverse_std, float* slopes, float* out) {
    Int i = warp_row();
    if (i >= n_rows) return;
    pieces += i * width * n_pieces, winners += i * width, normalized += i * width, out += i * width;
    float total = 0, squares = 0;
    for (Int j = lane(); j < width; j += LANES) {
        float best = pieces[j * n_pieces] + bias[j * n_pieces];
        int winner = 0;
        for (int p = 1; p < n_pieces; p++) {
            float value = pieces[j * n_pieces + p] + bias[j * n_pieces + p];
            if (value > best) best = value, winner = p;
        }
        winners[j] = winner;
        if (slopes) {
            float e = expf(best > 20 ? 20.0f : best), n = e * (e + 2), t = n / (n + 2);
            slopes[i * width + j] = t + best * (1 - t * t) * e / (e + 1);
            best *= t;
        }
        total += normalized[j] = best;
    }
    float mean = warp_sum(total) / width;
    for (Int j = lane(); j < width; j += LANES) squares += (normalized[j] - mean) * (normalized[j] - mean);
    float inverse = 1.0f / sqrtf(warp_sum(squares) / width + NORM_EPSILON);
    if (lane() == 0) inverse_std[i] = inverse;
    RowDropout dropout = row_dropout(rows[i], key, rate);
    bool has_residual = starts && starts[i] < n_residuals;
    for (Int j = lane(); j < width; j += LANES) {
        float value = normalized[j] = (normalized[j] - mean) * inverse;
        out[j] = (value * gain[j] + shift[j]) * dropout.of(j) + (has_residual ? residual[starts[i] * width + j] : 0);
    }
}

// A block for each strip of rows. Warps first sum dot the rows; then each thread takes a column of the pieces.
KERNEL backprop_maxout_norm(const float* d_out, const float* gain, const Int* rows, Int key, double rate, Int n_rows,
                            Int n_pieces, Int width, const unsigned char* winners, const float* normalized,
                            const float* inverse_std, const float* slopes, Int format, void* d_pieces, Bits* d_bias,
                            Bits* d_gain, Bits* d_shift) {
    __shared__ float totals[STRIP], dots[STRIP];
    __shared__ RowDropout dropouts[STRIP];
    Int first = Int(blockIdx.x) * STRIP, count = n_rows - first < STRIP ? n_rows - first : STRIP;
    for (int r = threadIdx.x / LANES; r < count; r += WARPS) {
        Int i = first + r;
        RowDropout dropout = row_dropout(rows[i], key, rate);
        float total = 0, dot = 0;
        for (Int j = lane(); j < width; j += LANES) {
            float value = d_out[i * width + j] * dropout.of(j) * gain[j];
            total += value;
            dot += value * normalized[i * width + j];
        }
        total = warp_sum(total), dot = warp_sum(dot);
        if (lane() == 0) totals[r] = total / width, dots[r] = dot / width, dropouts[r] = dropout;
    }
    __syncthreads();
    for (int column = threadIdx.x; column < width * n_pieces; column += THREADS) {
        int j = column / int(n_pieces), piece = column % int(n_pieces);
        float bias_sum = 0, gain_sum = 0, shift_sum = 0;
        for (int r = 0; r < count; r++) {
            Int i = first + r, at = i * width + j;
            float d_kept = d_out[at] * dropouts[r].of(j);
            float value = (d_kept * gain[j] - totals[r] - normalized[at] * dots[r]) * inverse_std[i];
            value = winners[at] == piece ? value * (slopes ? slopes[at] : 1.0f) : 0.0f;
            store_operand(d_pieces, i * width * n_pieces + column, format, value);
            bias_sum += value, gain_sum += d_kept * normalized[at], shift_sum += d_kept;
        }
        add_fixed(d_bias + column, bias_sum);
        if (piece == 0) add_fixed(d_gain + j, gain_sum), add_fixed(d_shift + j, shift_sum);
    }
}

// A thread for each value, which it casts to a gemm's operand.
KERNEL cast(const float* values, Int count, Int format, void* out) {
    if (thread_item() < count) store_operand(out, thread_item(), format, values[thread_item()]);
}

// A block for each strip of rows. Casts them to a gemm's operand, and sums each column.
KERNEL cast_and_sum(const float* values, Int n_rows, Int width, Int format, void* out, Bits* column_sums) {
    Int first = Int(blockIdx.x) * STRIP;
    for (Int j = threadIdx.x; j < width; j += THREADS) {
        float sum = 0;
        for (Int i = first; i < first + STRIP && i < n_rows; i++) {
            store_operand(out, i * width + j, format, values[i * width + j]);
            sum += values[i * width + j];
        }
        add_fixed(column_sums + j, sum);
    }
}

// A thread for each parameter. A shard's gradient is in `gemm_results` or else in `fixed`. Both are cleared.
KERNEL add_gradients(float* gemm_results, Bits* fixed, Int count, double scale, const float* level, float* gradients) {
    Int i = thread_item();
    if (i >= count) return;
    gradients[i] += (gemm_results[i] + float(Int(fixed[i])) / FIXED_ONE) * (float(scale) / loss_scale(level));
    gemm_results[i] = 0, fixed[i] = 0;
}
