"""Token masks that hold a reply to a grammar, and its thinking to a budget.

A mask depends only on the tokens before it, so drafts and batching cannot change a constrained reply.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from llguidance import LLMatcher, LLParserLimits

from ..protocol import ConstraintSpec, ReplyTokens
from ..text.thought import Thought
from ..text.vocabulary import Vocabulary
from .token_table import Mask, TokenTable, allows, unenforceable
from .walks import Walk, walk_alone

if TYPE_CHECKING:
    from ..files.model_file import ModelFile

# Only making a mask renews the lexer's allowance of work. A mask looks some eight tokens' bytes ahead,
# so the default allowance covers that many, and one that must last longer is so much larger.
MOST_UNMASKED = 64  # tokens in a row
LIMITS = LLParserLimits(
    step_lexer_fuel=200_000 * MOST_UNMASKED // 8,
    max_items_in_row=50_000,  # the defaults fail in mid-reply on an object with 500 optional properties
    step_max_items=2_000_000,
    verbose_errors=False,
)
# llguidance cannot step back through a lexeme that has one of these options. The grammar is in a JSON string.
ONE_WAY_OPTION = re.compile(r"[\[,](?:\s|\\[tnrf])*(?:max_tokens|stop)(?:\s|\\[tnrf])*=")
# The front end sets this option. Without it, a mask may bar a token that the grammar would take.
FREE_SPELLING = "no_forcing"
FORGIVEN_AFTER = 8  # trusted tokens in a row, after which a model's straying no longer counts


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
        grammar = spec.grammar or ""
        self._reversible = FREE_SPELLING in grammar and not ONE_WAY_OPTION.search(grammar)
        self._budget = spec.thinking_budget
        self._thought: Thought | None = None
        if spec.thinking_end:
            self._thought = Thought(
                spec.thinking_end.encode(), spec.thinking_gap.encode(), (spec.thinking_start or "").encode()
            )
        # Ending in mid-thought would skip a grammar that demands some text.
        self._barred_in_thought = stop_tokens if matcher and not matcher.is_accepting() else ()
        self._thinking_masks: dict[tuple[bytes, bytes], Mask] = {}
        self._unmasked = 0  # tokens since the grammar's last mask
        self._strays = 0  # in close succession
        self._pause = 0  # tokens until the model is trusted again

    @property
    def trusted(self) -> bool:
        """Whether to let the model choose with no mask, and then ask `count_approved`."""
        return self._reversible and not self._thought and self._pause <= 0

    def count_approved(self, tokens: Sequence[int]) -> int:
        """How many of these in a row their masks would allow. It stops at an end token."""
        matcher, ends = self._matcher, self._table.ends
        assert matcher and self._reversible
        text = list(takewhile(lambda token: token >= 0 and token not in ends, tokens))
        taken = matcher.try_consume_tokens(text)
        ended = taken < len(tokens) and tokens[taken] in ends and matcher.is_accepting()
        return taken + ended if matcher.rollback(taken) else 0

    def correct(self, kept: list[int]) -> Walk:
        """The one mask that follows these tokens, where the model strayed. All of them must be accepted next.

        The device waits for this one. So a model that keeps straying is distrusted for ever longer.
        """
        matcher, ends = self._matcher, self._table.ends
        assert matcher and self._reversible
        self._pause, self._strays, self._unmasked = len(kept) + 2**self._strays, self._strays + 1, 0
        if not set(kept).isdisjoint(ends):
            return [self._table.mask(ends)]
        matcher.try_consume_tokens(kept)
        mask = yield matcher
        matcher.rollback(len(kept))
        _check(matcher)
        return [mask]

    def masks(self, drafts: Sequence[int]) -> list[Mask | None]:
        """The mask for the next token, then for the one after each draft; None allows any token.

        The list ends at the first draft that is not allowed. The state is left as it was.
        """
        return walk_alone(self.walk(drafts), self._table.mask_words)

    def walk(self, drafts: Sequence[int]) -> Walk:
        """It gives `masks`, and leaves the slow part to its caller."""
        thought, matcher, reversible = self._thought, self._matcher, self._reversible and not self._thought
        if matcher and drafts and not reversible:
            matcher = matcher.deep_copy()
        masks: list[Mask | None] = []
        while thought:
            masks.append(self._mask_in(thought))
            if len(masks) > len(drafts) or not allows(masks[-1], draft := drafts[len(masks) - 1]):
                return masks
            thought = self._think(thought, matcher, draft)
        if matcher is None:
            return masks + [None] * (len(drafts) + 1 - len(masks))

        drafts, ends, self._unmasked = drafts[len(masks) :], self._table.ends, 0
        text = list(takewhile(lambda draft: draft not in ends, drafts))
        made = yield from (_backwards if reversible else _forwards)(matcher, text)
        _check(matcher)
        for row in range(len(drafts) + 1):
            masks.append(made[row] if row < len(made) else self._table.mask(ends))
            if row < len(drafts) and not allows(masks[-1], drafts[row]):
                break
        return masks

    def accept(self, token: int) -> None:
        if self._thought:
            self._thought = self._think(self._thought, self._matcher, token)
        elif self._matcher:
            self._matcher.consume_token(token)
            _check(self._matcher)
            self._pause -= 1
            self._unmasked += 1
            if self._pause == -FORGIVEN_AFTER:
                self._strays = 0
            if self._unmasked == MOST_UNMASKED:
                self.masks(())

    def _think(self, thought: Thought, matcher: LLMatcher | None, token: int) -> Thought | None:
        """The thought after a token. The grammar takes the gap that ends it."""
        text = self._table.texts[token]
        if thought.opening:
            return thought._replace(opening=thought.opening.removeprefix(text))
        later = thought.after(text)
        if isinstance(later, Thought):
            return later
        if matcher and later:
            matcher.consume_tokens(self._table(later))
            _check(matcher)
        return None

    def _mask_in(self, thought: Thought) -> Mask | None:
        if thought.opening:
            return self._table.forcing(thought.opening)
        if self._budget is not None and thought.length >= self._budget:
            return self._table.forcing(thought.rest_of_tag)
        return self._thinking_mask(thought) if self._matcher else None

    def _thinking_mask(self, thought: Thought) -> Mask:
        """Any token, so long as the grammar gets to see all that follows the thought."""
        state = thought.begun, thought.tag
        if state not in self._thinking_masks:
            barred = self._table.overshooting(*state) | self._table.mask(self._barred_in_thought)
            self._thinking_masks[state] = ~barred
        return self._thinking_masks[state]


def _backwards(matcher: LLMatcher, drafts: list[int]) -> Walk:
    """llguidance keeps its last mask through a rollback, and would take a rejected draft's for that of
    a like place on another path. So the last to be made is the one that follows no draft."""
    masks: list[Mask | None] = []
    for _ in range(matcher.try_consume_tokens(drafts)):
        masks.append((yield matcher))
        matcher.rollback(1)
    return [(yield matcher), *reversed(masks)]


def _forwards(matcher: LLMatcher, drafts: list[int]) -> Walk:
    """This uses the matcher up, if there are drafts."""
    masks: list[Mask | None] = [(yield matcher)]
    for draft in takewhile(lambda draft: allows(masks[-1], draft), drafts):
        matcher.consume_token(draft)
        masks.append((yield matcher))
    return masks


class CompiledGrammar(NamedTuple):
    """Its constraints share one lexer, which they lock in turn, and which stays broken once it has failed."""

    table: TokenTable
    matcher: LLMatcher | None

    def start(self, spec: ConstraintSpec, stop_tokens: Collection[int]) -> Constraint:
        return Constraint(self.table, self.matcher and self.matcher.deep_copy(), spec, stop_tokens)


class Constraints:
    """Starts constraints for one model. It builds its tables at first use."""

    def __init__(self, file: ModelFile, vocab_size: int) -> None:
        self._file = file
        self._vocab_size = vocab_size
        self._tables: dict[ReplyTokens, TokenTable] = {}  # at most one for each reply format
        self._building = threading.Lock()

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

    def table(self, reply: ReplyTokens) -> TokenTable:
        if reply not in self._tables:
            with self._building:
                if reply not in self._tables:
                    self._tables[reply] = TokenTable(self.vocabulary, self._vocab_size, reply)
        return self._tables[reply]


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise unenforceable(" ".join(matcher.get_error().split())[:300])
