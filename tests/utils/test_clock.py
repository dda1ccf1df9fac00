import threading
from types import SimpleNamespace

import pytest

from nlp_pretrain.utils import clock


@pytest.mark.parametrize(
    ("wall", "cpu", "counted"),
    [(0.5, 0, 0.5), (600, 0.25, 0.25), (30, 30, 30), (30, 60, 30)],
    ids=["a short wait", "a suspension", "a call that holds the GIL", "two busy threads"],
)
def test_only_a_long_idle_gap_is_excluded(monkeypatch, wall, cpu, counted):
    times = {"wall": 0, "cpu": 0}
    fake = SimpleNamespace(
        monotonic=lambda: times["wall"], perf_counter=lambda: times["wall"], process_time=lambda: times["cpu"]
    )
    monkeypatch.setattr(clock, "time", fake)
    monkeypatch.setattr(clock, "_monitor", clock._Monitor())
    monkeypatch.setattr(clock, "_TICK_SECONDS", 1000)
    threads = threading.active_count()
    with clock.excluding_suspensions(), clock.excluding_suspensions():
        times.update(wall=wall, cpu=cpu)
        assert clock.now() == counted
    assert (clock.now(), threading.active_count()) == (counted, threads)
