// The network of a transition-based component, trained along its own choices.
//
// Only choosing is sequential: a block walks through a text, and leaves a row for each state. A text has
// `states_per_token` rows for each of its tokens, of which it fills the first. The loss and the backward pass then
// take all the rows at once.

struct Scorer {
    // (tokens, features, units, pieces), from the text's first token on. The next two lack the first dimensions.
    const float *products, *pad, *bias;
    // (units, classes) and (classes), or null where there is no upper layer.
    const float *upper, *upper_bias;
    const int* moves;
    int n_features, n_units, n_pieces, n_classes;
    RowDropout dropout;
};

// From the text's first row on.
struct StateRows {
    int* contexts;
    float* hidden;
    unsigned char* winners;
    float *scores, *costs;
    int capacity;
};

struct Choice {
    float score;
    int index;
};

// Of two equal scores, the earlier class wins. Even among NaNs, the result is a valid class.
HELPER Choice better(Choice first, Choice second) {
    if (first.index == UNKNOWN || second.index == UNKNOWN) return first.index == UNKNOWN ? second : first;
    return second.score > first.score || (second.score == first.score && second.index < first.index) ? second : first;
}

HELPER void hidden_layer(const Scorer& scorer, const int* context, Int step, float* hidden, unsigned char* winners) {
    Int width = scorer.n_units * scorer.n_pieces;
    for (int unit = threadIdx.x; unit < scorer.n_units; unit += THREADS) {
        // With one piece the activation is a ReLU, in which no piece may win.
        float largest = 0;
        int winner = 1;
        for (int piece = 0; piece < scorer.n_pieces; piece++) {
            int column = unit * scorer.n_pieces + piece;
            float sum = scorer.bias[column];
            for (int feature = 0; feature < scorer.n_features; feature++) {
                Int token = context[feature];
                const float* row = token == NO_TOKEN ? scorer.pad : scorer.products + token * scorer.n_features * width;
                sum += row[feature * width + column];
            }
            if (sum > largest || (piece == 0 && scorer.n_pieces > 1)) largest = sum, winner = piece;
        }
        hidden[unit] = largest * scorer.dropout.of(step * scorer.n_units + unit);
        winners[unit] = winner;
    }
}

HELPER float class_score(const Scorer& scorer, const float* hidden, int index) {
    if (!scorer.upper) return hidden[index];
    float score = scorer.upper_bias[index];
    for (int unit = 0; unit < scorer.n_units; unit++)
        score += hidden[unit] * scorer.upper[unit * scorer.n_classes + index];
    return score;
}

// A whole block calls it, and only its first thread's `system` is used. Returns the number of states.
template <class System> HELPER Int walk(System system, const Scorer& scorer, const StateRows& rows) {
    __shared__ Costs costs;
    __shared__ bool is_final;
    if (threadIdx.x == 0) system.reset();
    for (Int step = 0;; step++) {
        int* context = rows.contexts + step * scorer.n_features;
        float* hidden = rows.hidden + step * scorer.n_units;
        if (threadIdx.x == 0) {
            is_final = system.is_final() || step == rows.capacity;
            if (!is_final) system.find_context(context, scorer.n_features), costs = system.costs();
        }
        __syncthreads();
        if (is_final) return step;
        hidden_layer(scorer, context, step, hidden, rows.winners + step * scorer.n_units);
        __syncthreads();
        Choice best{0.0f, UNKNOWN};
        for (int index = threadIdx.x; index < scorer.n_classes; index += THREADS) {
            Int at = step * scorer.n_classes + index;
            float score = rows.scores[at] = class_score(scorer, hidden, index);
            float cost = rows.costs[at] = costs.of(index, scorer.moves[index]);
            if (cost < INVALID) best = better(best, Choice{score, index});
        }
        best = block_reduce(best, [](Choice first, Choice second) { return better(first, second); });
        if (threadIdx.x == 0) system.apply(best.index);
    }
}

// A block for each text. It is a parser if it has `parser_memory`, and else an entity recognizer with `same_label`.
KERNEL walk_texts(const Int* ends, const int* targets, Int n_columns, int* parser_memory, const int* same_label,
                  const float* products, const float* pad, const float* bias, const float* upper,
                  const float* upper_bias, const int* moves, Int n_classes, Int n_features, Int n_units, Int n_pieces,
                  const Int* rows, Int key, double rate, Int states_per_token, int* contexts, unsigned char* winners,
                  Int* n_states, float* hidden, float* scores, float* costs) {
    Int first = blockIdx.x ? ends[blockIdx.x - 1] : 0, row = first * states_per_token, count = 0;
    Text text{targets + first * n_columns, n_columns, int(ends[blockIdx.x] - first)};
    if (text.length && text.target(0, 0) != ABSENT) {
        Scorer scorer{products + first * n_features * n_units * n_pieces, pad, bias, upper, upper_bias, moves,
                      int(n_features), int(n_units), int(n_pieces), int(n_classes),
                      row_dropout(rows[first], key, rate)};
        StateRows own{contexts + row * n_features, hidden + row * n_units, winners + row * n_units,
                      scores + row * n_classes, costs + row * n_classes, int(text.length * states_per_token)};
        count = parser_memory ? walk(ArcEager{text, moves, parser_memory + first * PARSER_INTS}, scorer, own)
                              : walk(Biluo{text, moves, same_label}, scorer, own);
    }
    if (threadIdx.x == 0) n_states[blockIdx.x] = count;
}

// A warp for each state. The gradient is softmax(scores) less the softmax over the cheapest classes.
// In a row that no state has filled, all costs are INVALID.
KERNEL state_gradients(float* scores, const float* costs, Int n_rows, Int n_classes, const float* level,
                       float* losses) {
    Int i = warp_row();
    if (i >= n_rows) return;
    scores += i * n_classes, costs += i * n_classes;
    float least = INVALID;
    for (Int j = lane(); j < n_classes; j += LANES) least = fminf(least, costs[j]);
    least = -warp_max(-least);
    // As in spaCy, a state from which every transition loses several arcs teaches nothing.
    if (least > 1) return leave_unlabelled(scores, n_classes, losses + i);
    auto is_cheapest = [&](Int j) { return costs[j] == least; };
    Softmax all = softmax_of(scores, n_classes), cheapest = softmax_where(scores, n_classes, is_cheapest);
    float scale = loss_scale(level), squares = 0;
    for (Int j = lane(); j < n_classes; j += LANES) {
        float gradient = all.of(scores[j]) - (is_cheapest(j) ? cheapest.of(scores[j]) : 0.0f);
        squares += gradient * gradient;
        scores[j] = gradient * scale;
    }
    set_loss(losses + i, squares);
}

// A thread for each text, feature and unit, with the bias as one more feature. It goes through the text's states in
// order. No other thread adds to its part of `d_products`, which starts as zeros.
KERNEL backprop_states(const float* d_hidden, const Int* ends, Int n_texts, Int n_features, Int n_units, Int n_pieces,
                       const Int* rows, Int key, double rate, Int states_per_token, const int* contexts,
                       const unsigned char* winners, const Int* n_states, float* d_products, Bits* d_pad,
                       Bits* d_bias) {
    Int unit = thread_item() % n_units, feature = thread_item() / n_units % (n_features + 1);
    Int text = thread_item() / n_units / (n_features + 1), width = n_units * n_pieces;
    if (text >= n_texts || !n_states[text]) return;
    Int first = text ? ends[text - 1] : 0;
    RowDropout dropout = row_dropout(rows[first], key, rate);
    for (Int step = 0; step < n_states[text]; step++) {
        Int i = first * states_per_token + step, piece = winners[i * n_units + unit], column = unit * n_pieces + piece;
        if (piece == n_pieces) continue;
        float gradient = d_hidden[i * n_units + unit] * dropout.of(step * n_units + unit);
        if (feature == n_features) {
            add_fixed(d_bias + column, gradient);
            continue;
        }
        Int token = contexts[i * n_features + feature];
        if (token == NO_TOKEN) add_fixed(d_pad + feature * width + column, gradient);
        else d_products[((first + token) * n_features + feature) * width + column] += gradient;
    }
}
