from ..support import CUSTOM_CODE, metrics, read_json_lines


def test_a_users_logger_receives_the_same_events(project):
    path = project.folder / "events.jsonl"
    summary = project.run(
        {"run.logger.@loggers": "test.File.v1", "run.logger.path": str(path)}, code_paths=[CUSTOM_CODE]
    )
    events = read_json_lines(path)
    assert [event["event"] for event in events] == ["corpus", "start", *["progress"] * 3, "finish"]
    assert (events[2:-1], events[-1]["summary"]) == (metrics(project), summary)


def test_a_logger_that_fails_does_not_end_the_run(project):
    logger = {"run.logger.@loggers": "test.File.v1", "run.logger.path": str(project.folder)}
    assert project.run(logger, code_paths=[CUSTOM_CODE])["stop_reason"] == "max_epochs"
    assert project.warnings.count("run.logger failed") == 1
