// The parser's transition system, which equals that of cpu/components/arc_eager.py.

struct TokenStack {
    int* tokens;
    int size;

    HELPER int peek(int depth) const { return depth < size ? tokens[size - 1 - depth] : NO_TOKEN; }
    HELPER int pop() { return tokens[--size]; }
    HELPER void push(int token) { tokens[size++] = token; }
};

struct ParsedToken {
    int place, has_head, starts_sentence;
    // Whether it has gone back from the stack to the buffer, and may not be shifted again.
    int is_unshifted;
    // Linked lists of its children on each side, from the outermost in.
    int leftmost, rightmost, inner_sibling;
    // A linked list of its true children.
    int first_child, next_child;
};

// The ints that a parser needs for each token: its entries in the stack and the buffer, and a `ParsedToken`.
constexpr int PARSER_INTS = 11;
static_assert(sizeof(ParsedToken) == (PARSER_INTS - 2) * sizeof(int), "PARSER_INTS is in transitions.py too");

struct ArcEager {
    enum { HEAD_OFFSET, ARC_CLASS, STARTS_SENTENCE };
    enum { SHIFT, REDUCE, LEFT, RIGHT, BREAK };
    enum { IN_BUFFER, ON_STACK, DONE };

    Text text;
    const int* moves;
    int* memory;
    TokenStack stack, buffer;
    ParsedToken* tokens;
    // The last token that is marked as starting a sentence.
    int last_break;

    HELPER void reset() {
        stack = TokenStack{memory, 0}, buffer = TokenStack{memory + text.length, 0};
        tokens = reinterpret_cast<ParsedToken*>(memory + 2 * text.length);
        last_break = NO_TOKEN;
        for (int token = text.length - 1; token >= 0; token--) {
            buffer.push(token);
            tokens[token] = ParsedToken{IN_BUFFER, 0, 0, 0, NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN};
        }
        for (int token = 0; token < text.length; token++) {
            if (true_parent(token) == NO_TOKEN) continue;
            ParsedToken& parent = tokens[true_parent(token)];
            tokens[token].next_child = parent.first_child;
            parent.first_child = token;
        }
    }

    HELPER bool is_final() const { return !stack.size && !buffer.size; }

    HELPER void find_context(int* context, int n_features) const {
        int front = buffer.peek(0), top = stack.peek(0), second = stack.peek(1);
        context[0] = front, context[1] = buffer.peek(1);
        context[2] = top, context[3] = second, context[4] = stack.peek(2);
        if (n_features == 8) {
            context[5] = leftmost(front), context[6] = leftmost(top), context[7] = rightmost(top);
            return;
        }
        context[5] = leftmost(top), context[6] = rightmost(top), context[7] = leftmost(front);
        context[8] = inner_sibling(rightmost(top));
        context[9] = leftmost(second), context[10] = inner_sibling(leftmost(second));
        context[11] = rightmost(second), context[12] = inner_sibling(rightmost(second));
    }

    HELPER Costs costs() const {
        int front = buffer.peek(0), following = buffer.peek(1), top = stack.peek(0), end = sentence_end();
        // Whether the sentence goes on into the buffer.
        bool is_open = front != NO_TOKEN && front < end;
        bool may_break = front != NO_TOKEN && following == front + 1 && !tokens[following].starts_sentence;
        Costs found = all_invalid();
        int push_cost = 0;
        if (front != NO_TOKEN) {
            push_cost = count_arcs(front, ON_STACK, front);
            push_cost += may_break && text.target(following, STARTS_SENTENCE) == 1;
            if (top == NO_TOKEN || (is_open && following != NO_TOKEN && !tokens[front].is_unshifted))
                found.of_move[SHIFT] = push_cost;
        }
        if (top != NO_TOKEN) {
            int pop_cost = count_arcs(top, IN_BUFFER, end);
            // With no head, the token's arcs to the rest of the stack are saved if it goes back to the buffer.
            int below = tokens[top].has_head ? 0 : count_arcs(top, ON_STACK, top);
            found.of_move[REDUCE] = front == end ? 0 : pop_cost - below;
            if (is_open) {
                int left = pop_cost + below + (tokens[top].has_head && true_head(top) == stack.peek(1));
                int right = push_cost;
                if (true_head(front) != top)
                    right += is_at(true_parent(front), IN_BUFFER, end) && !tokens[front].is_unshifted;
                set_arc_cost(found, LEFT, left, front, top);
                set_arc_cost(found, RIGHT, right, top, front);
            }
        }
        if (may_break) found.of_move[BREAK] = break_cost(front, end);
        return found;
    }

    HELPER void apply(int chosen) {
        int move = moves[chosen], front = buffer.peek(0), top = stack.peek(0);
        if (move == SHIFT || move == RIGHT) {
            stack.push(buffer.pop());
            tokens[front].place = ON_STACK;
            if (move == SHIFT) return;
            tokens[front].has_head = 1;
            tokens[front].inner_sibling = tokens[top].rightmost;
            tokens[top].rightmost = front;
        } else if (move == LEFT) {
            tokens[stack.pop()].place = DONE;
            // The new arc replaces any from the token below it on the stack.
            if (tokens[top].has_head) tokens[stack.peek(0)].rightmost = tokens[top].inner_sibling;
            tokens[top].inner_sibling = tokens[front].leftmost;
            tokens[front].leftmost = top;
            tokens[front].is_unshifted = 0;
        } else if (move == REDUCE) {
            tokens[stack.pop()].place = DONE;
            if (!stack.size || tokens[top].has_head) return;
            buffer.push(top);
            tokens[top].place = IN_BUFFER;
            tokens[top].is_unshifted = 1;
        } else {
            tokens[front + 1].starts_sentence = 1;
            if (front + 1 > last_break) last_break = front + 1;
        }
    }

    HELPER int leftmost(int token) const { return token == NO_TOKEN ? NO_TOKEN : tokens[token].leftmost; }
    HELPER int rightmost(int token) const { return token == NO_TOKEN ? NO_TOKEN : tokens[token].rightmost; }
    HELPER int inner_sibling(int token) const { return token == NO_TOKEN ? NO_TOKEN : tokens[token].inner_sibling; }

    // As in spaCy, 0 where it is unknown.
    HELPER int true_head(int token) const {
        return text.target(token, ARC_CLASS) == UNKNOWN ? 0 : token + text.target(token, HEAD_OFFSET);
    }

    // The true head, or NO_TOKEN for a root and where it is unknown.
    HELPER int true_parent(int token) const {
        int offset = text.target(token, HEAD_OFFSET);
        return offset ? token + offset : NO_TOKEN;
    }

    // The first token in the buffer that is marked as starting a sentence, or else the text's end.
    HELPER int sentence_end() const {
        for (int depth = 0; depth < buffer.size && buffer.peek(depth) <= last_break; depth++)
            if (tokens[buffer.peek(depth)].starts_sentence) return buffer.peek(depth);
        return text.length;
    }

    HELPER bool is_at(int token, int place, int end) const {
        return token != NO_TOKEN && tokens[token].place == place && token < end;
    }

    // The true arcs between this token and those before `end` that are at `place`.
    HELPER int count_arcs(int token, int place, int end) const {
        int count = is_at(true_parent(token), place, end);
        for (int child = tokens[token].first_child; child != NO_TOKEN; child = tokens[child].next_child)
            count += is_at(child, place, end);
        return count;
    }

    // `cost` counts the arc that the move makes as lost. A true one is saved, unless it gets a wrong label.
    HELPER void set_arc_cost(Costs& found, int move, int cost, int head, int child) const {
        found.of_move[move] = cost;
        if (true_head(child) != head) return;
        int arc_class = text.target(child, ARC_CLASS);
        if (arc_class == UNKNOWN) found.of_move[move] = cost - 1;
        else found.classes[move - LEFT] = arc_class, found.of_class[move - LEFT] = cost - 1;
    }

    HELPER int break_cost(int front, int end) const {
        int cost = text.target(front + 1, STARTS_SENTENCE) == 0;
        for (int depth = 0; depth < stack.size; depth++) {
            int token = stack.peek(depth);
            cost += count_arcs(token, IN_BUFFER, end) - (true_head(front) == token) - (true_head(token) == front);
        }
        return cost;
    }
};
