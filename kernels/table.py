"""The step table: all that changes between two runs of a plan.

The host writes it before each run, so positions and context lengths never enter a plan's key.
A step's rows are grouped by sequence, in the order of `sequences`, at rising positions.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from .encoder_ops import ENCODER_RECORDS
from .memory import I32, Buffer
from .structs import HOST_ONLY, Pointer

PAGE_TOKENS = 64
MAX_TOP_LOGPROBS = 20
MAX_DRAFTS = 31
MAX_LOGGED_ROWS = 15  # of a sequence's drafts, as many as a recurrent state's log can be made to hold
NO_MASK, MASK_LATER = -1, -2  # in place of a sample's mask; see ops.Sample
UNDECIDED = -1  # in place of a result's token
CLEAR_LEAD = 2**-12  # ten times what rounding can add to a lead in logit / T + noise
BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)

COUNTS = np.dtype([("rows", "i4"), ("sequences", "i4"), ("logit_rows", "i4"), ("samples", "i4")])

ROW = np.dtype(
    [
        ("token", "i4"),  # an id, or ~i for entry i of the `sampled` buffer
        ("position", "i4"),
        ("sequence", "i4"),  # index into the table's sequences
        ("page", "i4"),  # the KV page that holds this position
    ]
)

SEQUENCE = np.dtype(
    [
        ("first_row", "i4"),
        ("rows", "i4"),  # at least 1
        ("start", "i4"),  # position of the first row; at 0, the slot's old contents are ignored
        ("first_page", "i4"),  # index into `pages` of the page for positions 0..PAGE_TOKENS-1
        ("slot", "i4"),  # its row in every state buffer
        ("replay", "i4"),  # logged drafts, just before `start`, that the state has yet to take in
        ("drafts", "i4"),  # trailing rows that may be rejected; fewer than `rows`
        ("unused", "i4"),
    ]
)

SAMPLE = np.dtype(
    [
        ("seed", "u8"),
        ("row", "i4"),  # the token row whose hidden state gives these logits
        ("position", "i4"),  # of the token being chosen; keys the noise
        ("destination", "i4"),  # entry of the `sampled` buffer that receives the token
        ("forced", "i4"),  # a token to report instead of choosing one, or -1
        ("temperature", "f4"),  # 0 is greedy
        ("top_k", "i4"),  # 0 is off
        ("top_p", "f4"),  # 1 is off
        ("min_p", "f4"),  # 0 is off
        ("top_logprobs", "i4"),
        ("mask", "i4"),  # row of the `masks` buffer, NO_MASK or MASK_LATER
        ("first_adjustment", "i4"),
        ("adjustments", "i4"),
        ("unused", "i4", 2),
    ]
)

# What images change about a row. These lie beside the table, and are all zeros for plain text.
IMAGE_ROW = np.dtype(
    [
        ("shifts", "i4", 3),  # rope's time, row and column, less the position
        ("vector", "i4"),  # 1 + the index of the image vector that stands for the token, or 0
        ("ahead", "i4"),  # how many later rows, all of them in this step, belong to the same image
    ]
)

# logit = (logit / penalty if logit > 0 else logit * penalty) + bias. A sample's tokens ascend.
ADJUSTMENT = np.dtype([("token", "i4"), ("penalty", "f4"), ("bias", "f4")])

RESULT = np.dtype(
    [
        ("token", "i4"),
        ("logprob", "f4"),  # like all that follow, from the raw logits
        ("gap", "f4"),  # best logit minus the second best
        ("finite", "i4"),  # 0 if any logit was NaN or infinite; `token` is then still a valid id
        ("top_tokens", "i4", MAX_TOP_LOGPROBS),  # best first, ties to the lower id
        ("top_logprobs", "f4", MAX_TOP_LOGPROBS),
    ]
)

# By their names in C.
RECORDS = {
    "Counts": COUNTS,
    "Row": ROW,
    "Sequence": SEQUENCE,
    "Sample": SAMPLE,
    "ImageRow": IMAGE_ROW,
    "Adjustment": ADJUSTMENT,
    "Result": RESULT,
    **ENCODER_RECORDS,
}


def bucket_for(rows: int) -> int:
    return BUCKETS[bisect_left(BUCKETS, rows)]


def words(record: np.dtype[np.void]) -> int:
    return record.itemsize // I32.itemsize


@dataclass(frozen=True)
class StepTable:
    """Int32 views of one buffer, a row for each record; their row counts are a plan's capacity."""

    whole: Annotated[Buffer, HOST_ONLY]
    counts: Annotated[Buffer, Pointer("const Counts")]
    # The same for the first sequences alone, up to the last whose hidden states will be read.
    wanted_counts: Annotated[Buffer, HOST_ONLY]
    rows: Annotated[Buffer, Pointer("const Row")]
    sequences: Annotated[Buffer, Pointer("const Sequence")]
    samples: Annotated[Buffer, Pointer("const Sample")]
    pages: Annotated[Buffer, Pointer("const int")]  # last, so that the host sends only the entries in use

    DERIVED = ("sequence_capacity",)

    @staticmethod
    def size(rows: int, sequences: int, samples: int, pages: int) -> int:
        """The width of the one-row int32 buffer that such a table needs."""
        records = rows * words(ROW) + sequences * words(SEQUENCE) + samples * words(SAMPLE)
        return 2 * words(COUNTS) + records + pages

    @staticmethod
    def within(whole: Buffer, rows: int, sequences: int, samples: int) -> StepTable:
        views, offset = [], whole.offset
        for count, record in ((2, COUNTS), (rows, ROW), (sequences, SEQUENCE), (samples, SAMPLE)):
            views.append(Buffer(whole.region, offset, count, words(record), record.itemsize, I32))
            offset += count * record.itemsize
        used = (offset - whole.offset) // I32.itemsize
        counts, row_view, sequence_view, sample_view = views
        pages = whole.columns(whole.width - used, used)
        return StepTable(
            whole, counts.take(1), counts.take(1, 1), row_view, sequence_view, sample_view, pages
        )

    @property
    def sequence_capacity(self) -> int:
        return self.sequences.rows

    @property
    def wanted(self) -> StepTable:
        return replace(self, counts=self.wanted_counts)

    @property
    def live_rows(self) -> Buffer:
        return self.counts.columns(1, 0)

    @property
    def live_logit_rows(self) -> Buffer:
        return self.counts.columns(1, 2)


class HostTable:
    """The host's copy of a table, as record arrays over one array of words."""

    def __init__(self, table: StepTable) -> None:
        self.table = table
        self.words = np.zeros(table.whole.width, np.int32)
        self._pages_start = self._start(table.pages)
        self.counts = self._records(table.counts, COUNTS)
        self.wanted_counts = self._records(table.wanted_counts, COUNTS)
        self.rows = self._records(table.rows, ROW)
        self.sequences = self._records(table.sequences, SEQUENCE)
        self.samples = self._records(table.samples, SAMPLE)
        self.pages = self.words[self._pages_start :]

    def _start(self, view: Buffer) -> int:
        return (view.offset - self.table.whole.offset) // I32.itemsize

    def _records(self, view: Buffer, record: np.dtype[np.void]) -> np.typing.NDArray[np.void]:
        start = self._start(view)
        return self.words[start : start + view.rows * view.width].view(record)

    def used(self, pages: int) -> np.typing.NDArray[np.int32]:
        """The words to send when `pages` page entries are in use."""
        return self.words[: self._pages_start + pages]
