"""A table of text, which the console and the report both show."""

from dataclasses import dataclass

from wasabi import table


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def lines(self) -> list[str]:
        """Without the note. The first column is aligned left, and the others right."""
        text = table(self.rows, header=self.header, aligns=["l", *"r" * (len(self.header) - 1)], spacing=2, max_col=200)
        return [line.rstrip() for line in text.strip("\n").split("\n")]
