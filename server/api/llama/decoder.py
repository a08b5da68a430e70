"""Reads a reply a token at a time, as llama-server reports it, and ends it at `n_indent`."""

from __future__ import annotations

from msgspec.structs import replace

from ....engine.protocol import Output, Token
from ...chat.events import Event, Finished, Sampled, Text
from ...chat.parsing.decoder import Decoder
from ...chat.parsing.indentation import Indentation


class TokenDecoder:
    """Gives a Sampled event for each token, however many of them a step made."""

    reasoning_length = 0

    def __init__(self, decoder: Decoder, indent: int) -> None:
        self._decoder = decoder
        self._indentation = Indentation(indent)

    @property
    def length(self) -> int:
        return self._decoder.length

    @property
    def finished(self) -> bool:
        return self._decoder.finished or self._indentation.broken

    @property
    def met_stop_string(self) -> bool:
        return self._decoder.met_stop_string or self._indentation.broken

    def read(self, output: Output) -> list[Event]:
        events: list[Event] = []
        steps: list[list[Token]] = [[token] for token in output.tokens] or [[]]
        for number, tokens in enumerate(steps, 1):
            finish = output.finish if number == len(steps) else None
            read = self._decoder.read(replace(output, tokens=tokens, finish=finish))
            text = self._indentation.feed("".join(event.text for event in read if isinstance(event, Text)))
            if tokens or text:
                events.append(Sampled(tokens[0], text) if tokens else Text(text))
            if self.finished:
                return [*events, Finished("length") if self._indentation.broken else read[-1]]
        return events
