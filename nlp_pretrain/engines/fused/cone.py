"""Which rows each layer has to compute.

Thinc lays a batch out as one matrix, with zero rows before, between and after the texts. Only the rows
within a few windows of a scored token bear on the loss, so each layer keeps just those.
"""

from dataclasses import dataclass

import numpy as np

from ...data.lexicon import Ids


class Layout:
    """Where a batch's tokens stand in the padded matrix."""

    def __init__(self, lengths: Ids, padding: int) -> None:
        tokens = np.arange(lengths.sum())
        self.row_of_token = tokens + padding * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        self.token_of_row = np.full(len(tokens) + padding * (len(lengths) + 1), -1)
        self.token_of_row[self.row_of_token] = tokens


@dataclass(frozen=True)
class Cone:
    """`rows[i]` is what layer i reads, and the last is the scored rows.

    `centres[i]` places each of layer i's output rows among those that it reads. All of a row's window
    is among them, so the window is the rows on either side.
    """

    rows: list[Ids]
    centres: list[Ids]


def receptive_cone(scored_rows: Ids, window: int, depth: int) -> Cone:
    reach = window * depth
    span = np.arange(scored_rows[0] - reach, scored_rows[-1] + reach + 1)
    midpoints = (scored_rows[:-1] + scored_rows[1:]) // 2
    distance = np.abs(span - scored_rows[np.searchsorted(midpoints, span)])
    rows: list[Ids] = []
    centres: list[Ids] = []
    for layer in range(depth + 1):
        kept = np.flatnonzero(distance <= reach - layer * window)
        span, distance = span[kept], distance[kept]
        rows.append(span)
        centres.append(kept)
    return Cone(rows, centres[1:])
