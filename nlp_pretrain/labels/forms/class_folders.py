"""A folder for each category with a file for each text, as scikit-learn and Keras read them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...data.readers.formats import format_by_name
from ...data.readers.lines import read_plain
from ...data.readers.records import Source
from ...data.readers.streams import read_lines
from ...utils.encoding import is_undecodable
from ..context import Context
from ..records import Place, Record
from ..splits import split_named
from .answers import Answer, to_records

# The IMDB reviews that have no label.
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")
_SAMPLE_FILES = 20


@dataclass(frozen=True)
class Document:
    source: Source

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def folders(self) -> tuple[str, ...]:
        """Those above its category's."""
        return self.source.parts[:-2]

    def read(self, context: Context) -> tuple[str, list[Record]]:
        text = "\n".join(line for _, line in read_lines(self.source))
        category = self.source.parts[-2]
        answers = [Answer(Place(self.name), text, label=None if category.lower() in _UNLABELLED else [category])]
        if is_undecodable(text):
            context.problems.add("encoding", answers.pop().place)
        return "a folder for each category", list(to_records(answers, context))


def find_documents(sources: Sequence[Source], has_form: Callable[[Source], bool]) -> list[Document]:
    """Empty unless they are plain texts in two folders or more, with no label file beside them."""
    texts = [each for each in sources if len(each.parts) > 1 and format_by_name(each.name) in (read_plain, None)]
    if not (texts := [each for each in texts if each.sheet is None]):
        return []
    depth = Counter(len(each.parts) for each in texts).most_common(1)[0][0]
    texts = [each for each in texts if len(each.parts) == depth]
    categories = {each.parts[-2] for each in texts}
    sample = texts[:: max(1, len(texts) // _SAMPLE_FILES)]
    if len(categories) < 2 or all(map(split_named, categories)) or 2 * sum(map(has_form, sample)) >= len(sample):
        return []
    names = {each.name for each in texts}
    return [] if any(has_form(each) for each in sources if each.name not in names) else list(map(Document, texts))
