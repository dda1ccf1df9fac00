"""The examples in `evaluation.json`, drawn by displaCy.

displaCy escapes words, but neither labels nor tags. So it draws placeholders for those, which are then replaced.
"""

import re
import uuid
import zlib
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

_COLOURS = ("#7aecec", "#feca74", "#aa9cfc", "#bfeeb7", "#ff9561", "#e4e7d2", "#f0d0ff", "#bfe1d9")
_ARCS = {"distance": 84, "word_spacing": 24, "offset_x": 44, "color": "#1c2330", "bg": "#fff"}


def draw(annotations: Mapping[str, Any]) -> list[Markup]:
    """A drawing for each kind of annotation."""
    from spacy import displacy

    labels: dict[str, str] = {}
    prefix = uuid.uuid4().hex.upper()

    def placeholder(label: object) -> str:
        return labels.setdefault(str(label), f"{prefix}{len(labels):04}")

    def render(style: str, content: dict[str, Any], options: Mapping[str, Any]) -> Markup:
        colours = {
            key: _COLOURS[zlib.crc32(label.encode(errors="replace")) % len(_COLOURS)] for label, key in labels.items()
        }
        html = displacy.render(content, style=style, manual=True, jupyter=False, options={**options, "colors": colours})
        names = list(labels)
        return Markup(re.sub(rf"{prefix}(\d{{4}})", lambda match: escape(names[int(match[1])]), html))

    words = [str(word) for word in annotations["words"]]
    pieces = [word + " " * bool(space) for word, space in zip(words, annotations["spaces"], strict=True)]
    text = "".join(pieces)
    drawings = []
    if "tags" in annotations:
        tagged = [{"text": word, "tag": placeholder(tag)} for word, tag in zip(words, annotations["tags"], strict=True)]
        arcs = [
            {
                "start": min(ends),
                "end": max(ends),
                "label": placeholder(label),
                "dir": ("right", "left")[ends[1] < ends[0]],
            }
            for ends, label in (((int(head), int(child)), label) for head, child, label in annotations.get("arcs", []))
        ]
        drawings.append(render("dep", {"words": tagged, "arcs": arcs}, _ARCS))
    if "ents" in annotations:
        ents = [
            {
                "start": len("".join(pieces[:start])),
                "end": len("".join(pieces[:end]).rstrip()),
                "label": placeholder(label),
            }
            for start, end, label in annotations["ents"]
        ]
        drawings.append(render("ent", {"text": text, "ents": ents}, {}))
    if "spans" in annotations:
        spans = [
            {"start_token": int(start), "end_token": int(end), "label": placeholder(label)}
            for start, end, label in annotations["spans"]
        ]
        drawings.append(render("span", {"text": text, "tokens": words, "spans": spans}, {}))
    if "cats" in annotations:
        # displaCy has no drawing of categories.
        ranked = sorted(annotations["cats"].items(), key=lambda item: -item[1])[:3]
        listed = ", ".join(f"{label} {value:.2f}" for label, value in ranked)
        drawings.append(Markup("<p>{} <b>{}</b></p>").format("" if drawings else text, listed))
    return drawings
