from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.reporting.charts import ticks


@given(st.floats(-1e9, 1e9).map(lambda low: round(low, 6)), st.sampled_from([0, 1e-7, 0.3, 1, 77, 2e9]))
def test_ticks_are_few_and_cover_the_range(low, span):
    marks = ticks(low, low + span)
    assert 2 <= len(marks) <= 9
    slack = (marks[-1] - marks[0]) * 1e-6
    assert marks[0] - slack <= low <= low + span <= marks[-1] + slack
