"""/tokenize, /detokenize and /apply-template."""

from __future__ import annotations

import asyncio

from fastapi import Response
from msgspec import Struct

from ...chat import limits
from ...chat.errors import RequestError
from ...chat.jobs import check_tokens
from ...chat.model import ChatModel
from ...serving.served_model import ServedModel
from ..fields import first_given
from ..openai.chat import translate
from ..openai.chat_request import ChatBody
from ..prompts import Pieces, check_texts
from ..router import Router
from ..wire import json_response


class TokenizeBody(Struct, kw_only=True):
    content: str | Pieces | None = None
    prompt: str | None = None  # routers built for vLLM send this
    add_special: bool | None = None
    parse_special: bool | None = None
    with_pieces: bool | None = None


class TokenPiece(Struct):
    id: int
    piece: str | list[int]  # bytes, where it is not whole characters


class Tokenized(Struct):
    tokens: list[int | TokenPiece]


class DetokenizeBody(Struct):
    tokens: list[int] | None = None


class Detokenized(Struct):
    content: str


class AppliedTemplate(Struct):
    prompt: str


def _tokenize(model: ChatModel, body: TokenizeBody) -> Tokenized:
    tokenizer = model.service.tokenizer
    content, special = first_given(body.content, body.prompt, ""), body.parse_special is not False
    given: Pieces = [content] if isinstance(content, str) else content
    check_texts(given, "content")
    check_tokens(model.service, [part for part in given if isinstance(part, int)], "content")
    tokens: list[int] = []
    for number, part in enumerate(given):
        encode = model.encoder.plain if body.add_special and not number else tokenizer.encode
        tokens += [part] if isinstance(part, int) else encode(part, special)
    if body.add_special and tokenizer.add_eos and tokenizer.eos is not None:
        tokens.append(tokenizer.eos)
    if not body.with_pieces:
        return Tokenized(list(tokens))
    pieces = {token: TokenPiece(token, _piece(tokenizer.token_bytes(token))) for token in set(tokens)}
    return Tokenized([pieces[token] for token in tokens])


def _piece(text: bytes) -> str | list[int]:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return list(text)


def _detokenize(model: ChatModel, tokens: list[int]) -> Detokenized:
    tokenizer = model.service.tokenizer
    pieces = {token: tokenizer.token_bytes(token) for token in set(tokens)}
    check_tokens(model.service, list(pieces), "tokens")
    if sum(len(pieces[token]) for token in tokens) > limits.TEXT_LENGTH:
        raise RequestError(f"their text may have at most {limits.TEXT_LENGTH} bytes", "tokens")
    return Detokenized(b"".join(map(pieces.__getitem__, tokens)).decode(errors="replace"))


def add_routes(router: Router) -> None:
    @router.post("/tokenize", TokenizeBody, Tokenized, generates=False)
    async def tokenize(served: ServedModel, body: TokenizeBody) -> Response:
        """The token ids of a text."""
        return await asyncio.to_thread(lambda: json_response(_tokenize(served.model, body)))

    @router.post("/detokenize", DetokenizeBody, Detokenized, generates=False)
    async def detokenize(served: ServedModel, body: DetokenizeBody) -> Response:
        """The text of token ids, control tokens included."""
        return json_response(await asyncio.to_thread(_detokenize, served.model, body.tokens or []))

    @router.post("/apply-template", ChatBody, AppliedTemplate)
    async def apply_template(served: ServedModel, body: ChatBody) -> Response:
        """The prompt that a chat request would be given."""
        prompt = await asyncio.to_thread(lambda: served.model.chat_text(translate(body, served.service)[0]))
        return json_response(AppliedTemplate(prompt))
