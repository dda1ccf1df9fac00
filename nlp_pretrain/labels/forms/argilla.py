"""Argilla's records. People's responses are labels, and a model's suggestions and predictions are not."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from ..context import Context
from ..records import Record
from .answers import Answer, are_spans, to_records
from .columns import text_getter
from .label_studio import choose_questions
from .rows import Fields, Table, as_list, objects, parsed

NAME = "Argilla's records"
_FLAT_COLUMN = re.compile(r"(.+)\.responses")
# A question's name, and a response to it with `value`, `user_id` and `status`.
Response = tuple[str, Fields]


def matches(table: Table, context: Context) -> bool:
    has_version_1 = table.column("annotation") and table.column("prediction", "annotation_agent")
    is_flat = any(
        _FLAT_COLUMN.fullmatch(each) or table.column(f"{each}-suggestion") for each in table.columns if "-" not in each
    )
    return bool(has_version_1 or is_flat or (table.column("fields") and table.column("responses", "suggestions")))


def read(table: Table, context: Context) -> Iterator[Record]:
    get_text = text_getter(table, context, "fields.text" if table.column("fields") else "inputs.text")
    rows = [(row, [each for each in _responses(row.fields) if each[1].get("value") is not None]) for row in table.rows]
    has_spans: dict[str, bool] = {}
    for _, responses in rows:
        for question, response in responses:
            has_spans[question] = has_spans.get(question, False) or are_spans(response["value"])
    spans = [name for name in has_spans if has_spans[name]]
    categories, spans = choose_questions(table, [name for name in has_spans if name not in spans], spans, context)
    answers: list[Answer] = []
    for (place, fields), responses in rows:
        if not responses:
            is_suggested = any(value for key, value in fields.items() if re.search("suggestions?$|^prediction$", key))
            context.problems.add("suggested" if is_suggested else "unlabelled", place)
        by_user: dict[str, Answer] = {}
        for question, response in responses:
            user = str(response.get("user_id") or "")
            answer = by_user.setdefault(user, Answer(place, get_text(fields), annotator=user))
            if str(response.get("status")).lower() in ("discarded", "draft"):
                answer.verdict = "ignore"
            elif question == categories:
                answer.label = response["value"]
            elif question in spans:
                answer.spans = [*(answer.spans or ()), *as_list(response["value"])]
        answers += by_user.values()
    return to_records(answers, context)


def _responses(fields: Fields) -> Iterator[Response]:
    if "annotation" in fields:
        yield "annotation", {"value": parsed(fields["annotation"]), "status": fields.get("status")}
    nested = parsed(fields.get("responses"))
    if isinstance(nested, dict):
        yield from ((question, each) for question, responses in nested.items() for each in objects(responses))
    for response in objects(nested):
        values = response.get("values") if isinstance(response.get("values"), dict) else {}
        yield from ((name, response | each) for name, each in (values or {}).items() if isinstance(each, dict))
    for column, value in fields.items():
        if f"{column}-suggestion" in fields:
            yield from ((column, each) for each in objects(parsed(value)))
        elif (match := _FLAT_COLUMN.fullmatch(column)) and isinstance(values := parsed(value), list):
            users, statuses = (as_list(parsed(fields.get(f"{column}.{name}"))) for name in ("users", "status"))
            for each, user, status in zip_longest(values, users, statuses):
                yield match[1], {"value": each, "user_id": user, "status": status}
