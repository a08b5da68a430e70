"""Checks a claimed reply at the speed of a prefill.

The prompt and the claim are read as one prompt, by a sequence that the batcher and the cache treat as any
other. After each step its logit rows are sampled again for a second sequence, the job as it was first
submitted, whose drafts are the claim. So the ordinary masks, penalties and commit choose each token, and
the job reports what it would have generated, as far as the first token that is not the claimed one.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from ..protocol import Job, Output, Submit
from ..sampling.closing import Closing
from ..sampling.constraint import Constraints
from .commit import Commit
from .runner import Runner, StepResult
from .sequence import Piece, Sequence


class Audits:
    def __init__(self, runner: Runner, constraints: Constraints, adjustments: int) -> None:
        self._runner, self._constraints, self._adjustments = runner, constraints, adjustments
        self._choosers: WeakKeyDictionary[Sequence, Sequence] = WeakKeyDictionary()  # by their readers

    def reader_for(self, chooser: Sequence, context: int, vocabulary: int) -> Sequence:
        """The sequence that runs in its place. It takes nothing from the cache, which is not on trial."""
        job, tokens = chooser.job, chooser.job.prompt + chooser.job.claimed
        reading = Job(
            prompt=tokens, max_tokens=0, prompt_logprobs=True, use_cache=False, priority=job.priority
        )
        reader = Sequence.submitted(Submit(chooser.id, reading), context, vocabulary, None, chooser.images)
        reader.scored = len(chooser.tokens) - 1
        self._choosers[reader] = chooser
        return reader

    def follow(self, pieces: list[Piece], outputs: list[Output], result: StepResult) -> None:
        """Puts the chosen tokens in place of the readers' scores, while the step's logits are still there."""
        if not self._choosers:
            return
        first_row = 0
        for piece, output in zip(pieces, outputs, strict=True):
            chooser = self._choosers.get(piece.sequence)
            if chooser and not output.error:
                output.prompt_logprobs, output.finish = [], None
                self._choose(chooser, piece, first_row, output, result)
            first_row += piece.logit_rows

    def _choose(
        self, chooser: Sequence, read: Piece, first_row: int, output: Output, result: StepResult
    ) -> None:
        reader, tokens = read.sequence, chooser.tokens
        chosen = Output(output.id)
        # A pass ends early only at a closing, whose masks the commit decides token by token.
        while not chosen.finish and (done := len(tokens) - 1 - read.first_logit) < read.logit_rows:
            known, row = len(tokens), first_row + done
            drafts = reader.tokens[known : known + self._affordable(chooser, read.logit_rows - done) - 1]
            piece = Piece(chooser, known - 1, known, known - 1, 1 + len(drafts), 0, len(drafts), drafts)
            # The sampler takes its rows from the first on. An image's rows are no tokens to score.
            filler = Piece(reader, known, known, known, row)
            sampled = self._runner.sample_again([filler, piece], result)
            Commit(sampled, self._runner, self._constraints, row).take(piece, chosen)
            if tokens[known:] != reader.tokens[known : len(tokens)] or len(tokens) == len(reader.tokens):
                chosen.finish = chosen.finish or "length"
        if chosen.finish and isinstance(chooser.constraint, Closing):
            chosen.tokens += chooser.constraint.withheld
        output.tokens, output.finish = chosen.tokens, chosen.finish
        output.error, output.error_kind = chosen.error, chosen.error_kind

    def _affordable(self, chooser: Sequence, rows: int) -> int:
        """How many of `rows` one pass of the sampler can take."""
        if isinstance(chooser.constraint, Closing):
            return 1
        entries = chooser.penalties.most_entries(len(chooser.text) + rows) if chooser.penalties else 0
        return min(rows, self._adjustments // max(entries, 1))
