"""Where a sequence's images lie, what stands for them among its tokens, and what they do to its rows."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..cache.disk.names import FIRST_STAND_IN
from ..models.images import COLUMN, ROW, TIME, ImageSpec
from ..protocol import PromptImage


@dataclass(eq=False, slots=True)
class ImageRun:
    image: PromptImage
    start: int
    end: int
    # All of its rows hold this in place of a token. The caches go by tokens, and so by the pixels.
    stand_in: int
    shift: int  # rope position less cache position, for the text after it
    vectors: int = 0  # where they start in their buffer, while the sequence's horizon is past `start`


class PromptImages:
    def __init__(self, images: tuple[PromptImage, ...], spec: ImageSpec, tower_identity: str) -> None:
        self._three_axes, self.whole = bool(spec.sections), spec.ahead != "nowhere"
        self.runs: list[ImageRun] = []
        shift = 0
        for image in images:
            if self._three_axes:
                shift += max(image.rows, image.columns) - image.rows * image.columns
            digest = hashlib.sha256(f"{tower_identity} {image.rows} {image.columns} ".encode() + image.digest)
            stand_in = FIRST_STAND_IN + int.from_bytes(digest.digest(), "little")
            self.runs.append(ImageRun(image, image.start, image.end, stand_in, shift))
        self._ends = [run.end for run in self.runs]
        self.rows = sum(run.end - run.start for run in self.runs)
        self.end = self._ends[-1]
        self.owner = object()  # of vectors that no other job may use

    def after(self, position: int) -> Iterator[ImageRun]:
        """Those that have a row at this position or a later one."""
        return (self.runs[index] for index in range(bisect_right(self._ends, position), len(self.runs)))

    def stand_in(self, tokens: list[int]) -> None:
        for run in self.runs:
            tokens[run.start : run.end] = [run.stand_in] * (run.end - run.start)

    def leave_out(self, tokens: list[int]) -> list[int]:
        starts = [*(run.start for run in self.runs), len(tokens)]
        return list(chain(*(tokens[end:start] for end, start in zip([0, *self._ends], starts, strict=True))))

    def stop_before(self, end: int) -> int:
        """The last position, up to `end`, at which a piece may end."""
        return min(end, next(self.after(end)).start) if self.whole and end < self.end else end

    def rows_together(self, position: int) -> int:
        """How many rows from this one on must share a step because they see each other, or 0."""
        if not self.whole or position >= self.end:
            return 0
        run = next(self.after(position))
        return run.end - position if run.start <= position else 0

    def affect(self, position: int) -> bool:
        """Whether rows from this position on may differ from plain text's."""
        return position < self.end or self.runs[-1].shift != 0

    def describe(self, records: NDArray[np.void], start: int) -> None:
        """Fills IMAGE_ROW records, which are zeros, for the positions from `start` on."""
        passed, end, shifts = bisect_right(self._ends, start), start + len(records), records["shifts"]
        shift = shifts[:] = self.runs[passed - 1].shift if passed else 0
        for run in self.after(start):
            if run.start >= end:
                break
            first, last = max(run.start, start), min(run.end, end)
            own, tokens = records[first - start : last - start], np.arange(first, last) - run.start
            own["vector"] = 1 + run.vectors + tokens
            if self.whole:
                own["ahead"] = run.end - run.start - 1 - tokens
            if self._three_axes:
                rows, columns = divmod(tokens, run.image.columns)
                for axis, steps in ((TIME, 0), (ROW, rows), (COLUMN, columns)):
                    own["shifts"][:, axis] = shift + steps - tokens
                shift = shifts[last - start :] = run.shift
