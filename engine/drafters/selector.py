"""DFlash2's selector, which walks a block's candidates so that each draft suits the one before it.

It reads a few rows of two large tables, and each choice waits for the last, so it runs on the host.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...kernels.reference.sampling import gumbel
from ...kernels.tensor_types import dequantize
from ..files.model_file import Tensor
from ..models.dflash import SelectorWeights
from ..step.sequence import Piece
from ..step.tables import COLDEST


class _Table:
    def __init__(self, tensor: Tensor) -> None:
        self._rows, self._type = tensor.read(0, tensor.rows), tensor.type

    def __getitem__(self, tokens: NDArray[np.int32]) -> NDArray[np.float32]:
        return dequantize(self._rows[tokens], self._type)


class Selector:
    def __init__(self, weights: SelectorWeights) -> None:
        self._predecessors, self._successors = _Table(weights.predecessors), _Table(weights.successors)
        self._candidates = weights.candidates

    def choose(self, pieces: list[Piece], results: NDArray[np.void], hidden: NDArray[np.float32]) -> None:
        """Fills in the pieces' drafts, given a RESULT and a row of the selector's projection for each."""
        candidates = results["top_tokens"][:, : self._candidates] * results["finite"].astype(bool)[:, None]
        firsts = np.cumsum([0, *(piece.drafted for piece in pieces[:-1])])
        # What may precede a row: the row above's candidates, or the anchor in all their places.
        previous = np.roll(candidates, 1, 0)
        previous[firsts] = [[piece.sequence.tokens[-1]] for piece in pieces]
        with np.errstate(all="ignore"):  # a drafter that overflows only drafts badly
            pairs = (self._predecessors[previous] * hidden[:, None]) @ self._successors[candidates].mT
            scores = pairs + results["top_logprobs"][:, None, : self._candidates]
        for piece, first in zip(pieces, firsts.tolist(), strict=True):
            sampling, choice = piece.sequence.job.sampling, 0
            for position, row in enumerate(range(first, first + piece.drafted), piece.end):
                score = scores[row, choice]
                if sampling.temperature >= COLDEST:  # the target will add the same noise
                    score = score + sampling.temperature * gumbel(sampling.seed, position, candidates[row])
                choice = int(score.argmax())
                piece.drafts.append(int(candidates[row, choice]))
