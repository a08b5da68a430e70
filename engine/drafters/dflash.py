"""Drafts with DFlash or DFlash2: one pass over a block of rows for each sequence, all sequences together."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from ...kernels import ops
from ...kernels.backend import Program
from ...kernels.memory import Buffer
from ...kernels.table import PAGE_TOKENS, RESULT
from ..models.dflash import DFlash
from ..models.workspace import Pass
from ..step.buffers import PlanKey, StepBuffers
from ..step.launcher import Launcher
from ..step.limits import Limits, buckets_to
from ..step.sequence import Piece, Proposal, Sequence
from .drafter import Drafter
from .selector import Selector

USUAL_DEPTH = 7  # longer blocks seldom pay for their last rows


class DFlashDrafter(Drafter):
    source = "dflash"

    def __init__(self, model: DFlash) -> None:
        self._model, self.deepest = model, model.block_size - 1
        self.first_depth, self.default_depth = min(self.deepest, USUAL_DEPTH), self.deepest

    @cached_property
    def _selector(self) -> Selector | None:
        return Selector(self._model.selector) if self._model.selector else None

    def plan_keys(self, limits: Limits) -> list[PlanKey]:
        buckets = buckets_to(min(limits.parallel * self._model.block_size, limits.batch_tokens))
        useful = [rows for rows in buckets if rows >= min(self._model.block_size, buckets[-1])]
        return [PlanKey("draft", rows, min(rows, buckets_to(limits.logit_rows)[-1])) for rows in useful]

    def program(self, key: PlanKey, buffers: StepBuffers) -> Program:
        run, model = buffers.pass_for(key), self._model
        live, chosen = run.table.live_logit_rows, buffers.chosen.take(key.logit_rows)
        logits = ops.Target(model.output, buffers.logits.take(key.logit_rows))
        program = model.draft(run, buffers.sampled)
        program.append(ops.Gather(run.table, buffers.hidden.take(key.rows), chosen))
        if model.selector:
            projected = _projected(buffers, model.selector.hidden.rows).take(key.logit_rows)
            program.append(ops.Project(live, chosen, None, (ops.Target(model.selector.hidden, projected),)))
        return [
            *program,
            ops.Project(live, chosen, None, (logits,), shortlist=True),
            buffers.sample(run.table),
        ]

    def read_residual(self, run: Pass, layer: int, x: Buffer) -> Iterable[ops.Op]:
        return self._model.read_residual(run, layer, x)

    def follow(self, run: Pass, buffers: StepBuffers) -> Iterable[ops.Op]:
        return self._model.fill_cache(run)

    def propose(self, sequence: Sequence, most: int) -> Proposal:
        """Rows see ahead, so the whole block runs however few of its drafts are wanted."""
        return Proposal(most, (), self.source, reach=self.deepest)

    def launch(self, pieces: list[Piece], launcher: Launcher) -> None:
        keys = [key for key in launcher.plans if key.role == "draft"]
        block_size = min(self._model.block_size, keys[-1].rows)
        at_once = keys[-1].rows // block_size
        for first in range(0, len(pieces), at_once):
            batch = pieces[first : first + at_once]
            key = next(key for key in keys if key.rows >= len(batch) * block_size)
            self._draft(batch, block_size, key, launcher)

    def _draft(self, pieces: list[Piece], block_size: int, key: PlanKey, launcher: Launcher) -> None:
        model, buffers, table = self._model, launcher.buffers, launcher.new_table(key)
        candidates = model.selector.candidates if model.selector else 0
        for piece in pieces:
            sequence, anchor = piece.sequence, piece.start
            for row in range(1, piece.drafted + 1):
                table.add_sample(
                    sequence, table.rows + row, anchor + row, piece.first_entry + row - 1, candidates
                )
            room = min(len(sequence.pages) * PAGE_TOKENS, buffers.workspace.capacity.context) - anchor
            masks = [model.mask_token] * (min(block_size, room) - 1)
            table.add_rows(sequence, anchor, [sequence.tokens[anchor], *masks], 0, 0)
        launcher.launch(key)
        if model.selector and self._selector:
            projected = _projected(buffers, model.selector.hidden.rows).take(table.samples)
            hidden = launcher.backend.fetch(projected.whole_rows)
            results = launcher.backend.fetch(buffers.results.take(table.samples))
            self._selector.choose(pieces, results().reshape(-1).view(RESULT), hidden()[:, : projected.width])


def _projected(buffers: StepBuffers, rank: int) -> Buffer:
    return buffers.workspace.buffer("selector", rank, buffers.logits.rows)
