"""Label files, read into reference Docs and written from them. docs/labels.md has the forms."""

from .reading import LabelSet, read_labels
from .spans import DEFAULT_SPANS_KEY

__all__ = ["DEFAULT_SPANS_KEY", "LabelSet", "read_labels"]
