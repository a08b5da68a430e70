"""/infill, which editors' completion plug-ins call."""

from __future__ import annotations

from fastapi import Response
from msgspec import Struct
from msgspec.structs import replace

from ...chat.infill import Excerpt, around_cursor
from ...chat.jobs import Work
from ...chat.model import ChatModel, worthwhile_checkpoints
from ...chat.request import CompletionRequest
from ...serving.served_model import ServedModel
from ..prompts import Pieces, check_texts
from ..router import Router
from .completion import NativeResults, answer
from .request import NativeFields, native_options


class ExtraChunk(Struct):
    text: str
    filename: str | None = None


class InfillBody(NativeFields, kw_only=True):
    input_prefix: str | Pieces
    input_suffix: str | Pieces
    input_extra: list[ExtraChunk] | None = None
    prompt: str | None = None  # the cursor's line, as far as it has been typed


def _tokens(model: ChatModel, given: str | Pieces, param: str) -> list[int]:
    pieces: Pieces = [given] if isinstance(given, str) else given
    check_texts(pieces, param)
    tokens: list[int] = []
    for piece in pieces:
        tokens += [piece] if isinstance(piece, int) else model.service.tokenizer.encode(piece, special=False)
    return tokens


def _work(model: ChatModel, body: InfillBody) -> Work:
    options = native_options(model, body)
    infill = around_cursor(
        model,
        prefix=_tokens(model, body.input_prefix, "input_prefix"),
        line=_tokens(model, body.prompt or "", "prompt"),
        suffix=_tokens(model, body.input_suffix, "input_suffix"),
        excerpts=[Excerpt(chunk.filename, chunk.text) for chunk in body.input_extra or ()],
        reply=options.max_tokens or 0,
    )
    work = model.complete(CompletionRequest(prompts=[infill.tokens], options=options))
    checkpoints = worthwhile_checkpoints(infill.stable, len(infill.tokens))
    work.jobs[:] = [replace(job, checkpoints=checkpoints) for job in work.jobs]
    return work


def add_routes(router: Router) -> None:
    @router.post("/infill", InfillBody, NativeResults, streams=True)
    async def infill(served: ServedModel, body: InfillBody) -> Response:
        """Writes what belongs between a prefix and a suffix."""
        return await answer(served.model, body, lambda: _work(served.model, body))
