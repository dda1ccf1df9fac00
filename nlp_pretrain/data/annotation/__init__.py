"""Annotations of raw text: their kinds, how texts are cut for them, and how they are stored."""

from .layer import Kind, Layer

__all__ = ["Kind", "Layer"]
