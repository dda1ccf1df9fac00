"""Bringing what earlier releases stored into today's form. No other module knows of an earlier release.

Each function takes a file's parsed content, changes it in place, and leaves today's form as it is. The files may have
been edited, so a malformed part is left for its reader to deal with. `tests/fixtures` has a run of each release.
"""

from contextlib import suppress
from typing import Any

JsonObject = dict[str, Any]

_MALFORMED = (LookupError, TypeError, AttributeError)


def migrate_config(config: JsonObject) -> None:
    # It changed no result, so a config means the same without it.
    config.get("run", {}).pop("prefetch", None)


def migrate_summary(summary: JsonObject) -> None:
    """For `summary.json`, and its copy in a checkpoint."""
    if "pipeline" in summary:
        _add(summary, standard_errors={}, weighted_scores={}, unscored_labels={}, source_changes={}, warnings={})
        for stage in (summary.get("stages") or {}).values():
            _add(stage, cached_words=0)


def migrate_stages(stages: JsonObject) -> None:
    """A pipeline run's weights depend on its labels and annotations, so one that began without a check goes on so."""
    # A transformer's run keeps only its first loss here.
    if "summaries" in stages:
        later = ["checks_labels", "maps_labels", "may_freeze", "selects_texts", "has_last_fit", "ends_early"]
        choices = dict.fromkeys(later, False)
        _add(stages, choices=choices | {"teacher_rejection": None, "untaught": []})
        for stage in stages["summaries"].values():
            _add(stage, cached_words=0)


def migrate_evaluation(evaluation: JsonObject) -> None:
    """What was not measured is None."""
    with suppress(*_MALFORMED):
        for result in evaluation["results"].values():
            _add(result, standard_error=None, bytes=None, words_per_second=None)
            _add(result, labels={}, label_errors={}, unscored_labels={}, source_changes={})
            # Only the weighted score had an error. A single metric is that score.
            for metric, stats in result["scores"].items():
                is_score = metric == "score" or len(result["scores"]) == 2
                _add(stats, standard_error=result["standard_error"] if is_score else None)
        _add(evaluation, trainer="spacy", curve=None, examples=[], warnings=[])
        for point in evaluation["curve"]["points"] if evaluation["curve"] else []:
            _add(point["labels_alone"], standard_error=None)
            _add(point["with_run"], standard_error=None)


def metrics_from_log(log: list[JsonObject]) -> list[JsonObject]:
    """The lines of `metrics.jsonl` for a run that has only `log.jsonl`, as one of `spacy pretrain`'s has."""
    return [entry | {"words": entry.get("nr_word"), "loss": entry.get("epoch_loss")} for entry in log]


def _add(content: JsonObject, **defaults: Any) -> None:
    for key, value in defaults.items():
        content.setdefault(key, value)
