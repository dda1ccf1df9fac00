"""Dividing a batch, and each shard's receptive field."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cpu.shards import BatchLayout, Shard, split_evenly


@given(st.sets(st.integers(20, 90), min_size=1), st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_each_layer_computes_just_the_rows_that_reach_a_scored_one(scored, radii):
    shard = Shard(0, radii, None, max_rows=110, max_scored=len(scored))
    shard.fill(BatchLayout(np.arange(110), np.arange(110)), np.array(sorted(scored)))
    needed = scored
    for (count, *rows), radius in zip(reversed(shard.field.rows), [*reversed(radii), 0], strict=True):
        assert rows[:count] == sorted(needed)
        needed = {row + offset for row in needed for offset in range(-radius, radius + 1)}


@given(st.sets(st.integers(0, 300), min_size=1), st.integers(0, 8), st.integers(1, 20))
def test_shards_share_out_every_scored_token_once(scored, receptive_field, n_shards):
    positions, n_shards = np.array(sorted(scored)), min(n_shards, len(scored))
    shares = split_evenly(positions, BatchLayout(np.arange(301), np.arange(301)), receptive_field, n_shards)
    assert len(shares) <= n_shards and all(map(len, shares))
    assert np.concatenate(shares).tolist() == positions.tolist()
