"""Labelled texts that may be wrong, with the user's answer and the likely one. Reading them takes the user's."""

from collections.abc import Sequence

from spacy.language import Language
from spacy.tokens import Doc

from ..forms import prodigy
from ..forms.model_labels import FIELDS, MODEL_LABELLED, PREDICTION
from ..forms.rows import Fields
from ..records import Place
from .files import Output

# The text's number, where it was read, the probability that it is wrong, and the likely `label` or `spans`.
Doubted = tuple[int, Place, float, Fields]


def encode_doubted(output: Output, docs: Sequence[Doc], nlp: Language, rows: Sequence[Doubted]) -> bytes:
    # All of them, since the form of each depends on the others.
    tasks = prodigy.to_tasks(docs, nlp)
    records = []
    for index, place, suspicion, answer in rows:
        task: Fields = {
            key: tasks[index][key] for key in ("text", "label", "spans", "unannotated") if key in tasks[index]
        }
        if "label" not in task and "cats" in tasks[index]:
            task["cats"] = tasks[index]["cats"]
        others: Fields = {}
        if (output.is_table or output.tool == "doccano") and "spans" in answer:
            # Nobody can read offsets, and doccano marks only one answer in the text.
            others = {"quotes": _quotes(task["text"], task), "predicted_quotes": _quotes(task["text"], answer)}
        others |= {f"predicted_{key}": each for key, each in answer.items()}
        others |= {"suspicion": round(suspicion, 6), "file": place.file, "line": place.number or None}
        others |= {f"was_{MODEL_LABELLED}": True} if MODEL_LABELLED in tasks[index] else {}
        records.append(task | ({FIELDS: others, PREDICTION: answer} if output.tool else others))
    return output.encode_records(records)


def _quotes(text: str, answer: Fields) -> str:
    return "; ".join(f"{text[span['start'] : span['end']]} ({span['label']})" for span in answer.get("spans", ()))
