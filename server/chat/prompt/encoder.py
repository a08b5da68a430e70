"""Tokenises prompts, and refuses those that the context cannot hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....engine.text.prefixes import common_prefix
from .. import limits
from ..errors import PromptTooLong, RequestError
from .template import MARK, unmarked

if TYPE_CHECKING:
    from ....engine.text.tokenizer import Tokenizer

# Longer text is first counted in slices, so that an oversized prompt costs little more than a full context.
COUNT_EXACTLY = 2**20
SLICE = 2**15


@dataclass(frozen=True)
class Encoded:
    tokens: list[int]
    lengths: list[int]  # for each offset asked about, how many tokens lie before it


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.control_tokens = {
            text: token for text, token in tokenizer.special_tokens.items() if tokenizer.is_control(token)
        }
        self._control_lengths = sorted({len(text) for text in self.control_tokens}, reverse=True)

    def marked(self, text: str, offsets: Sequence[int] = ()) -> Encoded:
        """Tokenises text in which only what follows a MARK may be a control token."""
        tokens: list[int] = []
        lengths = dict.fromkeys(offsets, 0)
        start = 0
        for piece in self._pieces(text):
            encoded = self._piece(piece)
            for offset in offsets:
                if start < offset <= start + len(piece):
                    head = self._piece(piece[: offset - start])
                    lengths[offset] = len(tokens) + common_prefix(head, encoded)
            tokens += encoded
            start += len(piece)
        return Encoded(tokens, [lengths[offset] for offset in offsets])

    def _pieces(self, text: str) -> list[str]:
        """Splits before each control token. A mark that none follows is no boundary."""
        first, *rest = text.split(MARK)
        pieces = [first]
        for piece in rest:
            if self._control_at(piece):
                pieces.append(MARK + piece)
            else:
                pieces[-1] += MARK + piece
        return pieces

    def _control_at(self, text: str) -> str:
        return next((text[:size] for size in self._control_lengths if text[:size] in self.control_tokens), "")

    def _piece(self, piece: str) -> list[int]:
        control = self._control_at(piece[1:]) if piece.startswith(MARK) else ""
        text = unmarked(piece).removeprefix(control)
        tokens = self._tokenizer.encode(text, special=False) if text else []
        return [self.control_tokens[control], *tokens] if control else tokens

    def plain(self, text: str, special: bool) -> list[int]:
        """Tokenises text that no template wrote, with the BOS token if the model wants one."""
        tokens = self._tokenizer.encode(text, special=special)
        bos = self._tokenizer.bos
        return (
            [bos, *tokens] if self._tokenizer.add_bos and bos is not None and tokens[:1] != [bos] else tokens
        )

    def refuse_oversized(self, text: str, context: int, param: str) -> None:
        """Refuses very long text as soon as it is sure not to fit."""
        if len(text) <= COUNT_EXACTLY:
            return
        count = 0
        for start in range(0, len(text), SLICE):
            # A cut may add a few tokens, and a control token counts as its spelling unless it is parsed.
            count += len(self._tokenizer.encode(unmarked(text[start : start + SLICE]), special=True)) - 4
            if count > context:
                estimate = count * len(text) // min(start + SLICE, len(text))
                raise too_long(estimate, context, param, exact=False)


def check_size(text: str, param: str) -> None:
    """For text that is only to be counted, and so may be longer than the context."""
    if len(text) > limits.TEXT_LENGTH:
        raise RequestError(f"at most {limits.TEXT_LENGTH} characters can be tokenised at once", param)


def check_message_count(count: int, param: str) -> None:
    if count > limits.MESSAGES:
        reason = f"context length exceeded: there are {count} messages, and the limit is {limits.MESSAGES}"
        raise RequestError(reason, param, code="context_length_exceeded")


def check_length(tokens: Sequence[int], context: int, param: str) -> None:
    if not tokens:
        raise RequestError("there is no text to read", param)
    if len(tokens) >= context:
        raise too_long(len(tokens), context, param)


def too_long(tokens: int, context: int, param: str, exact: bool = True) -> PromptTooLong:
    size = tokens if exact else f"about {tokens}"
    # Clients look for one or another of these phrases before they compact their history, and Claude Code
    # reads how much to cut from the numbers around the `>`.
    message = (
        f"context length exceeded: the prompt is too long: {size} tokens > {context - 1}; this model's "
        f"maximum context length is {context} tokens, the reply included"
    )
    return PromptTooLong(message, param, tokens, context)
