// The entity recognizer's transition system, which equals that of cpu/components/biluo.py.

struct Biluo {
    enum { TRUE_CLASS, IS_SPACE };
    enum { BEGIN, INSIDE, LAST, UNIT, OUTSIDE };

    Text text;
    // For each class, its move, and a row of the classes that have its label and each move.
    const int *moves, *same_label;
    // The next token, the open entity's first token, and the class that opened it.
    int token, start, opener;

    HELPER void reset() { token = 0, start = opener = NO_TOKEN; }

    HELPER bool is_final() const { return token == text.length; }

    HELPER void find_context(int* context, int n_features) const {
        context[0] = token;
        for (int i = 1; i < n_features; i++)
            context[i] = start != NO_TOKEN && start + i - 1 < token ? start + i - 1 : NO_TOKEN;
        if (start != NO_TOKEN && n_features == 3) context[2] = token - 1;
    }

    HELPER Costs costs() const { return start == NO_TOKEN ? costs_outside() : costs_inside(); }

    HELPER void apply(int chosen) {
        if (moves[chosen] == BEGIN) start = token, opener = chosen;
        if (moves[chosen] == LAST) start = NO_TOKEN;
        token++;
    }

    HELPER int true_move(int at) const {
        int true_class = text.target(at, TRUE_CLASS);
        return true_class == UNKNOWN ? NO_MOVE : moves[true_class];
    }

    HELPER int opener_with(int move) const { return same_label[opener * (NO_MOVE + 1) + move]; }

    HELPER Costs costs_outside() const {
        Costs found = all_invalid();
        int truth = true_move(token);
        bool starts_entity = truth == BEGIN || truth == UNIT;
        if (!text.target(token, IS_SPACE)) found.of_move[UNIT] = truth != NO_MOVE;
        if (token < text.length - 1) found.of_move[BEGIN] = found.of_move[UNIT];
        found.of_move[OUTSIDE] = starts_entity;
        if (starts_entity && found.of_move[truth] < INVALID)
            found.classes[0] = text.target(token, TRUE_CLASS), found.of_class[0] = 0;
        return found;
    }

    HELPER Costs costs_inside() const {
        bool is_last = token == text.length - 1;
        int at_start = text.target(start, TRUE_CLASS), truth = true_move(token);
        int following = is_last ? int(OUTSIDE) : true_move(token + 1);
        // Whether the open entity can no longer be a true one.
        bool is_wrong = at_start != opener && at_start != opener_with(UNIT);
        bool is_clear = following == OUTSIDE || following == NO_MOVE, may_go_on = true;
        if (truth == LAST) may_go_on = is_wrong && is_clear;
        if (truth == OUTSIDE) may_go_on = is_clear;
        if (truth == UNIT) may_go_on = following == OUTSIDE;
        Costs found = all_invalid();
        found.classes[0] = opener_with(INSIDE), found.of_class[0] = is_last ? INVALID : !may_go_on;
        found.classes[1] = opener_with(LAST), found.of_class[1] = truth == INSIDE && !is_wrong;
        return found;
    }
};
