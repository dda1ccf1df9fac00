"""Dividing a batch, and each shard's receptive field."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.shards import BatchLayout, Shard
from nlp_pretrain.jit.calls import CallSequence


def fill_shard(layout, index, radii, max_rows, max_scored):
    shard = Shard(index, layout, radii, None, max_rows=max_rows, max_scored=max_scored)
    CallSequence(shard.take_calls()).run()
    return shard


@given(st.sets(st.integers(20, 90), min_size=1), st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_each_layer_computes_just_the_rows_that_reach_a_scored_one(scored, radii):
    layout = BatchLayout(padding=0, gap=0)
    layout.lay_out(np.array([110]), 110)
    layout.divide(sorted(scored), [0, len(scored)])
    shard = fill_shard(layout, 0, radii, 110, len(scored))
    needed = scored
    for (count, *rows), radius in zip(reversed(shard.field.rows), [*reversed(radii), 0], strict=True):
        assert rows[:count] == sorted(needed)
        needed = {row + offset for row in needed for offset in range(-radius, radius + 1)}


@given(st.sets(st.integers(0, 300), min_size=1), st.integers(0, 8), st.integers(1, 20))
def test_shards_share_out_every_scored_token_once_and_have_room_for_their_rows(scored, radius, n_shards):
    layout = BatchLayout(padding=radius, gap=radius)
    layout.lay_out(np.array([100, 1, 200]), 301)
    sizes = layout.divide_evenly(np.array(sorted(scored)), n_shards)
    assert len(sizes) <= n_shards
    shared_out = []
    for index, (n_rows, n_scored) in enumerate(sizes):
        shard = fill_shard(layout, index, [radius], 400, n_scored)
        assert 0 < shard.field.rows[-1][0] == n_scored and shard.field.rows[0][0] <= n_rows
        shared_out += shard.scored.tolist()
    assert shared_out == sorted(scored)


def test_shards_of_evenly_spread_tokens_are_equal():
    layout = BatchLayout(padding=2, gap=2)
    layout.lay_out(np.array([1200]), 1200)
    assert [count for _, count in layout.divide_evenly(np.arange(0, 1200, 3), 4)] == [100] * 4
