"""A reply format's marks and stop tokens, as a vocabulary's ids."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ....engine.protocol import ReplyTokens

if TYPE_CHECKING:
    from ....engine.text.vocabulary import Vocabulary
    from .base import ReplyFormat


def reply_tokens(reply_format: ReplyFormat, vocabulary: Vocabulary) -> ReplyTokens:
    """Only what departs from the vocabulary's own rules, since the engine builds a table for each result."""

    def ids(spellings: Iterable[str]) -> list[int]:
        return [vocabulary.special_tokens[text] for text in spellings if text in vocabulary.special_tokens]

    marks = filter(vocabulary.is_control, ids(reply_format.marks))
    return ReplyTokens(
        marks=tuple(token for token in marks if token != vocabulary.eos),
        ends=tuple(token for token in ids(reply_format.stop_tokens) if token not in vocabulary.stop_tokens),
    )
