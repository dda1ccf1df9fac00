// From a batch's spans to the rows that the network reads. The masks are those of data/batch.py.

HELPER Bits scramble(Bits bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

HELPER Bits draw(Int key, Int token) { return scramble(Bits(token) * 0x9E3779B97F4A7C15ull + Bits(key)); }

// One block. Raises the threshold, if need be, until it masks a token.
KERNEL mask_threshold(Int key, Int n_tokens, Int nominal, Int* threshold) {
    auto smaller = [](Int first, Int second) { return first < second ? first : second; };
    Int lowest = 1ll << 32;
    for (Int token = threadIdx.x; token < n_tokens; token += THREADS) lowest = smaller(lowest, draw(key, token) >> 32);
    lowest = block_reduce(lowest, smaller);
    if (threadIdx.x == 0) *threshold = lowest < nominal ? nominal : lowest + 1;
}

// A thread for each token, which it reads from the corpus and masks.
// A text ends at `ends` in the batch, and at `stops` in the corpus.
KERNEL mask_tokens(const unsigned* corpus, Int n_train, const Int* ends, const Int* stops, Int n_texts, Int key,
                   const Int* threshold, Int hidden_below, Int replaced_from, Int mask_word, Int* words, Int* inputs,
                   Int* spaces, Int* masked) {
    Int token = thread_item();
    Int text = first_where(n_texts, [&](Int index) { return ends[index] > token; });
    if (text == n_texts) return;
    unsigned stored = corpus[stops[text] - ends[text] + token];
    Bits bits = draw(key, token);
    Int choice = bits & 0xFFFFFFFFull, input = stored >> 1;
    bool is_masked = Int(bits >> 32) < *threshold;
    if (is_masked && choice < hidden_below) input = mask_word;
    if (is_masked && choice >= replaced_from) input = corpus[scramble(bits) % Bits(n_train)] >> 1;
    words[token] = stored >> 1;
    inputs[token] = input;
    spaces[token] = stored & 1;
    masked[token] = is_masked;
}

// A thread for each of the padded matrix's rows from `first_row` on. Padding has the token -1.
KERNEL lay_out(const Int* ends, Int n_texts, Int padding, Int first_row, Int n_rows, const Int* inputs,
               const Int* spaces, Int* row_tokens, Int* row_inputs, Int* row_spaces, Int* row_firsts) {
    Int index = thread_item(), row = first_row + index;
    if (index >= n_rows) return;
    Int text = first_where(n_texts, [&](Int each) { return ends[each] + padding * (each + 1) > row; });
    Int token = row - padding * (text + 1), start = text ? ends[text - 1] : 0;
    bool is_token = text < n_texts && token >= start;
    row_tokens[index] = is_token ? token : -1;
    row_inputs[index] = is_token ? inputs[token] : 0;
    row_spaces[index] = is_token ? spaces[token] : 0;
    row_firsts[index] = is_token && token == start;
}

// One block. Lists the rows that hold a token (a masked one, if `masked` is given) in `capacity` entries. A spare
// entry has a token of -1, and a window that starts beyond all rows.
KERNEL choose_rows(const Int* row_tokens, Int n_rows, const Int* masked, Int first_row, Int capacity, Int* rows,
                   Int* starts, Int* tokens) {
    __shared__ Int counts[THREADS];
    auto is_chosen = [&](Int index) { return row_tokens[index] >= 0 && (!masked || masked[row_tokens[index]]); };
    Int share = (n_rows + THREADS - 1) / THREADS, start = share * threadIdx.x;
    Int stop = start + share < n_rows ? start + share : n_rows, count = 0, entry = 0, total = 0;
    for (Int index = start; index < stop; index++) count += is_chosen(index);
    counts[threadIdx.x] = count;
    __syncthreads();
    for (unsigned other = 0; other < THREADS; other++) {
        if (other == threadIdx.x) entry = total;
        total += counts[other];
    }
    for (Int index = start; index < stop && entry < capacity; index++) {
        if (!is_chosen(index)) continue;
        rows[entry] = first_row + index;
        starts[entry] = index;
        tokens[entry++] = row_tokens[index];
    }
    for (entry = total + threadIdx.x; entry < capacity; entry += THREADS) {
        rows[entry] = 0;
        starts[entry] = 1ll << 40;
        tokens[entry] = -1;
    }
}
