"""Plain text, WikiExtractor's output, numbered lines and CoNLL-U."""

import re
from collections.abc import Iterator
from itertools import chain
from xml.sax.saxutils import unescape

from .records import MAX_TEXT_BYTES, BadLine, Record, Source, too_long_error
from .streams import read_lines, text_or_bad_line

# Groups: the id; "-" for a multiword token or "." for an empty node; the number after that; FORM; MISC.
CONLLU_ROW = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?\t([^\t]+)\t(?:[^\t]*\t){7}([^\t]*)\s*")
WIKI_START = re.compile(r'<doc id="[^"]*"[^>]* title="(.*)">\s*')
NUMBERED_LINE = re.compile(r"[0-9]+\t([^\t]+)")
_TEXT_COMMENT = re.compile(r"#\s*text\s*=\s*(\S.*)")


def read_plain(source: Source) -> Iterator[Record]:
    for number, line in read_lines(source):
        if line.strip():
            yield text_or_bad_line(line, number)
        elif source.keeps_blank_lines:
            yield ""


def read_wiki(source: Source) -> Iterator[Record]:
    """A text for each paragraph. An article opens with a `<doc>` tag, and a line that repeats its title."""
    title = None
    for number, line in read_lines(source):
        text = unescape(line, {"&quot;": '"'})
        if start := WIKI_START.fullmatch(line):
            title = unescape(start[1], {"&quot;": '"'})
        elif line.strip() in ("", "</doc>"):
            if source.keeps_blank_lines:
                yield ""
        else:
            if text.strip() != title:
                yield text_or_bad_line(text, number)
            title = None


def read_numbered(source: Source) -> Iterator[Record]:
    """Each line without its number and tab, as in the Leipzig corpora."""
    for record in read_plain(source):
        match = NUMBERED_LINE.fullmatch(record) if isinstance(record, str) else None
        yield match[1] if match else record


def read_conllu(source: Source) -> Iterator[Record]:
    """A text for each sentence."""
    return filter(None, map(_sentence_text, paragraphs(source)))


def paragraphs(source: Source) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines between blank ones."""
    sentence: list[tuple[int, str]] = []
    size = 0
    for number, line in chain(read_lines(source), [(0, "")]):
        if line.strip():
            sentence.append((number, line))
            # Each line kept costs memory beyond its characters.
            if (size := size + len(line) + 32) > MAX_TEXT_BYTES:
                raise too_long_error(source, sentence[0][0])
        elif sentence:
            yield sentence
            sentence = []
            size = 0


def _sentence_text(lines: list[tuple[int, str]]) -> Record:
    """The sentence's `# text` comment, or else its surface tokens with their spaces."""
    pieces = []
    last_id = 0
    for number, line in lines:
        if line.startswith("#"):
            if comment := _TEXT_COMMENT.match(line):
                return text_or_bad_line(comment[1].rstrip(), number)
        elif not (row := CONLLU_ROW.fullmatch(line)):
            return BadLine("malformed_row", number)
        elif row[2] != "." and int(row[1]) > last_id:
            last_id = int(row[3] or row[1])
            pieces += [row[4], "" if "SpaceAfter=No" in row[5] else " "]
    return text_or_bad_line("".join(pieces[:-1]), lines[0][0])
