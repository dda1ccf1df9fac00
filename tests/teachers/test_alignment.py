import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.huggingface.alignment import Passage, mean_pool, windows


@given(st.integers(0, 3000), st.integers(4, 300))
def test_windows_keep_each_subword_once_with_context(length, size):
    found = windows(length, size)
    assert [index for window in found for index in range(length)[window.output]] == list(range(length))
    for context, output in ((window.context, window.output) for window in found):
        assert context.stop - context.start <= size
        assert context.start <= max(0, output.start - size // 8) and context.stop >= min(
            length, output.stop + size // 8
        )


def test_a_subword_counts_for_each_token_that_it_overlaps():
    text = Passage.of(["did", "n't", " ", "go"], np.array([False, True, False, False]))
    offsets = np.array([[0, 4], [4, 5], [5, 6], [8, 8], [8, 10]])
    assert mean_pool(text, offsets, np.array([[1.0], [2], [6], [50], [9]])).ravel().tolist() == [1, 3, 0, 9]
