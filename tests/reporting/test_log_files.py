from ..support import metrics


def test_metrics_have_a_line_for_each_report(project):
    summary = project.run({"run.report_every": 2, "pretraining.max_epochs": 2})
    lines = metrics(project)
    first_epoch = project.log[0]["step"]
    assert [line["step"] for line in lines] == sorted({*range(2, summary["steps"], 2), first_epoch, summary["steps"]})
    assert [line["valid_loss"] for line in lines if line["valid_loss"]] == [
        entry["valid_loss"] for entry in project.log
    ]
    for line in lines:
        assert line["learn_rate"] == 0.001
        assert min(line["grad_norm"], line["loss"], line["words_per_second"]) > 0
        assert 50 < line["memory_mb"] < 50_000
