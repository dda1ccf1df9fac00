"""Label files, read into reference Docs and written from them. docs/reference/labels.md has the forms."""

from .reading import LabelSet, read_labels

__all__ = ["LabelSet", "read_labels"]
