// What the transition systems share. One thread runs a system on one text, whose tokens are numbered from 0:
//
//     reset()                go to the first state
//     is_final()
//     find_context(out, n)   the state's n context tokens
//     costs()                the dynamic oracle
//     apply(class)

// As in engines/fused/components/transitions.py.
constexpr int NO_MOVE = 5, NO_TOKEN = -1;
// The cost of a transition that can't be made.
constexpr int INVALID = 9000;

struct Text {
    const int* targets;
    Int n_columns;
    int length;

    HELPER int target(int token, int column) const { return targets[token * n_columns + column]; }
};

// A class has the cost of its move, but for two at most that have their own.
struct Costs {
    int of_move[NO_MOVE + 1], classes[2], of_class[2];

    HELPER int of(int index, int move) const {
        return index == classes[0] ? of_class[0] : index == classes[1] ? of_class[1] : of_move[move];
    }
};

HELPER Costs all_invalid() {
    return Costs{{INVALID, INVALID, INVALID, INVALID, INVALID, INVALID}, {UNKNOWN, UNKNOWN}, {INVALID, INVALID}};
}
