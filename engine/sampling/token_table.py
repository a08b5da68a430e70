"""A vocabulary as grammars see it, and masks over it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from ..protocol import JobError, ReplyTokens
from ..text.reply import end_tokens, reply_bytes
from ..text.vocabulary import Vocabulary

Mask = NDArray[np.uint32]

# Where a grammar allows all of a slice, its tokens are not tried one by one. llguidance's own suit JSON's
# strings. Plain words are half of a vocabulary, and fit most patterns for text.
SLICES = [*LLTokenizer.general_slices(), "[a-zA-Z ]{1,16}"]


def allows(mask: Mask | None, token: int) -> bool:
    return mask is None or bool(int(mask[token >> 5]) >> (token & 31) & 1)


def unenforceable(reason: str) -> JobError:
    return JobError("grammar", f"the grammar cannot be enforced: {reason}")


class TokenTable:
    """A vocabulary as llguidance's TokenizerWrapper reads it, padded to the width of the logits."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int, reply: ReplyTokens) -> None:
        self.ends = end_tokens(vocabulary, reply)
        if not self.ends:
            raise unenforceable("this model has no end token")
        self.texts = [reply_bytes(vocabulary, reply, token) for token in range(size)]
        self.mask_words = -(-size // 32)
        # Special tokens never match a grammar's text; a Lark grammar may name them.
        self.special_token_ids = [token for token, text in enumerate(self.texts) if not text]
        self.tokens = self.texts.copy()
        for token in self.special_token_ids:
            self.tokens[token] = b"\xff" + (vocabulary.token_bytes(token) or b"<[%d]>" % token)
        self.eos_token_id = self.ends[0]
        self._tokenize: Callable[[str], list[int]] = lambda _: []  # llguidance tries it while it starts
        self.guidance = LLTokenizer(TokenizerWrapper(self), eos_token=list(self.ends), slices=SLICES)
        self._tokenize = self.guidance.greedy_tokenize
        self.overshooting = lru_cache(maxsize=None)(self._overshooting)

    def __call__(self, text: bytes) -> list[int]:
        """Text that a grammar forces takes the longest tokens: an encoder might add a space or normalise."""
        return self._tokenize(text.decode())

    def mask(self, tokens: Collection[int]) -> Mask:
        allowed = np.zeros(self.mask_words * 32, dtype=bool)
        allowed[list(tokens)] = True
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def forcing(self, text: bytes) -> Mask:
        return self.mask(self(text)[:1])

    def _overshooting(self, begun: bytes, tag: bytes) -> Mask:
        """The tokens that would complete `tag`, of which `begun` is written, and run on past it."""
        return self.mask([token for token, text in enumerate(self.texts) if tag in (begun + text)[:-1]])
