"""Counts of the texts that were read and skipped, and the messages about them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..errors import InputError
from .readers.records import BadLine

# For a reader with no max_length. A text is never divided between batches, so this bounds memory.
DEFAULT_MAX_LENGTH = 2000
_EXAMPLES_KEPT = 10
BAD_LINE_REASONS = {
    "invalid_json": "not valid JSON",
    "not_text": "the text is not a string",
    "no_text_field": "no text field",
    "malformed_row": "the row's columns are out of place",
    "encoding": "bytes that can't be decoded",
}


@dataclass
class ReadStats:
    texts: int = 0
    words: int = 0
    # How many texts were split for being longer than max_length.
    split: int = 0
    # How many were skipped, by reason.
    skipped: dict[str, int] = field(default_factory=dict)
    # For each reason, the first lines that had it: file index, line and detail.
    examples: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)

    def add_text(self, length: int, min_length: int, max_length: int) -> list[int]:
        """Count a text, and return the lengths of the near-equal pieces that it is stored as."""
        if length < max(min_length, 1):
            self._skip("too_short" if length else "empty")
            return []
        count = math.ceil(length / (max_length or DEFAULT_MAX_LENGTH))
        self.texts += 1
        self.words += length
        if count > 1:
            self.split += 1
        return [(length + index) // count for index in range(count)]

    def _skip(self, reason: str) -> None:
        self.skipped[reason] = self.skipped.get(reason, 0) + 1

    def add_bad_line(self, bad: BadLine) -> None:
        self._skip(bad.reason)
        if self.skipped[bad.reason] <= _EXAMPLES_KEPT:
            self.examples.setdefault(bad.reason, []).append((bad.file_index, bad.line, bad.detail))

    def describe_bad_lines(self, names: Sequence[str]) -> Iterator[str]:
        """A message for each kind of bad line. `names` are the files' names, by index."""
        for reason, examples in self.examples.items():
            by_file: dict[int, list[str]] = {}
            for file_index, line, _ in examples:
                by_file.setdefault(file_index, []).append(str(line))
            places = "; ".join(
                f"{names[index]}, line{'s' if len(lines) > 1 else ''} {', '.join(lines)}"
                for index, lines in by_file.items()
            )
            if n_more := self.skipped[reason] - len(examples):
                places += f" and {n_more:,} more"
            _, _, detail = examples[0]
            yield f"{places}: {_explain(reason, detail)}"

    def check(self, names: Sequence[str], corpus_name: str, min_length: int) -> None:
        """Refuse a corpus with nothing to train on, or with so many bad lines that it must be misread."""
        bad = sum(self.skipped[reason] for reason in self.examples)
        total = self.texts + sum(self.skipped.values())
        if (bad > 10 and bad > total / 10) or 0 < bad == total:
            heading = f"{bad:,} of the {total:,} lines in {corpus_name} can't be used."
            raise InputError("\n".join([heading, *self.describe_bad_lines(names)]))
        if not self.texts and "too_short" in self.skipped:
            raise InputError(
                f"Every text in {corpus_name} has fewer than {min_length} tokens, the reader's min_length.\n"
                "Lower min_length, or use longer texts."
            )
        if not self.texts and (dropped := self.skipped.keys() - {"empty", *self.examples}):
            raise InputError(f"The transforms ({', '.join(sorted(dropped))}) leave no text of {corpus_name}.")
        if not self.texts:
            raise InputError("\n".join([f"{corpus_name} holds no text.", *self.describe_bad_lines(names)]))


def strict_error(bad: BadLine, names: Sequence[str]) -> InputError:
    return InputError(
        f"{names[bad.file_index]}, line {bad.line}: {_explain(bad.reason, bad.detail)}\n"
        "Fix the line, or turn run.strict off to skip it."
    )


def _explain(reason: str, detail: str) -> str:
    advice = {
        "no_text_field": f" The keys are: {detail or 'none'}. To read another key, set --run.text_field.",
        "encoding": " If the file is not UTF-8, set --run.encoding.",
    }
    return f"{BAD_LINE_REASONS[reason]}.{advice.get(reason, '')}"
