"""Has a chat template write images' places, and puts their tokens there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import msgspec

from ...engine.protocol import PromptImage
from ...engine.text.tokenizer import Tokenizer
from ..chat.errors import RequestError
from ..chat.prompt.encoder import Encoded, Encoder
from ..chat.prompt.renderer import Prompt, Renderer
from ..chat.prompt.template import MARK, mark
from ..chat.request import ChatRequest, Message, ToolCall
from .attachments import AS_PART, IMAGE_MARK, OPEN
from .markers import VECTORS, ImageMarkers
from .pictures import Picture

AS_TEXT = "\udb04"  # an image's place, for a template that takes only strings; see attachments.py
MOVED = "[The image is in the next message.]"


class ImagePrompter:
    def __init__(
        self, markers: ImageMarkers, renderer: Renderer, encoder: Encoder, tokenizer: Tokenizer
    ) -> None:
        self._markers, self._renderer, self._encoder = markers, renderer, encoder
        self._pad = tokenizer.token_id(markers.pad) or tokenizer.token_id(markers.placeholder) or 0
        self._placeholder = MARK + markers.placeholder
        question = Message("user", "probe-question")
        self._takes_parts = self._shows([Message("user", f"probe{AS_PART}")])
        self._stand_in = AS_PART if self._takes_parts else AS_TEXT
        call = Message("assistant", tool_calls=(ToolCall("probecall", "probe", {}),))
        result = Message("tool", f"probe{self._stand_in}", tool_call_id="probecall")
        self._shows_results = self._shows([question, call, result])

    def _shows(self, messages: list[Message]) -> bool:
        try:
            text = self._renderer.render(ChatRequest(messages=messages), constrained=False).text
        except RequestError:
            return False
        return text.count(self._placeholder) + text.count(AS_TEXT) == 1

    def for_template(self, messages: Sequence[Message]) -> list[Message]:
        """Images keep their order. If the template drops a tool's, they follow in a user's turn."""
        turns: list[Message] = []
        for is_result, run in groupby(messages, lambda message: message.role == "tool"):
            moved = 0
            for message in run:
                moves = is_result and not self._shows_results
                if OPEN in message.content:
                    content, count = IMAGE_MARK.subn(MOVED if moves else self._stand_in, message.content)
                    message, moved = replace(message, content=content), moved + count * moves
                turns.append(message)
            turns += [Message("user", self._stand_in * moved)] if moved else []
        return turns

    def expanded(self, prompt: Prompt, pictures: Sequence[Picture]) -> Prompt:
        """With each image's markers, and VECTORS for each of its parts."""
        places = list(
            re.finditer(re.escape(self._placeholder if self._takes_parts else AS_TEXT), prompt.text)
        )
        if len(places) != len(pictures):
            reason = f"the chat template wrote {len(places)} places for this request's {len(pictures)} images"
            raise RequestError(reason, "messages")
        markers, pieces, end, shared = self._markers, [], 0, list(prompt.shared)
        for place, picture in zip(places, pictures, strict=True):
            text = markers.expansion(*picture.tiles)
            text = text if self._takes_parts else markers.before + text + markers.after
            text = mark(text, self._encoder.control_tokens)
            pieces += [prompt.text[end : place.start()], text]
            end = place.end()
            for index, length in enumerate(prompt.shared):
                shared[index] += (len(text) - len(place[0])) * (length >= end)
        return replace(prompt, text="".join([*pieces, prompt.text[end:]]), shared=tuple(shared))

    def as_text(self, prompt: Prompt) -> str:
        """With one pad for each image or tile."""
        return prompt.text.replace(VECTORS, self._markers.pad)

    def encoded(self, prompt: Prompt, pictures: Sequence[Picture]) -> tuple[Encoded, tuple[PromptImage, ...]]:
        parts = [part for picture in pictures for part in picture.parts]
        tokens: list[int] = []
        images, lengths, start = [], dict.fromkeys(prompt.shared, 0), 0
        for text, part in zip(prompt.text.split(VECTORS), [*parts, None], strict=True):
            offsets = [offset for offset in prompt.shared if start <= offset <= start + len(text)]
            encoded = self._encoder.marked(text, [offset - start for offset in offsets])
            for offset, length in zip(offsets, encoded.lengths, strict=True):
                lengths[offset] = len(tokens) + length
            tokens += encoded.tokens
            start += len(text) + len(VECTORS)
            if part:
                images.append(msgspec.structs.replace(part, start=len(tokens)))
                tokens += [self._pad] * part.end
        return Encoded(tokens, [lengths[offset] for offset in prompt.shared]), tuple(images)
