"""Finds where two records part, and the first thing that could have caused it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from ....engine.protocol import Span
from ....engine.text.prefixes import common_prefix
from ...chat.formats.registry import FORMATS
from .record import Record, RecordedImage

NEAR_TIE = 0.1  # a gap between the two best logits that differences in rounding can close
EXCERPT_TOKENS = 12
IDLE_WHEN_GREEDY = ("seed", "top_k", "top_p", "min_p")

Cause = Literal["fingerprint", "prompt", "image", "sampling", "plan", "unknown"]


class SpanPair(Struct):
    """The spans that computed one position in each record."""

    position: int
    a: Span | None
    b: Span | None


class Pick(Struct):
    id: int
    text: str
    gap: float | None = None  # a prompt's token has none


class TokenDifference(Struct):
    position: int
    a: Pick | None  # None where that side had ended
    b: Pick | None
    near_tie: bool


class HistoryChange(Struct):
    """Where the longer prompt leaves the other record's prompt and reply."""

    earlier: Literal["a", "b"]
    position: int
    change: Literal["none", "dropped_thinking", "retokenised", "edited"]
    earlier_pieces: list[str]
    later_pieces: list[str]


class ImagePair(Struct):
    """The first images that are not the same. None where that side has no more."""

    a: RecordedImage | None
    b: RecordedImage | None

    @property
    def position(self) -> int:
        return min(image.start for image in (self.a, self.b) if image)


class Explanation(Struct, kw_only=True):
    identical: bool
    cause: Cause | None
    choice: int | None = None
    position: int | None = None  # of the first token whose id or logprob differs, from the prompt's start
    plans: SpanPair | None = None  # those whose logits gave that token; for a prompt's token, that read it
    first_plan_difference: SpanPair | None = None
    token: TokenDifference | None = None
    near_tie: bool = False
    settings: list[str] = []  # the sampling settings that differ
    history: HistoryChange | None = None
    image: ImagePair | None = None


def explain(a: Record, b: Record) -> Explanation:
    for index, pair in enumerate(zip([a, *a.other_choices], [b, *b.other_choices], strict=False)):
        found = _explain_choice(*pair, pieces=(a.pieces, b.pieces), known_faulty=failed_self_check(a, b))
        if not found.identical:
            found.choice = index
            return found
    if len(a.other_choices) != len(b.other_choices):
        cause: Cause = "fingerprint" if a.fingerprint != b.fingerprint else "sampling"
        return Explanation(identical=False, cause=cause, settings=["n"])
    return Explanation(identical=True, cause=None)


Pieces = tuple[dict[int, bytes], dict[int, bytes]]


def failed_self_check(a: Record, b: Record) -> bool:
    """Then bits follow the steps' make-up, of which a record keeps only a part."""
    return "failed" in (a.self_check, b.self_check)


def _explain_choice(a: Record, b: Record, pieces: Pieces, known_faulty: bool) -> Explanation:
    scored_a, scored_b = (list(zip(each.output_ids, each.logprob_bits, strict=True)) for each in (a, b))
    images = _first_other_image(a, b)
    if a.prompt_ids == b.prompt_ids and scored_a == scored_b and not images:
        return Explanation(identical=True, cause=None)
    found = Explanation(identical=False, cause="unknown", token=_first_other_token(a, b, pieces))
    found.near_tie = bool(found.token and found.token.near_tie)
    if images:
        found.cause, found.image, found.position = "image", images, images.position
        found.plans, found.near_tie = _plans_at(a, b, images.position), False
    elif a.prompt_ids != b.prompt_ids:
        found.cause = "prompt"
        found.position = common_prefix(a.prompt_ids, b.prompt_ids)
        found.plans = _plans_at(a, b, found.position)
        found.history = _history(a, b, pieces)
    else:
        agreed = common_prefix(scored_a, scored_b)
        found.position = len(a.prompt_ids) + agreed
        found.plans = _plans_at(a, b, found.position - 1)
        found.settings = _other_settings(a, b)
        if a.thought != b.thought and any(_ends_at(record, agreed) for record in (a, b)):
            found.settings.append("thought")  # the other closed its think block there, and went on
        one_ended = agreed == min(len(scored_a), len(scored_b))
        if one_ended:
            found.settings += _other_endings(a, b)
        else:
            found.first_plan_difference = _first_other_plan(a, b, found.position)
        if found.settings:
            found.cause = "sampling"
        elif found.first_plan_difference or (known_faulty and not one_ended):
            found.cause = "plan"
    if a.fingerprint != b.fingerprint or other_towers(a, b):
        found.cause = "fingerprint"
    return found


def other_towers(a: Record, b: Record) -> bool:
    return bool(a.mmproj and b.mmproj) and a.mmproj != b.mmproj


def _first_other_image(a: Record, b: Record) -> ImagePair | None:
    """Unless the prompts' text parts earlier. All images have the same tokens, so those cannot tell."""
    agreed = common_prefix(a.prompt_ids, b.prompt_ids)
    for ours, theirs in zip_longest(a.images, b.images):
        if ours != theirs:
            pair = ImagePair(ours, theirs)
            # With other tiles, SmolVLM's prompts part one token sooner, at the tile's marker.
            marker = bool(ours and theirs and ours.start == theirs.start and ours.sha256 != theirs.sha256)
            return pair if pair.position < agreed or (marker and pair.position <= agreed + 1) else None
    return None


def _other_settings(a: Record, b: Record) -> list[str]:
    """Only those that can change a token: a greedy request is given a random seed, and never uses it."""
    ours, theirs = asdict(a.sampling), asdict(b.sampling)
    for settings in (ours, theirs):
        settings["logit_bias"] = dict(settings["logit_bias"])
    idle = IDLE_WHEN_GREEDY if 0 in (a.sampling.temperature, b.sampling.temperature) else ()
    names = [name for name in ours if ours[name] != theirs[name] and name not in idle]
    return names + ["constraint"] * (a.constraint != b.constraint)


def _ends_at(record: Record, index: int) -> bool:
    return index == len(record.output_ids) - 1 and record.output_ids[index] in record.stop_tokens


def _other_endings(a: Record, b: Record) -> list[str]:
    """For replies that agree until one ends. A reply that was cancelled or failed has no such cause."""
    shorter = min(a, b, key=lambda record: len(record.output_ids))
    if shorter.finish == "length":
        return ["max_tokens"]
    if shorter.finish == "stop":
        return ["ignore_eos" if a.stop_tokens != b.stop_tokens else "stop"]
    return []


def _plans_at(a: Record, b: Record, position: int) -> SpanPair:
    def covering(record: Record) -> Span | None:
        return next((span for span in record.spans if span.start <= position < span.end), None)

    return SpanPair(position, covering(a), covering(b))


def _computing_spans(spans: list[Span], end: int) -> Iterator[Span]:
    """In order and up to `end`, with each cached span replaced by those that first computed it."""
    for span in spans:
        if span.start >= end:
            return
        if span.computed_by:
            yield from _computing_spans(span.computed_by, min(end, span.end))
        else:
            yield Span(span.start, min(span.end, end), span.kind, span.rows, span.bucket, span.arithmetic)


def _first_other_plan(a: Record, b: Record, end: int) -> SpanPair | None:
    """Any earlier position counts: its keys, values and state reach every later token."""
    spans_a, spans_b = _computing_spans(a.spans, end), _computing_spans(b.spans, end)
    ours, theirs = next(spans_a, None), next(spans_b, None)
    while ours and theirs:
        if (ours.kind, ours.bucket, ours.arithmetic) != (theirs.kind, theirs.bucket, theirs.arithmetic):
            return SpanPair(max(ours.start, theirs.start), ours, theirs)
        reached = min(ours.end, theirs.end)
        ours = next(spans_a, None) if ours.end == reached else ours
        theirs = next(spans_b, None) if theirs.end == reached else theirs
    return None


def _first_other_token(a: Record, b: Record, pieces: Pieces) -> TokenDifference | None:
    ours, theirs = a.prompt_ids, b.prompt_ids
    if ours == theirs:
        ours, theirs = ours + a.output_ids, theirs + b.output_ids
    if ours == theirs:
        return None
    position = common_prefix(ours, theirs)

    def pick(record: Record, tokens: list[int], spelling: dict[int, bytes]) -> Pick | None:
        if position >= len(tokens):
            return None
        in_reply = position - len(record.prompt_ids)
        gap = record.gaps[in_reply] if in_reply >= 0 else None
        return Pick(tokens[position], _text(spelling, tokens[position]), gap)

    pick_a, pick_b = pick(a, ours, pieces[0]), pick(b, theirs, pieces[1])
    gaps = [each.gap for each in (pick_a, pick_b) if each and each.gap is not None]
    return TokenDifference(position, pick_a, pick_b, near_tie=len(gaps) == 2 and min(gaps) < NEAR_TIE)


def _history(a: Record, b: Record, pieces: Pieces) -> HistoryChange:
    a_is_earlier = len(a.prompt_ids) <= len(b.prompt_ids)
    earlier, later = (a, b) if a_is_earlier else (b, a)
    earlier_spelling, later_spelling = pieces if a_is_earlier else pieces[::-1]
    turn = earlier.prompt_ids + earlier.output_ids
    position = common_prefix(turn, later.prompt_ids)
    was, now = turn[position:], later.prompt_ids[position:]
    was_text = b"".join(earlier_spelling.get(token, b"") for token in was)
    now_text = b"".join(later_spelling.get(token, b"") for token in now)
    history = HistoryChange(
        earlier="a" if a_is_earlier else "b",
        position=position,
        change="edited",
        earlier_pieces=[_text(earlier_spelling, token) for token in was[:EXCERPT_TOKENS]],
        later_pieces=[_text(later_spelling, token) for token in now[:EXCERPT_TOKENS]],
    )
    if not was:
        history.change = "none"
    elif _realign(was, now, earlier_spelling, later_spelling):
        history.change = "retokenised"
    elif _opens_with_thought(was_text, in_reply=position >= len(earlier.prompt_ids), now=now_text):
        history.change = "dropped_thinking"
    return history


def _realign(was: list[int], now: list[int], ours: dict[int, bytes], theirs: dict[int, bytes]) -> bool:
    """Whether some first tokens of each spell the same text."""

    def openings(tokens: list[int], spelling: dict[int, bytes]) -> set[bytes]:
        parts = [spelling.get(token, b"") for token in tokens[:EXCERPT_TOKENS]]
        return {b"".join(parts[:count]) for count in range(1, len(parts) + 1)} - {b""}

    return bool(openings(was, ours) & openings(now, theirs))


def _opens_with_thought(was: bytes, in_reply: bool, now: bytes) -> bool:
    """The thought is gone with its tags, or a template has kept the tags and emptied them."""
    for marks in {each.think for each in FORMATS if each.think}:
        start, end = marks.start.encode(), marks.end.encode()
        if was.lstrip().startswith(start) or (now.lstrip().startswith(end) and (in_reply or end in was)):
            return True
    return False


def _text(spelling: dict[int, bytes], token: int) -> str:
    return spelling.get(token, b"").decode(errors="backslashreplace")
