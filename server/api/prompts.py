"""The shapes in which clients send prompts that need no template, and inputs to embed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct

from ..chat import limits
from ..chat.errors import RequestError
from ..chat.model import ChatModel
from ..chat.prompt.encoder import check_length, check_size
from .content import IMAGE, MEDIA, ContentPart, texts

TEXT_PIECES = 20_000

Pieces = list[str | int]


class PromptObject(Struct, kw_only=True):
    """llama-server's wrappers for text that may come with images."""

    prompt_string: str | None = None
    multimodal_data: Any = None
    content: list[ContentPart] | None = None

    def text(self, param: str) -> str:
        reason = "this route reads only text; a model that sees takes images in a chat"
        if self.multimodal_data:
            raise RequestError(reason, f"{param}.multimodal_data", code="unsupported_content")
        for number, part in enumerate(self.content or ()):
            if MEDIA.get((part.type or "").lower()) == IMAGE and self.prompt_string is None:
                raise RequestError(reason, f"{param}.content[{number}]", code="unsupported_content")
        if self.prompt_string is not None:
            return self.prompt_string
        if self.content is None:
            raise RequestError("an object needs prompt_string or content", param)
        return "".join(texts(list(self.content), f"{param}.content", final=True))


Prompts = str | PromptObject | Annotated[list[str | int | Pieces | PromptObject], Meta(min_length=1)]


def check_texts(pieces: Iterable[str | int], param: str) -> None:
    """For texts that are tokenised one by one, with no context to bound them."""
    given = [piece for piece in pieces if isinstance(piece, str)]
    if len(given) > TEXT_PIECES:
        raise RequestError(f"this may hold at most {TEXT_PIECES} texts", param)
    check_size("".join(given), param)


def read_prompts(
    model: ChatModel, given: Prompts, param: str, special: bool, mixed: bool
) -> list[str | list[int]]:
    """Text, token ids, or a list of either. With `mixed`, one prompt may hold both."""
    if not isinstance(given, list):
        return [given if isinstance(given, str) else given.text(param)]
    kinds = set(map(type, given))
    listed: list[Any] = [given] if int in kinds else given
    if len(listed) > limits.SEQUENCES:
        raise RequestError(f"there may be at most {limits.SEQUENCES} in a request", param)
    prompts: list[str | list[int]] = []
    for prompt in listed:
        if isinstance(prompt, PromptObject):
            prompts.append(prompt.text(param))
        elif isinstance(prompt, str) or (kinds := set(map(type, prompt))) <= {int}:
            prompts.append(prompt)
        elif mixed and kinds <= {int, str}:
            prompts.append(_joined(model, prompt, param, special))
        else:
            raise RequestError("a list holds either token ids or whole prompts, not both", param)
    return prompts


def _joined(model: ChatModel, pieces: Pieces, param: str, special: bool) -> list[int]:
    """Only a prompt that opens with text gets the BOS token."""
    context = model.service.ready.context
    tokens: list[int] = []
    for number, piece in enumerate(pieces):
        if isinstance(piece, int):
            tokens.append(piece)
        elif piece or not number:
            model.encoder.refuse_oversized(piece, context, param)
            encode = model.service.tokenizer.encode if number else model.encoder.plain
            tokens += encode(piece, special)
        if len(tokens) >= context:
            break
    check_length(tokens, context, param)
    return tokens
