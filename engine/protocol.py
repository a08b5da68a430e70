"""The messages between the front end and the engine process, and their framing.

The engine sends any number of Progress, then Failed or Ready, then a Step after each step. End of
file means that the other side has died. An engine that shares its device also sends one Demand before it
allocates, and waits for the Grant.
"""

from __future__ import annotations

import hashlib
import struct
from typing import Literal

import msgspec
from msgspec import Struct

from ..kernels.errors import SamebitError

FRAME_HEADER = struct.Struct("<I")  # the length of the msgpack message that follows
MOST_IMAGE_BYTES = 2**31  # of all the pixels in one job, so that it fits a frame

TrainedDrafter = Literal["mtp", "dflash"]
DrafterName = Literal[TrainedDrafter, "ngram", "none"]  # an engine's method; `ngram` is copies alone
DraftSource = Literal[TrainedDrafter, "copy"]


class Sampling(Struct, frozen=True, kw_only=True):
    temperature: float = 0.0
    top_k: int = 0  # 0 is off
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0  # this and the next count the reply's tokens
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0  # counts the last `repeat_last_n` tokens of prompt and reply
    repeat_last_n: int = 64  # -1 is all
    logit_bias: tuple[tuple[int, float], ...] = ()
    seed: int = 0  # 0 to 2**64 - 1; the front end draws one when the client gives none


class ReplyTokens(Struct, frozen=True, kw_only=True):
    """Where a reply's format departs from the vocabulary. See `text/reply.py`."""

    marks: tuple[int, ...] = ()  # control tokens that are text in the reply, and do not end it
    ends: tuple[int, ...] = ()  # more end tokens


class ConstraintSpec(Struct, frozen=True, kw_only=True):
    """What `sampling/constraint.py` enforces on a reply."""

    grammar: str | None = None  # in llguidance's form
    thinking_start: str | None = None  # forced first, where the prompt has not opened the thought
    thinking_end: str | None = None  # the reply starts in thought; the grammar starts after this text
    thinking_gap: str = "\n\n"  # what follows a `thinking_end` that is no quotation
    thinking_budget: int | None = None  # thinking tokens after which `thinking_end` is forced


class ThoughtSpec(Struct, frozen=True, kw_only=True):
    """A think block that `closing.py` closes, should the model end its reply in it."""

    start: str | None = None  # what a reply that thinks starts with; None if the prompt has opened the block
    end: str
    gap: str = "\n\n"  # what follows an `end` that is no quotation
    content_header: str = ""  # comes next, and is not yet an answer
    call_end: str | None = None  # after this the turn may end even so: it closes a tool call
    call_start: str | None = None  # must have come before, where `call_end` is no mark of its own


class PromptImage(Struct, frozen=True, kw_only=True):
    """What the tower encodes in one go: an image, or one tile of it. Its tokens follow row by row."""

    start: int  # in the prompt, which has a placeholder for each token; markers around them are text
    rows: int  # of tokens, as is the next
    columns: int
    width: int  # in pixels, as is the next
    height: int
    pixels: bytes  # already resized: [height, width, 3] of 8-bit RGB
    digest: bytes  # from `image_digest`

    @property
    def end(self) -> int:
        return self.start + self.rows * self.columns


def image_digest(pixels: bytes, width: int, height: int) -> bytes:
    """Names an image in the caches and in plan records. For one tower, the size decides the grid."""
    digest = hashlib.sha256(struct.pack("<II", width, height))
    digest.update(pixels)
    return digest.digest()


class Job(Struct, frozen=True, kw_only=True):
    """One sequence to compute. Tokens are valid ids, and the prompt fits the context with room to spare."""

    prompt: list[int]
    max_tokens: int  # 0 only reads the prompt; the context may end the reply sooner
    sampling: Sampling = Sampling()
    stop_tokens: tuple[int, ...] = ()  # such a token is reported, and ends the reply
    reply_tokens: ReplyTokens = ReplyTokens()
    top_logprobs: int = 0
    prompt_logprobs: bool = False
    pooling: Literal["last", "mean", "first"] | None = None  # report the pooled hidden state
    classify: bool = False  # for an encoder: report its classifier's logits for that state instead
    second_segment: int = 0  # for an encoder: where a pair's second text starts, if it is marked as such
    constraint: ConstraintSpec | None = None
    thought: ThoughtSpec | None = None
    use_cache: bool = True
    checkpoints: tuple[int, ...] = ()  # prompt lengths that later prompts are likely to share
    record: bool = False  # report spans
    priority: int = 0  # lower goes first, and may pre-empt
    claimed: list[int] = []  # a reply to check, in place of generating one; see `step/audit.py`
    images: tuple[PromptImage, ...] = ()  # in the prompt's order; none holds its last token


class Submit(Struct, tag=True):
    id: int
    job: Job
    resumed: list[int] = []  # the reply so far, after a restart; it is not reported again


class Cancel(Struct, tag=True):
    """The job ends with an Output whose finish is `cancelled`, unless it has already ended."""

    id: int


class DropCache(Struct, tag=True):
    """Forgets every cached prefix that no running job uses, in memory and on disk."""


class Token(Struct, array_like=True, frozen=True):
    id: int
    logprob: float  # a float32, exactly
    gap: float  # between the two best logits
    top: list[tuple[int, float]] = []


class Span(Struct, frozen=True, omit_defaults=True):
    """Positions [start, end) and the plan that computed them.

    A job's spans tile its computed positions from 0. After a pre-emption they start at 0 again;
    `extend_spans` keeps the earlier ones, which are the plans that chose the tokens.
    """

    start: int
    end: int
    kind: Literal["cache", "prefill", "decode", "verify"]
    rows: int  # the whole step's token count; 0 for a cached span, as is the bucket
    bucket: int
    arithmetic: str
    drafted: list[int] | None = None  # all that a verify span tried; it covers the accepted ones
    computed_by: list[Span] | None = None  # for a cached span, the spans that first computed it
    from_disk: int = 0  # how many of a cached span's last positions were read from disk for this job
    drafter: DraftSource | None = None


def extend_spans(spans: list[Span], later: list[Span]) -> None:
    for span in later:
        reached = spans[-1].end if spans else 0
        if span.end > reached:
            spans.append(span if span.start == reached else msgspec.structs.replace(span, start=reached))


Finish = Literal["stop", "length", "cancelled", "error"]
# The last two are the scheduler's. A status is chosen by the kind, so a message may say anything.
ErrorKind = Literal["bad_job", "grammar", "not_finite", "internal", "crashes", "shutting_down"]


class JobError(SamebitError):
    """Ends one job, and leaves the others running."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Output(Struct, omit_defaults=True):
    """What one step did for one job. A prefill chunk gives one too, with no tokens."""

    id: int
    tokens: list[Token] = []
    computed: int = 0  # prompt tokens computed in this step
    cached: int | None = None  # prompt tokens taken from the cache; sent when the job first starts
    from_disk: int = 0  # those of them that were read from disk
    encoded: int = 0  # images for which the tower finished in this step
    drafted: int = 0
    accepted: int = 0
    drafter: DraftSource | None = None
    prompt_logprobs: list[Token] = []  # for the next prompt tokens, from the second on, each once
    pooled: list[float] | None = None
    spans: list[Span] = []
    finish: Finish | None = None
    error: str | None = None
    error_kind: ErrorKind | None = None

    def fail(self, error: SamebitError, otherwise: ErrorKind = "internal") -> Output:
        """Makes this the job's last output. `otherwise` is the kind of an error that carries none."""
        self.finish, self.error = "error", str(error)
        self.error_kind = error.kind if isinstance(error, JobError) else otherwise
        return self


class Load(Struct, frozen=True, array_like=True):
    running: int = 0
    waiting: int = 0  # for pages or a slot
    pages_used: int = 0  # by running jobs
    pages_cached: int = 0  # by the prefix cache alone
    checkpoints: int = 0
    preemptions: int = 0  # since this engine started


class DiskTraffic(Struct, array_like=True):
    """What the cache on disk has done since the last Step that had one of these."""

    read: int = 0  # bytes, as is the next
    written: int = 0
    read_faults: int = 0  # restores that met an unsound or unreadable file
    write_faults: int = 0
    used: int = 0  # the folder's size, when the engine last looked


class Step(Struct, tag=True):
    outputs: list[Output]
    load: Load
    disk: DiskTraffic | None = None


PlanRole = Literal["step", "draft", "sample", "catch-up"]


class PlanShape(Struct, frozen=True):
    role: PlanRole
    tokens: tuple[int, int]  # the least and the most token rows that it serves
    bucket: int
    logit_rows: int
    arithmetic: str
    kernels: list[dict[str, str | int]]  # kernel, shape and how many launches


class Progress(Struct, tag=True):
    stage: str
    done: int
    total: int  # 0 where there is nothing to count
    on_device: bool = False  # the stage waits for nothing but the device, as a step does


class Demand(Struct, tag=True, frozen=True, kw_only=True):
    """What a model would take of its device, in bytes."""

    device: str
    free: int  # had this process not been started
    shared_with_host: bool
    weights: int
    working: int  # activations and scratch
    runtime: int  # the process itself
    least: int  # this and the next two are sizes of the caches' pool
    decent: int  # enough for everyday use
    ample: int  # more would go unused


class Grant(Struct, tag=True):
    pool: int


class SelfCheck(Struct, frozen=True):
    """Whether a short decode had the bits of the same tokens read as a prompt."""

    status: Literal["passed", "failed", "skipped"] = "skipped"
    detail: str = ""
    remembered: bool = False  # from an earlier start


class Sight(Struct, frozen=True, kw_only=True):
    """The tower of an engine that takes images."""

    identity: str  # of the mmproj file; with the fingerprint, it decides the bits of a reply to an image
    most_tokens: int  # of one PromptImage


class Ready(Struct, tag=True, frozen=True, kw_only=True):
    fingerprint: str
    device: str  # rocm, cuda or cpu
    description: str
    context: int
    parallel: int
    pages: int
    vocab_size: int
    draft: DrafterName
    draft_max: int
    copy_max: int = 0
    memory: dict[str, int]  # the memory plan, in bytes
    plans: list[PlanShape]
    self_check: SelfCheck = SelfCheck()
    sight: Sight | None = None
    blind_because: str = ""  # why an mmproj that was not required is not in use


class Failed(Struct, tag=True):
    """The engine is about to exit; the message is one line."""

    message: str


Command = Submit | Cancel | DropCache
Report = Progress | Demand | Ready | Failed | Step

_encoder = msgspec.msgpack.Encoder()
command_decoder: msgspec.msgpack.Decoder[Command] = msgspec.msgpack.Decoder(Command)
report_decoder: msgspec.msgpack.Decoder[Report] = msgspec.msgpack.Decoder(Report)


def frame(message: Command | Grant | Report) -> bytes:
    body = _encoder.encode(message)
    return FRAME_HEADER.pack(len(body)) + body
