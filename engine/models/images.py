"""How a text model takes the rows of an image: their vectors, their rope positions and their mask."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...kernels import ops
from ...kernels.memory import I32, Buffer
from ...kernels.table import IMAGE_ROW, words
from .source import Source

# The layers in which an image's rows all see each other.
Ahead = Literal["nowhere", "sliding", "everywhere"]
TIME, ROW, COLUMN = range(3)


@dataclass(frozen=True)
class ImageSpec:
    width: int
    levels: int = 0  # of deepstack: further vectors for each row
    sections: tuple[int, ...] = ()  # of M-RoPE; with none, rope positions are cache positions
    ropes: Collection[tuple[float, ...]] = ()  # the model's own frequencies, and not a drafter's
    ahead: Ahead = "nowhere"

    def sees_ahead(self, window: int) -> bool:
        return self.ahead == "everywhere" or (self.ahead == "sliding" and window > 0)

    def axes(self, pairs: int) -> tuple[int, ...]:
        """The axes take turns, and time has the pairs that the others' sections leave."""
        return tuple(pair % 3 if pair < 3 * self.sections[pair % 3] else TIME for pair in range(pairs))


def read_sections(source: Source) -> tuple[int, ...]:
    sections = source.setting("rope.dimension_sections")
    if sections is None:
        return ()
    if not isinstance(sections, np.ndarray) or len(sections) < 3 or sections.dtype.kind not in "iu":
        raise source.fault(f"needs three integers for {source.file.architecture}.rope.dimension_sections")
    return tuple(sections[:3].tolist())


class ImageBuffers:
    """What the host fills for steps with images, and the ops that read it."""

    def __init__(self, spec: ImageSpec, step_rows: int, vector_rows: int) -> None:
        self.spec = spec
        self.rows = Buffer.new("image rows", step_rows, words(IMAGE_ROW), I32)
        self.vectors = Buffer.new("image vectors", vector_rows, spec.width * (1 + spec.levels))

    def inject(self, live: Buffer, x: Buffer, level: int) -> Iterator[ops.Op]:
        """Level 0 replaces the embeddings, and level n is added after n layers."""
        if level <= self.spec.levels:
            vectors = self.vectors.columns(self.spec.width, level * self.spec.width)
            yield ops.Inject(live, self.rows, vectors, x, accumulate=level > 0)

    def adapt(self, op: ops.Op) -> ops.Op:
        """An op that was made for text, as it must be where rows may be an image's."""
        spec = self.spec
        if isinstance(op, ops.Angles) and spec.sections and op.frequencies in spec.ropes:
            return replace(op, images=self.rows, axes=spec.axes(len(op.frequencies)))
        if isinstance(op, ops.Attend) and spec.sees_ahead(op.window):
            return replace(op, images=self.rows)
        return op
