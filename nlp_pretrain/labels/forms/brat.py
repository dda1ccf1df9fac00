"""brat's standoff files: a .txt with a .ann beside it. Each line of the text is an example."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ...data.readers.records import Source
from ...data.readers.streams import open_text, read_lines
from ...errors import InputError
from ...utils.encoding import is_undecodable
from ..context import Context
from ..names import label_name
from ..offsets import best_fit
from ..records import CharSpan, Place, Record

_SPAN = re.compile(r"T\S*\s+(\S{1,1000}) ([0-9]{1,9} [0-9]{1,9}(?:;[0-9]{1,9} [0-9]{1,9})*)(?:\s(.*))?")
_OTHER_KINDS = {"R": "relations", "E": "events", "A": "attributes", "M": "attributes", "N": "normalisations"}
_LINE = re.compile(r"[^\s\ufeff](?:[^\r\n]*[^\s\ufeff])?")


@dataclass(frozen=True)
class Document:
    text: Source
    annotations: Source | None

    @property
    def name(self) -> str:
        return (self.annotations or self.text).name

    @property
    def folders(self) -> tuple[str, ...]:
        return self.text.parts[:-1]

    def read(self, context: Context) -> tuple[str, list[Record]]:
        with open_text(self.text, newline="") as stream:
            text = stream.read()
        if self.annotations is None or is_undecodable(text):
            context.problems.add("encoding" if self.annotations else "unlabelled", Place(self.text.name))
            return "", []
        spans = list(_read_spans(self.annotations, text, context))
        # brat counts a byte-order mark, and decoding has removed it.
        fits = ((each, best_fit(Record(Place(self.name), each, spans=spans))) for each in (text, "\ufeff" + text))
        text, found = next(fits)
        if any(flaw for _, flaw in found):
            text, found = min((text, found), next(fits), key=lambda fit: sum(bool(flaw) for _, flaw in fit[1]))
        for flaw in filter(None, (flaw for _, flaw in found)):
            context.problems.add("bad_span", Place(self.name), flaw)
        return "brat's standoff files", _lines(text, [span for span, flaw in found if not flaw], self.name)


def find_documents(sources: Sequence[Source]) -> tuple[list[Document], list[Source]]:
    """The documents, and the sources that are no part of one."""
    sources = [each for each in sources if not each.name.endswith(".conf")] or sources
    if not (annotations := {each.name[:-4]: each for each in sources if each.name.lower().endswith(".ann")}):
        return [], list(sources)
    texts = {each.name[:-4]: each for each in sources if each.name.lower().endswith(".txt")}
    for stem, source in annotations.items():
        if stem not in texts:
            if source.member or not (path := source.path.with_suffix(".txt")).is_file():
                raise InputError(f"{source.name} has no {stem}.txt beside it, with the text that it annotates.")
            texts[stem] = replace(source, name=f"{stem}.txt", path=path)
    others = [each for each in sources if not each.name.lower().endswith((".ann", ".txt"))]
    return [Document(text, annotations.get(stem)) for stem, text in texts.items()], others


def _read_spans(source: Source, text: str, context: Context) -> Iterator[CharSpan]:
    for number, line in read_lines(source):
        place = Place(source.name, number)
        if kind := _OTHER_KINDS.get(line[:1]):
            context.problems.add_once("unread", place, kind)
        elif match := _SPAN.fullmatch(line.strip()):
            pieces = sorted((int(a), int(b)) for a, b in map(str.split, match[2].split(";")))
            # brat cuts a span at each line's end.
            if any(text[a[1] : b[0]].strip() for a, b in pairwise(pieces)):
                context.problems.add("discontinuous", place, repr((match[3] or "")[:60]))
                yield from (CharSpan(start, end, "") for start, end in pieces)
            else:
                yield CharSpan(pieces[0][0], pieces[-1][1], label_name(match[1]), match[3] or None)
        elif line.startswith("T"):
            context.problems.add("bad_span", place, repr(line[:60]))


def _lines(text: str, spans: Sequence[CharSpan], name: str) -> list[Record]:
    """Lines stay together where a span crosses from one to the next."""
    spans = sorted(span._replace(quote=None) for span in spans)
    bounds: list[list[int]] = []
    reach = index = 0
    for line in _LINE.finditer(text):
        while index < len(spans) and spans[index].start < line.start():
            reach = max(reach, spans[index].end)
            index += 1
        if bounds and reach > line.start():
            bounds[-1][1] = line.end()
        else:
            bounds.append(list(line.span()))
    records = [Record(Place(name, n, "example"), text[a:b], spans=[]) for n, (a, b) in enumerate(bounds, start=1)]
    ends = [end for _, end in bounds]
    for start, end, label, _ in spans:
        if (number := bisect_right(ends, start)) < len(bounds) and end > (first := bounds[number][0]):
            found = records[number].spans
            assert found is not None
            found.append(CharSpan(max(start, first) - first, min(end, ends[number]) - first, label))
    return records
