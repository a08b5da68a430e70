"""Reads what a step gave, piece by piece: scored prompt tokens, a pooled state, and the tokens to keep."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...kernels.errors import SamebitError
from ..protocol import JobError, Output, Span, Token
from ..sampling.closing import Closing
from ..sampling.constraint import Constraints
from .runner import PlanRun, Runner, StepResult
from .sequence import Piece, Sequence

Kind = Literal["prefill", "decode", "verify"]

NOT_FINITE = "the model's output was not finite: its weights may be damaged, or its activations overflowed"


class SampledRows:
    """RESULT records, as Python values."""

    def __init__(self, records: NDArray[np.void]) -> None:
        self._records = records
        self._ids, self._finite = records["token"].tolist(), records["finite"].tolist()
        self._logprobs, self._gaps = records["logprob"].tolist(), records["gap"].tolist()

    def tokens(self, first: int, count: int, top: int) -> Iterator[Token]:
        for row in range(first, first + count):
            if not self._finite[row]:
                raise JobError("not_finite", NOT_FINITE)
            best = []
            if top:
                record = self._records[row]
                ids, logprobs = record["top_tokens"][:top].tolist(), record["top_logprobs"][:top].tolist()
                best = list(zip(ids, logprobs, strict=True))
            yield Token(self._ids[row], self._logprobs[row], self._gaps[row], best)


class Commit:
    """Takes one step's pieces, in the order in which they ran."""

    def __init__(
        self, result: StepResult, runner: Runner, constraints: Constraints, first_logit_row: int = 0
    ) -> None:
        self._result, self._runner, self._constraints = result, runner, constraints
        self._sampled = SampledRows(result.records)
        self._row, self._logit_row = 0, first_logit_row  # where the next piece begins

    def take(self, piece: Piece, output: Output) -> Output:
        sequence, result, known = piece.sequence, self._result, len(piece.sequence.tokens)
        kind: Kind = "prefill"
        if sequence.decoding:
            kind = "verify" if piece.drafted else "decode"
        try:
            if sequence in result.failures:
                raise JobError("grammar", result.failures[sequence])
            if result.hidden is not None and sequence.job.pooling:
                _pool(piece, result.hidden[self._row : self._row + piece.end - piece.start], output)
            self._take_tokens(piece, output)
        except SamebitError as error:
            output.fail(error)
        self.skip(piece)

        output.drafted, output.accepted = piece.drafted, max(0, len(sequence.tokens) - known - 1)
        output.drafter, end = piece.source, piece.end + output.accepted
        note_span(piece, result.plan, output, kind)
        if len(sequence.tokens) >= sequence.limit and (output.tokens or end == len(sequence.tokens)):
            output.finish = output.finish or "length"
        return output

    def skip(self, piece: Piece) -> None:
        self._row += piece.rows
        self._logit_row += piece.logit_rows

    def _take_tokens(self, piece: Piece, output: Output) -> None:
        """Keeps each chosen token, for as long as the draft that its logits followed was right."""
        sequence, job, known = piece.sequence, piece.sequence.job, len(piece.sequence.tokens)
        for row, token in enumerate(
            self._sampled.tokens(self._logit_row, piece.logit_rows, job.top_logprobs)
        ):
            position = piece.first_logit + 1 + row
            if position < known:
                output.prompt_logprobs.append(token)
                sequence.scored = position
                continue
            constraint = sequence.constraint
            if isinstance(constraint, Closing):
                sequence.tokens.append(token.id)
                _take_in_closing(sequence, constraint, token, output)
                break
            ends = token.id in job.stop_tokens
            if ends and (closing := Closing.needed(self._constraints, job, sequence.tokens, constraint)):
                sequence.constraint = closing
                sequence.tokens.append(closing.forced[0])
                rescored = SampledRows(self._runner.rescore(sequence, self._logit_row, row))
                _take_in_closing(sequence, closing, next(rescored.tokens(0, 1, job.top_logprobs)), output)
                break
            sequence.tokens.append(token.id)
            output.tokens.append(token)
            if ends:
                output.finish = "stop"
                break
            if constraint:
                constraint.accept(token.id)
            drafted = piece.drafts[position - known : position - known + 1]
            if drafted != [token.id] or position + 1 >= sequence.limit:
                break


def note_span(piece: Piece, plan: PlanRun, output: Output, kind: Kind = "prefill") -> None:
    """Says what was computed, and how. For a piece that needs no result, that is all of its commit."""
    sequence, end = piece.sequence, piece.end + output.accepted
    output.computed = max(0, min(piece.end, len(sequence.job.prompt)) - piece.start)
    span = Span(piece.start, end, kind, *plan, piece.drafts or None, drafter=piece.source)
    sequence.history.append(span)
    if sequence.job.record:
        output.spans.append(span)


def _take_in_closing(sequence: Sequence, closing: Closing, token: Token, output: Output) -> None:
    closing.withheld.append(token)
    if token.id in sequence.job.stop_tokens:  # a grammar allowed nothing else
        output.finish = "stop"
    else:
        closing.accept(token.id)
    if closing.done or output.finish or len(sequence.tokens) >= sequence.limit:
        output.tokens += closing.withheld
        sequence.constraint = closing.inner


def _pool(piece: Piece, hidden: NDArray[np.float32], output: Output) -> None:
    """`hidden` has the piece's rows. A mean adds them one by one, so that chunking cannot show."""
    sequence, kind, length = piece.sequence, piece.sequence.job.pooling, len(piece.sequence.job.prompt)
    rows = hidden[: max(0, length - piece.start)].astype(np.float64)
    if not len(rows):
        return
    if kind == "mean":
        earlier = np.zeros(rows.shape[1]) if sequence.pooled is None else sequence.pooled
        sequence.pooled = np.cumsum(np.vstack([earlier, rows]), 0)[-1]
    elif kind == "last" or piece.start == 0:
        sequence.pooled = rows[-1 if kind == "last" else 0]
    if piece.end >= length:
        assert sequence.pooled is not None
        if not np.isfinite(sequence.pooled).all():
            raise JobError("not_finite", NOT_FINITE)
        output.pooled = (sequence.pooled / (length if kind == "mean" else 1)).astype(np.float32).tolist()
