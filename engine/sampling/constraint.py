"""Token masks that hold a reply to a grammar, and its thinking to a budget.

A mask depends only on the tokens before it, so drafts and batching cannot change a constrained reply.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from ..protocol import ConstraintSpec, JobError, ReplyTokens
from ..text.reply import end_tokens, reply_bytes
from ..text.thought import Thought
from ..text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from ..files.model_file import ModelFile

Mask = NDArray[np.uint32]

# The default limits fail in mid-reply on an object with 500 optional properties.
LIMITS = LLParserLimits(max_items_in_row=50_000, step_max_items=2_000_000, verbose_errors=False)
# llguidance cannot step back through a lexeme that has one of these options.
ONE_WAY_OPTION = re.compile(r"[\[,]\s*(?:max_tokens|stop)\s*=")


class TokenTable:
    """A vocabulary as llguidance's TokenizerWrapper reads it, padded to the width of the logits."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int, reply: ReplyTokens) -> None:
        self.ends = end_tokens(vocabulary, reply)
        if not self.ends:
            raise _unenforceable("this model has no end token")
        self.texts = [reply_bytes(vocabulary, reply, token) for token in range(size)]
        # Special tokens never match a grammar's text; a Lark grammar may name them.
        self.special_token_ids = [token for token, text in enumerate(self.texts) if not text]
        self.tokens = self.texts.copy()
        for token in self.special_token_ids:
            self.tokens[token] = b"\xff" + (vocabulary.token_bytes(token) or b"<[%d]>" % token)
        self.eos_token_id = self.ends[0]
        self._tokenize: Callable[[str], list[int]] = lambda _: []  # llguidance tries it while it starts
        self.guidance = LLTokenizer(TokenizerWrapper(self), eos_token=list(self.ends))
        self._tokenize = self.guidance.greedy_tokenize
        self.overshooting = lru_cache(maxsize=None)(self._overshooting)

    def __call__(self, text: bytes) -> list[int]:
        """Text that a grammar forces takes the longest tokens: an encoder might add a space or normalise."""
        return self._tokenize(text.decode())

    def mask(self, tokens: Collection[int]) -> Mask:
        allowed = np.zeros(-(-len(self.texts) // 32) * 32, dtype=bool)
        allowed[list(tokens)] = True
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def forcing(self, text: bytes) -> Mask:
        return self.mask(self(text)[:1])

    def _overshooting(self, begun: bytes, tag: bytes) -> Mask:
        """The tokens that would complete `tag`, of which `begun` is written, and run on past it."""
        return self.mask([token for token, text in enumerate(self.texts) if tag in (begun + text)[:-1]])


class Constraint:
    """One reply's state."""

    def __init__(
        self,
        table: TokenTable,
        matcher: LLMatcher | None,
        spec: ConstraintSpec,
        stop_tokens: Collection[int],
    ) -> None:
        self._table = table
        self._matcher = matcher
        self._one_way = bool(spec.grammar and ONE_WAY_OPTION.search(spec.grammar))
        self._budget = spec.thinking_budget
        self._thought: Thought | None = None
        if spec.thinking_end:
            self._thought = Thought(
                spec.thinking_end.encode(), spec.thinking_gap.encode(), (spec.thinking_start or "").encode()
            )
        # Ending in mid-thought would skip a grammar that demands some text.
        self._barred_in_thought = stop_tokens if matcher and not matcher.is_accepting() else ()
        self._thinking_masks: dict[tuple[bytes, bytes], Mask] = {}

    def masks(self, drafts: Sequence[int]) -> list[Mask | None]:
        """The mask for the next token, then for the one after each draft; None allows any token.

        The list ends at the first draft that is not allowed. The state is left as it was.
        """
        thought, matcher = self._thought, self._matcher
        if matcher and drafts and self._one_way:
            matcher = matcher.deep_copy()
        masks = [self._mask(thought, matcher)]
        consumed = 0
        for draft in drafts:
            mask = masks[-1]
            if mask is not None and not int(mask[draft >> 5]) >> (draft & 31) & 1:
                break
            if thought:
                thought, taken = self._think(thought, matcher, draft)
                consumed += taken
            elif matcher and draft in self._table.ends:
                masks.append(self._table.mask(self._table.ends))
                continue
            elif matcher:
                matcher.consume_token(draft)
                consumed += 1
            masks.append(self._mask(thought, matcher))
        if matcher and consumed and not self._one_way:
            matcher.rollback(consumed)
            _check(matcher)
        return masks

    def accept(self, token: int) -> None:
        if self._thought:
            self._thought, _ = self._think(self._thought, self._matcher, token)
        elif self._matcher:
            self._matcher.consume_token(token)
            _check(self._matcher)

    def _think(self, thought: Thought, matcher: LLMatcher | None, token: int) -> tuple[Thought | None, int]:
        """The thought after a token, and how many tokens the grammar took of the gap that ended it."""
        text = self._table.texts[token]
        if thought.opening:
            return thought._replace(opening=thought.opening.removeprefix(text)), 0
        later = thought.after(text)
        if isinstance(later, Thought):
            return later, 0
        tokens = self._table(later) if matcher and later else []
        if matcher and tokens:
            matcher.consume_tokens(tokens)
            _check(matcher)
        return None, len(tokens)

    def _mask(self, thought: Thought | None, matcher: LLMatcher | None) -> Mask | None:
        if thought and thought.opening:
            return self._table.forcing(thought.opening)
        if thought and self._budget is not None and thought.length >= self._budget:
            return self._table.forcing(thought.rest_of_tag)
        if matcher is None:
            return None
        if thought:
            return self._thinking_mask(thought)
        bits = matcher.compute_bitmask()
        _check(matcher)
        return np.frombuffer(bits, dtype=np.uint32, count=-(-len(self._table.texts) // 32))

    def _thinking_mask(self, thought: Thought) -> Mask:
        """Any token, so long as the grammar gets to see all that follows the thought."""
        state = thought.begun, thought.tag
        if state not in self._thinking_masks:
            barred = self._table.overshooting(*state) | self._table.mask(self._barred_in_thought)
            self._thinking_masks[state] = ~barred
        return self._thinking_masks[state]


class CompiledGrammar(NamedTuple):
    table: TokenTable
    matcher: LLMatcher | None

    def start(self, spec: ConstraintSpec, stop_tokens: Collection[int]) -> Constraint:
        return Constraint(self.table, self.matcher and self.matcher.deep_copy(), spec, stop_tokens)


class Constraints:
    """Starts constraints for one model. It builds its tables at first use."""

    def __init__(self, file: ModelFile, vocab_size: int) -> None:
        self._file = file
        self._vocab_size = vocab_size
        self.table = lru_cache(maxsize=None)(self._new_table)  # at most one for each reply format

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._file)

    def compile(self, grammar: str | None, reply: ReplyTokens) -> CompiledGrammar:
        """This may take seconds."""
        table, matcher = self.table(reply), None
        if grammar is not None:
            matcher = LLMatcher(table.guidance, grammar, log_level=0, limits=LIMITS)
            _check(matcher)
        return CompiledGrammar(table, matcher)

    def start(self, spec: ConstraintSpec, stop_tokens: Collection[int], reply: ReplyTokens) -> Constraint:
        return self.compile(spec.grammar, reply).start(spec, stop_tokens)

    def _new_table(self, reply: ReplyTokens) -> TokenTable:
        return TokenTable(self.vocabulary, self._vocab_size, reply)


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise _unenforceable(" ".join(matcher.get_error().split())[:300])


def _unenforceable(reason: str) -> JobError:
    return JobError("grammar", f"the grammar cannot be enforced: {reason}")
