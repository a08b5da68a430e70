"""Turns the engine's outputs for one sequence into events."""

from __future__ import annotations

import codecs
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from ....engine.protocol import Job, Output, ReplyTokens, Token
from ....engine.text.reply import reply_bytes
from ..events import Alternative, Event, Logprobs, ScoredToken, Text, merged
from .reply import ParserConfig, ReplyParser

if TYPE_CHECKING:
    from ....engine.text.tokenizer import Tokenizer

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(frozen=True)
class Echo:
    """A prompt to repeat before its reply."""

    text: str
    pieces: list[bytes]  # each token's share of it


@lru_cache(maxsize=16)
def _control_tokens_in(
    held: weakref.ref[Tokenizer], reply: ReplyTokens, stop: tuple[str, ...]
) -> dict[int, str]:
    """Those that the stop strings spell, and that add no text to a reply."""
    tokenizer = held()  # weakly, or the cache would keep the vocabularies of unloaded models
    assert tokenizer
    spelt = "\n".join(stop)
    specials = tokenizer.special_tokens if stop else {}
    return {
        token: text
        for text, token in specials.items()
        if text in spelt and not reply_bytes(tokenizer, reply, token)
    }


class Decoder:
    def __init__(
        self,
        tokenizer: Tokenizer,
        job: Job,
        config: ParserConfig,
        stop: Sequence[str],
        logprobs: bool,
        echo: Echo | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._stop_tokens = job.stop_tokens
        self._reply_tokens = job.reply_tokens
        self._logprobs = logprobs
        self._echo = echo
        # Evaluation harnesses ask for one token after an echo, and drop the last entry unseen.
        self._scores_end = logprobs and echo is not None and job.max_tokens == 1
        self._prompt_scores: list[Token] = []
        self._events: list[Event] = []
        self._named = _control_tokens_in(weakref.ref(tokenizer), job.reply_tokens, tuple(stop))
        self._parser = ReplyParser(config, stop, self._events.append, list(self._named.values()))
        self._utf8 = Utf8Decoder("replace")
        self._offset = 0
        self._unsent: list[tuple[int, ScoredToken]] = []  # with where each starts in the answer
        self.length = 0  # in tokens
        self.reasoning_length = 0
        self.finished = False

    @property
    def met_stop_string(self) -> bool:
        return self._parser.stops.met is not None

    def read(self, output: Output) -> list[Event]:
        """The last event is Finished once the engine or a stop string has ended the reply."""
        self._prompt_scores += output.prompt_logprobs
        if self._echo and (output.tokens or output.finish):
            self._repeat_prompt(self._echo)
            self._echo = None
        stops = self._parser.stops
        for token in output.tokens:
            self.length += 1
            if token.id not in self._stop_tokens or self._scores_end:
                self._read_token(token)
            if stops.met is not None:
                break
        ending: list[Event] = []
        if output.finish or stops.met is not None:
            self.finished = True
            self._parser.feed(self._utf8.decode(b"", final=True))
            ending.append(self._parser.finish(cut_short=output.finish != "stop"))
        events = merged(self._events)
        self._events.clear()
        if scored := self._release_scores():
            events.append(Logprobs(scored))
        return events + ending

    def _read_token(self, token: Token) -> None:
        piece = reply_bytes(self._tokenizer, self._reply_tokens, token.id)
        text = self._utf8.decode(piece)
        if self._logprobs:
            stops = self._parser.stops
            self._unsent.append((stops.passed + len(stops.held), self._scored(piece, token)))
            self._offset += len(text)
        was_thinking = self._parser.thinking
        self._parser.feed(text)
        if token.id in self._named:
            self._parser.feed_control(self._named[token.id])
        self.reasoning_length += was_thinking or self._parser.thinking

    def _release_scores(self) -> list[ScoredToken]:
        """Logprobs wait with their text, or they would give away a stop string."""
        stops = self._parser.stops
        count = len(self._unsent)
        if stops.met is not None or stops.held or (count and self._utf8.getstate()[0]):
            count = sum(start < stops.passed for start, _ in self._unsent)
        released, self._unsent = self._unsent[:count], self._unsent[count:]
        return [scored for _, scored in released]

    def _scored(self, piece: bytes, token: Token) -> ScoredToken:
        top = [Alternative(self._tokenizer.token_bytes(other), logprob) for other, logprob in token.top]
        return ScoredToken(piece, token.logprob, top, self._offset)

    def _repeat_prompt(self, echo: Echo) -> None:
        self._events.append(Text(echo.text))
        if self._logprobs:
            utf8, scored = Utf8Decoder("replace"), []
            for piece, token in zip(echo.pieces, [None, *self._prompt_scores], strict=True):
                scored.append(self._scored(piece, token) if token else ScoredToken(piece, None, [], 0))
                self._offset += len(utf8.decode(piece))
            self._events.append(Logprobs(scored))
        self._offset = len(echo.text)
