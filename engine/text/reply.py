"""What the engine's grammars and the front end's parsers must agree on."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol import ReplyTokens
    from .vocabulary import Vocabulary


def end_tokens(vocabulary: Vocabulary, reply: ReplyTokens) -> tuple[int, ...]:
    """All that end a reply."""
    ends = dict.fromkeys((*vocabulary.stop_tokens, *reply.ends))
    return tuple(token for token in ends if token not in reply.marks)


def reply_bytes(vocabulary: Vocabulary, reply: ReplyTokens, token: int) -> bytes:
    """What a token adds to a reply's text. Padding adds nothing, nor do control tokens but for marks."""
    silent = token in vocabulary.stop_tokens or token in reply.ends or vocabulary.is_control(token)
    return b"" if silent and token not in reply.marks else vocabulary.token_bytes(token)
