"""The buffers through which the host talks to every program, and the keys that name programs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ...kernels import ops
from ...kernels.memory import I32, Buffer
from ...kernels.table import ADJUSTMENT, RESULT, StepTable, bucket_for, words
from ..cache.allocator import pages_for
from ..cache.pool import Pools
from ..models.images import ImageBuffers, ImageSpec
from ..models.model import Model
from ..models.workspace import Capacity, Pass, Workspace
from ..options import EngineOptions
from .limits import Limits

FEW_LOGITS = 8  # a prefill chunk needs few, and a small bucket reads the output matrix fastest
SMALL_STEP = 32


class PlanKey(NamedTuple):
    """Names a program and its plan, by role and by the buckets of token rows and logit rows."""

    role: Literal["step", "draft", "sample", "catch-up"]
    rows: int
    logit_rows: int

    @staticmethod
    def for_sampling(logit_rows: int) -> PlanKey:
        return PlanKey("sample", 1, bucket_for(logit_rows))


class StepBuffers:
    def __init__(
        self, model: Model, options: EngineOptions, limits: Limits, pools: Pools, images: ImageSpec | None
    ) -> None:
        rows, logit_rows = bucket_for(limits.step_rows), bucket_for(limits.logit_rows)
        vocabulary, self._parallel = model.config.vocabulary, limits.parallel
        types = options.key_type, options.value_type
        capacity = Capacity(
            rows,
            limits.context,
            limits.logged_rows,
            *types,
            limits.copy_max,
            limits.long_draft_rows,
            limits.window,
        )
        self.workspace = Workspace(capacity, pools)
        page_entries = limits.parallel * pages_for(limits.context)
        self.table = Buffer.new(
            "table", 1, StepTable.size(rows, limits.parallel, logit_rows, page_entries), I32
        )
        self.window_table = Buffer.new("window table", 1, self.table.width, I32) if limits.window else None
        # Each logit row has an entry, so that a draft can wait here for the step that verifies it.
        self.sampled = Buffer.new("sampled", 1, 2 * logit_rows, I32)
        self.first_unread_entry = logit_rows  # from here on go the tokens that no row reads
        self.hidden = self.workspace.buffer("hidden", model.config.width)
        self.ngram_table = model.ngram_table
        self.chosen = self.workspace.buffer("chosen", model.config.width, logit_rows)
        self.logits = self.workspace.buffer("logits", vocabulary, logit_rows)
        self.adjustments = Buffer.new("adjustments", limits.adjustments, words(ADJUSTMENT), I32)
        self.masks = Buffer.new("masks", logit_rows, -(-vocabulary // 32), I32)
        self.results = Buffer.new("results", logit_rows, words(RESULT), I32)
        # Room for the vectors of all images that begin in one step.
        vector_rows = limits.batch_tokens + limits.image_tokens
        self.images = ImageBuffers(images, rows, vector_rows) if images else None

    def step_key(self, rows: int, logit_rows: int) -> PlanKey:
        bucket = bucket_for(rows)
        few = bucket > SMALL_STEP and logit_rows <= FEW_LOGITS
        return PlanKey("step", bucket, min(FEW_LOGITS if few else bucket, self.logits.rows))

    @property
    def catch_up_key(self) -> PlanKey:
        return PlanKey("catch-up", self.workspace.capacity.long_draft_rows, 1)

    def table_for(self, key: PlanKey, whole: Buffer | None = None) -> StepTable:
        return StepTable.within(whole or self.table, key.rows, min(key.rows, self._parallel), key.logit_rows)

    def pass_for(self, key: PlanKey) -> Pass:
        return Pass(self.workspace, self.table_for(key), self.table_for(key, self.window_table))

    def sample(self, table: StepTable) -> ops.Sample:
        logits, results = self.logits.take(table.samples.rows), self.results.take(table.samples.rows)
        return ops.Sample(table, logits, self.adjustments, self.masks, self.sampled, results)
