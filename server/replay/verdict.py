"""Compares a record with what the engine chose when it read that record again."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from ...engine.protocol import Output, Token
from ...engine.text.reply import reply_bytes
from ..chat.parsing.indentation import Indentation
from ..serving.records.record import Record
from .errors import CannotJudge
from .jobs import other_fingerprint

if TYPE_CHECKING:
    from ...engine.text.vocabulary import Vocabulary


class Disagreement(Struct):
    choice: int
    position: int  # from 0 at the start of the prompt
    field: Literal["output_ids", "logprob_bits", "gaps", "finish", "pieces"]
    detail: str


class ReplayVerdict(Struct):
    agrees: bool
    fingerprint: str  # of the model that replayed it
    choices: int
    tokens: int  # of all the replies in the record
    open_ended: list[int]  # choices whose record does not say what ended them
    disagreement: Disagreement | None


def judge(
    record: Record, outputs: Mapping[int, Output], fingerprint: str, vocabulary: Vocabulary
) -> ReplayVerdict:
    """`outputs` has each job's outputs, merged, by choice."""
    choices = record.choices
    found = (
        _Comparison(index, choice, vocabulary).first(outputs.get(index, Output(index)), record.pieces)
        for index, choice in enumerate(choices)
    )
    first = next(filter(None, found), None)
    if first and record.fingerprint != fingerprint:
        raise CannotJudge(
            f"{other_fingerprint(record, fingerprint)}, and that may be why it disagrees at position "
            f"{first.position}: {first.detail}"
        )
    return ReplayVerdict(
        agrees=first is None,
        fingerprint=fingerprint,
        choices=len(choices),
        tokens=sum(len(choice.output_ids) for choice in choices),
        open_ended=[index for index, choice in enumerate(choices) if _is_open_ended(choice)],
        disagreement=first,
    )


def _at_end_token(choice: Record) -> bool:
    return bool(choice.output_ids) and choice.output_ids[-1] in choice.stop_tokens


def _is_open_ended(choice: Record) -> bool:
    if choice.finish == "stop":
        return choice.stop_strings is None and not _at_end_token(choice)
    return choice.finish != "length"


class _Comparison:
    def __init__(self, index: int, choice: Record, vocabulary: Vocabulary) -> None:
        self._index, self._choice, self._vocabulary = index, choice, vocabulary

    def first(self, output: Output, pieces: Mapping[int, bytes]) -> Disagreement | None:
        choice, start = self._choice, len(self._choice.prompt_ids)
        chosen = output.tokens[: choice.max_tokens]
        for at, token in enumerate(chosen):
            if found := self._in_token(at, token):
                return found
        if len(chosen) < len(choice.output_ids):
            if output.error or output.finish == "cancelled":
                raise CannotJudge(f"the replay failed: {output.error or 'it was cancelled'}")
            cause = "an end token" if output.finish == "stop" else "max_tokens"
            detail = f"the record goes on, but {cause} has ended the reply"
            return Disagreement(self._index, start + len(chosen), "output_ids", detail)
        if fault := self._false_ending():
            return Disagreement(self._index, start + len(chosen), "finish", fault)
        for position, token_id in enumerate(choice.prompt_ids + choice.output_ids):
            if token_id in pieces and pieces[token_id] != self._vocabulary.token_bytes(token_id):
                detail = f"the record spells {self._name(token_id)} as {_text(pieces[token_id][:80])!r}"
                return Disagreement(self._index, position, "pieces", detail)
        return None

    def _in_token(self, at: int, token: Token) -> Disagreement | None:
        choice = self._choice
        where = self._index, len(choice.prompt_ids) + at
        if token.id != (claimed := choice.output_ids[at]):
            detail = f"the record has {self._name(claimed)}, but its settings choose {self._name(token.id)}"
            return Disagreement(*where, "output_ids", detail)
        (bits,) = struct.unpack("<I", struct.pack("<f", token.logprob))
        if bits != choice.logprob_bits[at]:
            detail = (
                f"the logprob of {self._name(token.id)} has the bits {bits:#010x} ({token.logprob:.9g}), "
                f"but the record has {choice.logprob_bits[at]:#010x}"
            )
            return Disagreement(*where, "logprob_bits", detail)
        if token.gap != (float("inf") if choice.gaps[at] is None else choice.gaps[at]):
            detail = f"the two best logits are {token.gap!r} apart, but the record has {choice.gaps[at]!r}"
            return Disagreement(*where, "gaps", detail)
        return None

    def _false_ending(self) -> str | None:
        choice, length = self._choice, len(self._choice.output_ids)
        at_end_token = _at_end_token(choice)
        if choice.finish == "length" and at_end_token:
            return "the record ends by length, but its last token is an end token"
        if choice.finish == "length" and length < choice.max_tokens:
            return f"the record ends by length after {length} tokens, but max_tokens is {choice.max_tokens}"
        if choice.finish == "stop" and not (at_end_token or _is_open_ended(choice) or self._has_a_stop()):
            return "the record stops here, with neither an end token nor one of its stop strings"
        return None

    def _has_a_stop(self) -> bool:
        choice, vocabulary = self._choice, self._vocabulary
        tokens = choice.output_ids
        text = _text(b"".join(reply_bytes(vocabulary, choice.reply_tokens, token) for token in tokens))
        spelt = _text(b"".join(map(vocabulary.token_bytes, tokens)))  # a stop may name a control token
        if any(stop in text or stop in spelt for stop in filter(None, choice.stop_strings or ())):
            return True
        indentation = Indentation(choice.stop_indent)
        indentation.feed(text)
        return indentation.broken

    def _name(self, token: int) -> str:
        return f"{_text(self._vocabulary.token_bytes(token))!r} (token {token})"


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
