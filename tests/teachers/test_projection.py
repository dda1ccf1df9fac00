import numpy as np

from nlp_pretrain.teachers.states.projection import Projection


def test_the_projection_is_stable_under_rounding():
    random = np.random.default_rng(0)
    states = (random.normal(size=(500, 6)) @ random.normal(size=(6, 20))).astype("f")
    states[0] = 0
    noisy = states * (1 + random.normal(scale=1e-3, size=states.shape).astype("f"))
    first, second = (Projection.fit(each, 6).targets(states).astype(int) for each in (states, noisy))
    assert abs(first - second).max() <= 2
    assert abs(first).max(axis=1).tolist() == [0] + [127] * 499
