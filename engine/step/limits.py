"""The sizes of a running engine, fixed at start-up."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace

from ...kernels.table import BUCKETS, bucket_for
from ..cache.sliding import pages_per_step, pages_per_window
from ..protocol import DrafterName

# Penalty and bias entries in one step: 128 rows of 8,192 distinct tokens each.
STEP_ADJUSTMENTS = 2**20
# A recurrent model verifies drafts that outgrow its log in steps of up to this many rows.
LONG_DRAFT_ROWS = 64
BUSY_PREFILL_SHARE = 4  # beside decoders, prefill gets this part of the budget, so that streams flow
LEAST_BUSY_PREFILL = 32


@dataclass(frozen=True, kw_only=True)
class Limits:
    context: int
    parallel: int
    batch_tokens: int
    shared_tokens: int = 0  # a smaller budget, if any, for all but a lone prompt
    busy_tokens: int = 0  # beside decoders, more than `busy_rows` for a prompt that is not yet deep
    draft: DrafterName
    draft_max: int  # what every sequence can have at once
    copy_max: int = 0
    pages: int
    checkpoints: int
    stateful: bool  # sequences need slots
    window: int = 0  # the longest of the layers that free their pages, or 0
    adjustments: int = STEP_ADJUSTMENTS
    # A prompt's end gets a step of its own if so many rows can then skip the last layers. 0 if none can.
    least_spared_rows: int = 0
    image_tokens: int = 0  # of one image, at most
    whole_images: bool = False  # an image's rows see each other, so they share a step

    @property
    def shared_rows(self) -> int:
        return min(self.shared_tokens or self.batch_tokens, self.batch_tokens)

    @property
    def busy_rows(self) -> int:
        return max(self.shared_rows // BUSY_PREFILL_SHARE, LEAST_BUSY_PREFILL)

    def without_large_steps(self) -> Limits:
        return replace(self, batch_tokens=self.shared_rows)

    @property
    def step_rows(self) -> int:
        """The most that a step has. Only a whole image, beside the decoders, takes it past its budget."""
        whole = min(self.image_tokens + self.logit_rows, BUCKETS[-1]) if self.whole_images else 0
        return max(self.batch_tokens, whole)

    @property
    def logit_rows(self) -> int:
        """Enough for every sequence's drafts, and to score a prompt at a fair speed."""
        return min(self.batch_tokens, max(self.parallel * (self.draft_max + 1), 32))

    @property
    def logged_rows(self) -> int:
        """At least one, so that a checkpoint just before a prompt's last token costs no extra step."""
        return max(self.draft_max, 1)

    @property
    def long_draft_rows(self) -> int:
        return bucket_for(min(LONG_DRAFT_ROWS, self.batch_tokens)) if self.copy_max > self.logged_rows else 0

    @property
    def slots(self) -> int:
        return self.parallel + self.checkpoints

    @property
    def window_pages(self) -> int:
        return self.window and self.slots * pages_per_window(self.window) + pages_per_step(self.step_rows)

    @property
    def forgets(self) -> bool:
        """Whether a prefix can resume only from a checkpoint."""
        return self.stateful or self.window > 0


def buckets_to(rows: int) -> tuple[int, ...]:
    return BUCKETS[: bisect_left(BUCKETS, rows) + 1]
