from nlp_pretrain.reporting.description import stages_table


def test_the_stages_are_named_in_the_order_in_which_they_ran():
    stage = {"words": 1, "seconds": 1.0}
    rows = stages_table(stage | {"stages": {"baseline": stage, "last_fit": stage}}).rows
    assert [row[0] for row in rows] == ["labels alone", "training the pipeline", "learning the held-out labels"]
