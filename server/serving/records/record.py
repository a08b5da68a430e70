"""The record of one response. Users save these, so a field may be added but never changed or removed."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from ....engine.protocol import ConstraintSpec, Finish, ReplyTokens, Sampling, Span, ThoughtSpec
from ....kernels.errors import SamebitError

VERSION = 1


class RecordedImage(Struct, frozen=True):
    """An image, or one tile of it, as the tower was given it."""

    start: int  # in the prompt
    tokens: int
    width: int
    height: int
    sha256: str  # of the width and height, as little-endian 32-bit integers, and the RGB pixels


class Record(Struct, kw_only=True):
    """A response's first choice. Any further choices are records of their own, inside it."""

    version: int = VERSION
    id: str
    fingerprint: str
    prompt_ids: list[int]
    sampling: Sampling
    constraint: ConstraintSpec | None
    thought: ThoughtSpec | None = None
    max_tokens: int
    stop_tokens: list[int]
    output_ids: list[int]
    logprob_bits: list[int]  # each float32's bit pattern
    gaps: list[float | None]  # between the two best logits; JSON writes an infinite gap as null
    finish: Finish
    spans: list[Span]
    other_choices: list[Record] = []
    pieces: dict[int, bytes] = {}  # what each token spells, so that a saved record needs no model
    self_check: str = "skipped"  # the result of the server's start-up check
    model: str | None = None  # its name on the server that made the record
    reply_tokens: ReplyTokens = ReplyTokens()
    stop_strings: list[str] | None = None  # None in a record from before they were kept
    stop_indent: int = 0
    images: list[RecordedImage] = []
    mmproj: str | None = None  # a digest of the tower's file, if there are images

    @property
    def choices(self) -> list[Record]:
        return [self, *self.other_choices]


class Versioned(Struct):
    version: int


def decode_record(data: bytes | str, source: str) -> Record:
    try:
        data = data.decode("utf-8-sig") if isinstance(data, bytes) else data
        version = msgspec.json.decode(data, type=Versioned).version
        if version > VERSION:
            raise SamebitError(f"{source} is a record of version {version}, which needs a newer samebit")
        record = msgspec.json.decode(data, type=Record)
    except UnicodeDecodeError:
        raise SamebitError(f"{source} is not a plan record: it is not UTF-8 text") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise SamebitError(f"{source} is not a plan record: {error}") from None
    for choice in record.choices:
        if not len(choice.output_ids) == len(choice.logprob_bits) == len(choice.gaps):
            raise SamebitError(f"{source} is damaged: output_ids, logprob_bits and gaps differ in length")
    return record
